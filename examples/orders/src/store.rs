//! The database. Each method is one transaction, so a crash leaves nothing half done.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lameduck::Result;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior};
use serde::Serialize;
use utoipa::ToSchema;

/// Only ever added to. The database's `user_version` counts those that have run.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE orders (
        id           INTEGER PRIMARY KEY,
        item         TEXT NOT NULL,
        quantity     INTEGER NOT NULL,
        shipped      INTEGER NOT NULL DEFAULT FALSE,
        attempt      INTEGER NOT NULL DEFAULT 0,
        leased_until INTEGER NOT NULL DEFAULT 0 -- Unix time in milliseconds
    );
    CREATE INDEX waiting ON orders (id) WHERE NOT shipped;

    -- The effect of an order. It has no unique key, so that the audit would see a repeat.
    CREATE TABLE shipments (order_id INTEGER NOT NULL REFERENCES orders);
    CREATE INDEX shipments_of_order ON shipments (order_id);
"];

/// A handle to one connection, which is `None` once it has been closed.
#[derive(Clone)]
pub struct Store(Arc<Mutex<Option<Connection>>>);

#[derive(Serialize, ToSchema)]
pub struct Order {
    pub id: i64,
    item: String,
    quantity: u32,
    shipped: bool,
}

/// An order under a lease.
pub struct Job {
    pub order: i64,
    pub quantity: u32,
    /// Each claim raises it, so a packer that has lost its lease can no longer touch the order.
    attempt: u32,
}

impl Store {
    /// Opens or creates the database, and brings its schema up to date.
    pub fn open(path: &str) -> Result<Self> {
        let mut db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(10))?;
        db.set_transaction_behavior(TransactionBehavior::Immediate);
        use_write_ahead_log(&db)?;

        let migration = db.transaction()?;
        let version: u32 = migration.pragma_query_value(None, "user_version", |row| row.get(0))?;
        for (reached, sql) in (1..).zip(MIGRATIONS).skip(version as usize) {
            migration.execute_batch(sql)?;
            migration.pragma_update(None, "user_version", reached)?;
        }
        migration.commit()?;
        Ok(Self(Arc::new(Mutex::new(Some(db)))))
    }

    pub fn close(&self) -> Result<()> {
        let Some(db) = self.lock().take() else { return Ok(()) };
        db.close().map_err(|(_, error)| error)?;
        log::info!("the database is closed");
        Ok(())
    }

    pub fn place(&self, item: &str, quantity: u32) -> Result<Order> {
        self.with(|db| {
            db.execute("INSERT INTO orders (item, quantity) VALUES (?1, ?2)", (item, quantity))?;
            Ok(Order { id: db.last_insert_rowid(), item: item.into(), quantity, shipped: false })
        })
    }

    pub fn order(&self, id: i64) -> Result<Option<Order>> {
        let sql = "SELECT item, quantity, shipped FROM orders WHERE id = ?1";
        let order = |row: &Row| {
            Ok(Order { id, item: row.get(0)?, quantity: row.get(1)?, shipped: row.get(2)? })
        };
        self.with(|db| db.query_row(sql, [id], order).optional())
    }

    /// Leases the oldest order that nobody holds, for a time that depends on its quantity.
    pub fn claim(&self, per_unit: Duration, slack: Duration) -> Result<Option<Job>> {
        let sql = "
            UPDATE orders SET attempt = attempt + 1, leased_until = ?1 + ?2 * quantity + ?3
            WHERE id = (SELECT min(id) FROM orders WHERE NOT shipped AND leased_until <= ?1)
            RETURNING id, quantity, attempt";
        let job =
            |row: &Row| Ok(Job { order: row.get(0)?, quantity: row.get(1)?, attempt: row.get(2)? });
        self.with(|db| {
            let claim = db.transaction()?;
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let times = [now, per_unit, slack].map(|time| time.as_millis() as i64);
            let job = claim.query_row(sql, times, job).optional()?;
            claim.commit().map(|()| job)
        })
    }

    /// Completes the order and applies its effect, both or neither. Returns false if it has been
    /// claimed again since.
    pub fn ship(&self, job: &Job) -> Result<bool> {
        let sql = "UPDATE orders SET shipped = TRUE WHERE id = ?1 AND attempt = ?2";
        self.with(|db| {
            let shipping = db.transaction()?;
            let still_ours = shipping.execute(sql, (job.order, job.attempt))? == 1;
            if still_ours {
                shipping.execute("INSERT INTO shipments VALUES (?1)", [job.order])?;
            }
            shipping.commit().map(|()| still_ours)
        })
    }

    /// Ends the lease, so that the next packer need not wait for it to run out.
    pub fn give_back(&self, job: &Job) -> Result<()> {
        let sql = "UPDATE orders SET leased_until = 0 WHERE id = ?1 AND attempt = ?2";
        self.with(|db| db.execute(sql, (job.order, job.attempt)).map(drop))
    }

    /// The number of orders that are not shipped yet.
    pub fn backlog(&self) -> Result<u32> {
        let sql = "SELECT count(*) FROM orders WHERE NOT shipped";
        self.with(|db| db.query_row(sql, [], |row| row.get(0)))
    }

    /// The number of orders, and of those among them that have exactly one shipment.
    pub fn tally(&self) -> Result<(u32, u32)> {
        let sql = "
            SELECT count(*), count(*) FILTER (WHERE shipped AND shipments = 1)
            FROM (SELECT shipped, (SELECT count(*) FROM shipments WHERE order_id = id) AS shipments
                  FROM orders)";
        self.with(|db| db.query_row(sql, [], |row| row.try_into()))
    }

    fn with<T>(&self, query: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        Ok(query(self.lock().as_mut().ok_or("the database is closed")?)?)
    }

    /// A panic rolls its transaction back, and so leaves the connection sound.
    fn lock(&self) -> MutexGuard<'_, Option<Connection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// When replicas make this switch at the same moment, SQLite fails all but one without waiting.
fn use_write_ahead_log(db: &Connection) -> rusqlite::Result<()> {
    let switch = || db.pragma_update(None, "journal_mode", "WAL");
    for _ in 0..100 {
        match switch() {
            Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {
                std::thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
    switch()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn store_with_one_order() -> Store {
        let store = Store::open(":memory:").unwrap();
        store.place("duck", 1).unwrap();
        store
    }

    #[test]
    fn a_leased_order_is_not_claimed_again_until_it_is_given_back() {
        let store = store_with_one_order();
        let job = store.claim(HOUR, HOUR).unwrap().unwrap();
        assert!(store.claim(HOUR, HOUR).unwrap().is_none());
        store.give_back(&job).unwrap();
        assert!(store.claim(HOUR, HOUR).unwrap().is_some());
    }

    #[test]
    fn a_packer_that_lost_its_lease_ships_nothing() {
        let store = store_with_one_order();
        let late = store.claim(Duration::ZERO, Duration::ZERO).unwrap().unwrap();
        let current = store.claim(HOUR, HOUR).unwrap().unwrap();
        assert!(store.ship(&current).unwrap());
        assert!(!store.ship(&late).unwrap());
        assert_eq!(store.tally().unwrap(), (1, 1));
    }
}
