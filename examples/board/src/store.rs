//! Tickets in SQLite, and their attachments as files beside it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use lameduck::web::FormFile;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use tempfile::NamedTempFile;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS tickets (
        id INTEGER PRIMARY KEY,
        version INTEGER NOT NULL UNIQUE,
        title TEXT NOT NULL,
        author TEXT NOT NULL,
        urgent INTEGER NOT NULL,
        closed INTEGER NOT NULL DEFAULT 0,
        attachment TEXT
    );";

const LATEST_VERSION: &str = "SELECT coalesce(max(version), 0) FROM tickets";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there is no such ticket or attachment")]
    NotFound,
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
            Ok(store.connect()?.execute_batch(SCHEMA)?)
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

    pub fn create(&self, author: &str, ticket: &NewTicket) -> Result<()> {
        let upload = ticket.attachment.as_ref();
        let name = upload.map(|upload| String::from_iter(upload.file_name().chars().take(200)));
        // The copy comes before the transaction, so that no other writer waits for it.
        let file = upload.map(|upload| self.stage(upload)).transpose()?;
        let mut connection = self.connect()?;
        let transaction = connection.transaction()?;
        let insert = format!(
            "INSERT INTO tickets (version, title, author, urgent, attachment)
             VALUES (({LATEST_VERSION}) + 1, ?, ?, ?, ?)"
        );
        transaction.execute(&insert, params![ticket.title.trim(), author, ticket.urgent, name])?;
        if let Some(file) = file {
            let path = self.attachment_path(transaction.last_insert_rowid());
            file.persist(path).map_err(io::Error::from)?;
        }
        Ok(transaction.commit()?)
    }

    pub fn close(&self, id: i64) -> Result<()> {
        let update =
            format!("UPDATE tickets SET closed = 1, version = ({LATEST_VERSION}) + 1 WHERE id = ?");
        match self.connect()?.execute(&update, [id])? {
            0 => Err(StoreError::NotFound),
            _ => Ok(()),
        }
    }

    pub fn attachment(&self, id: i64) -> Result<(String, File)> {
        let select = "SELECT attachment FROM tickets WHERE id = ? AND attachment IS NOT NULL";
        let name = self.connect()?.query_row(select, [id], |row| row.get(0)).optional()?;
        Ok((name.ok_or(StoreError::NotFound)?, File::open(self.attachment_path(id))?))
    }

    fn attachment_path(&self, id: i64) -> PathBuf {
        self.folder.join(format!("attachment-{id}"))
    }

    pub fn newest(&self) -> Result<Listing> {
        // The version is read first, so a change in between is sent again and never missed.
        let version = self.connect()?.query_row(LATEST_VERSION, [], |row| row.get(0))?;
        Ok(Listing { version, tickets: self.select("ORDER BY id DESC LIMIT 200", [])? })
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
