//! The database's tables, and the steps that bring an older data folder up to date.

use rusqlite::{Connection, TransactionBehavior};

use crate::store::StoreError;

/// Step N makes version N, which `user_version` records. Add steps, and never change one.
///
/// During a deploy the previous release still uses the database, so a step only adds to it.
const STEPS: [&str; 2] = [
    // Version 1 did not record its number, so this step also runs on its databases.
    "CREATE TABLE IF NOT EXISTS tickets (
        id INTEGER PRIMARY KEY,
        version INTEGER NOT NULL UNIQUE,
        title TEXT NOT NULL,
        author TEXT NOT NULL,
        urgent INTEGER NOT NULL,
        closed INTEGER NOT NULL DEFAULT 0,
        attachment TEXT
    );",
    "ALTER TABLE tickets ADD COLUMN idempotency_key TEXT;
    CREATE INDEX tickets_by_idempotency_key ON tickets (idempotency_key);
    CREATE TABLE sessions (id TEXT PRIMARY KEY, name TEXT NOT NULL, expires INTEGER NOT NULL);",
];

/// Runs the missing steps, all or none. A replica that starts at the same time waits for them.
pub fn migrate(connection: &mut Connection) -> Result<(), StoreError> {
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    for step in STEPS.get(version as usize..).ok_or(StoreError::TooNew(version))? {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "user_version", STEPS.len() as u32)?;
    Ok(transaction.commit()?)
}
