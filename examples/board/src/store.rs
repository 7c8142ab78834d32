//! Tickets and sessions in SQLite, and attachments as files beside it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use lameduck::web::FormFile;
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior, params};
use tempfile::NamedTempFile;

use crate::schema;

const TICKETS_PER_PAGE: usize = 200;

/// The longest name that common file systems allow.
const MAX_FILE_NAME: usize = 255;

const LATEST_VERSION: &str = "SELECT coalesce(max(version), 0) FROM tickets";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there is no such ticket or attachment")]
    NotFound,
    #[error("it has version {0}, which needs a newer release of the board")]
    TooNew(u32),
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    File(#[from] io::Error),
}

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(serde::Deserialize)]
pub struct NewTicket {
    pub title: String,
    #[serde(default)]
    pub urgent: bool,
    pub attachment: Option<FormFile>,
    /// A form that is sent again with the same key and content makes no second ticket.
    pub idempotency_key: Option<String>,
}

/// Which tickets a page shows.
#[derive(serde::Deserialize)]
pub struct Filter {
    #[serde(default)]
    pub open: bool,
    /// Only tickets with a lower id.
    pub before: Option<i64>,
}

pub struct Ticket {
    pub id: i64,
    /// Each change to any ticket takes the next number.
    pub version: i64,
    pub title: String,
    pub author: String,
    pub urgent: bool,
    pub closed: bool,
    /// The name that the file had when it was uploaded.
    pub attachment: Option<String>,
}

pub struct Listing {
    /// The tickets show every change up to this one.
    pub version: i64,
    pub tickets: Vec<Ticket>,
    /// The `before` of the next page, if there are older tickets.
    pub older: Option<i64>,
}

/// Each call has a connection of its own, so a slow export holds up nothing else.
#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn open(folder: String) -> Result<Self, String> {
        let store = Self { folder: PathBuf::from(&folder) };
        let prepare = || -> Result<()> {
            fs::create_dir_all(&folder)?;
            schema::migrate(&mut store.connect()?)
        };
        prepare().map_err(|why| format!("the data folder {folder:?} can't be used: {why}"))?;
        Ok(store)
    }

    fn connect(&self) -> Result<Connection> {
        let connection = Connection::open(self.folder.join("board.db"))?;
        connection.busy_timeout(Duration::from_secs(10))?;
        Ok(connection)
    }

    /// Copies an upload into the data folder, where it is deleted unless it is given a name.
    fn stage(&self, upload: &FormFile) -> Result<NamedTempFile> {
        let mut file = NamedTempFile::new_in(&self.folder)?;
        io::copy(&mut upload.reader(), &mut file)?;
        file.as_file().sync_all()?;
        Ok(file)
    }

    /// Returns the ticket's id, whether this call made it or an earlier one with the same form.
    pub fn create(&self, author: &str, ticket: &NewTicket) -> Result<i64> {
        let upload = ticket.attachment.as_ref();
        let name = upload.map(|upload| shorten(upload.file_name()));
        // The copy comes before the transaction, so that no other writer waits for it.
        let file = upload.map(|upload| self.stage(upload)).transpose()?;
        let mut connection = self.connect()?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let values =
            params![ticket.idempotency_key, ticket.title.trim(), author, ticket.urgent, name];
        let find = "SELECT id FROM tickets WHERE idempotency_key = ?
                    AND title = ? AND author = ? AND urgent = ? AND attachment IS ?";
        if let Some(id) = transaction.query_row(find, values, |row| row.get(0)).optional()? {
            return Ok(id);
        }
        let insert = format!(
            "INSERT INTO tickets (version, idempotency_key, title, author, urgent, attachment)
             VALUES (({LATEST_VERSION}) + 1, ?, ?, ?, ?, ?)"
        );
        transaction.execute(&insert, values)?;
        let id = transaction.last_insert_rowid();
        if let Some(file) = file {
            file.persist(self.attachment_path(id)).map_err(io::Error::from)?;
        }
        transaction.commit()?;
        Ok(id)
    }

    pub fn set_closed(&self, id: i64, closed: bool) -> Result<()> {
        let update =
            format!("UPDATE tickets SET closed = ?, version = ({LATEST_VERSION}) + 1 WHERE id = ?");
        match self.connect()?.execute(&update, params![closed, id])? {
            0 => Err(StoreError::NotFound),
            _ => Ok(()),
        }
    }

    pub fn ticket(&self, id: i64) -> Result<Ticket> {
        self.select("WHERE id = ?", [id])?.pop().ok_or(StoreError::NotFound)
    }

    pub fn attachment(&self, id: i64) -> Result<(String, File)> {
        let select = "SELECT attachment FROM tickets WHERE id = ? AND attachment IS NOT NULL";
        let name = self.connect()?.query_row(select, [id], |row| row.get(0)).optional()?;
        Ok((name.ok_or(StoreError::NotFound)?, File::open(self.attachment_path(id))?))
    }

    fn attachment_path(&self, id: i64) -> PathBuf {
        self.folder.join(format!("attachment-{id}"))
    }

    pub fn page(&self, filter: &Filter) -> Result<Listing> {
        // The version is read first, so a change in between is sent again and never missed.
        let version = self.connect()?.query_row(LATEST_VERSION, [], |row| row.get(0))?;
        let mut tickets = self.select(
            "WHERE id < ? AND NOT (closed AND ?) ORDER BY id DESC LIMIT ?",
            params![filter.before.unwrap_or(i64::MAX), filter.open, TICKETS_PER_PAGE as i64 + 1],
        )?;
        let older = (tickets.len() > TICKETS_PER_PAGE).then(|| tickets[TICKETS_PER_PAGE - 1].id);
        tickets.truncate(TICKETS_PER_PAGE);
        Ok(Listing { version, tickets, older })
    }

    pub fn changed_since(&self, version: i64) -> Result<Vec<Ticket>> {
        self.select("WHERE version > ? ORDER BY version LIMIT 500", [version])
    }

    fn select(&self, clauses: &str, values: impl Params) -> Result<Vec<Ticket>> {
        let connection = self.connect()?;
        let mut statement = connection.prepare(&format!("SELECT * FROM tickets {clauses}"))?;
        Ok(statement.query_map(values, ticket)?.collect::<Result<_, _>>()?)
    }

    /// Visits every ticket, holding one at a time.
    pub fn for_each<E: From<StoreError> + From<rusqlite::Error>>(
        &self,
        mut visit: impl FnMut(Ticket) -> Result<(), E>,
    ) -> Result<(), E> {
        let connection = self.connect()?;
        let mut statement = connection.prepare("SELECT * FROM tickets ORDER BY id")?;
        statement.query_map([], ticket)?.try_for_each(|row| visit(row?))
    }

    /// Returns the new session's id.
    pub fn start_session(&self, name: &str, lifetime: Duration) -> Result<String> {
        let connection = self.connect()?;
        connection.execute("DELETE FROM sessions WHERE expires <= unixepoch()", [])?;
        let id: String =
            connection.query_row("SELECT hex(randomblob(16))", [], |row| row.get(0))?;
        let insert = "INSERT INTO sessions (id, name, expires) VALUES (?, ?, unixepoch() + ?)";
        connection.execute(insert, params![id, name, lifetime.as_secs() as i64])?;
        Ok(id)
    }

    pub fn end_session(&self, id: &str) -> Result<()> {
        self.connect()?.execute("DELETE FROM sessions WHERE id = ?", [id])?;
        Ok(())
    }

    /// The member's name, unless the session has ended.
    pub fn session_name(&self, id: &str) -> Result<Option<String>> {
        let select = "SELECT name FROM sessions WHERE id = ? AND expires > unixepoch()";
        Ok(self.connect()?.query_row(select, [id], |row| row.get(0)).optional()?)
    }

    /// The ids of the sessions that have not ended.
    pub fn sessions(&self) -> Result<HashSet<String>> {
        let connection = self.connect()?;
        let mut select =
            connection.prepare("SELECT id FROM sessions WHERE expires > unixepoch()")?;
        Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}

/// Cuts the middle out of a name that is too long, so that it keeps its extension.
fn shorten(file_name: &str) -> String {
    let mut characters: Vec<_> = file_name.chars().collect();
    if characters.len() > MAX_FILE_NAME {
        let kept = MAX_FILE_NAME / 2;
        characters.splice(kept..characters.len() - kept, ['…']);
    }
    String::from_iter(characters)
}

fn ticket(row: &Row<'_>) -> rusqlite::Result<Ticket> {
    Ok(Ticket {
        id: row.get("id")?,
        version: row.get("version")?,
        title: row.get("title")?,
        author: row.get("author")?,
        urgent: row.get("urgent")?,
        closed: row.get("closed")?,
        attachment: row.get("attachment")?,
    })
}
