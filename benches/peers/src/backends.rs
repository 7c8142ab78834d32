//! The work of the handlers that block on a real server. Every framework calls these functions.

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::{env, io};

use postgres::{Client, NoTls, Row, Statement};
use serde::Serialize;

pub type AnyError = Box<dyn Error + Send + Sync>;

pub const JSON: &str = "application/json";
pub const SELECT_ITEM: &str = "SELECT id, name, cents FROM items WHERE id = $1";
pub const ITEM_ID: i32 = 4711;

/// Connections that are not in use. It grows to the number of handlers that run at once.
struct Pool<T>(Mutex<Vec<T>>);

impl<T> Pool<T> {
    fn with<R>(
        &self,
        connect: impl FnOnce() -> Result<T, AnyError>,
        work: impl FnOnce(&mut T) -> Result<R, AnyError>,
    ) -> Result<R, AnyError> {
        let idle = self.0.lock().unwrap().pop();
        let mut connection = idle.map_or_else(connect, Ok)?;
        let result = work(&mut connection)?;
        self.0.lock().unwrap().push(connection);
        Ok(result)
    }
}

/// `GET /redis` makes one round trip to the server at `BENCH_REDIS`, and answers with the value.
pub fn redis() -> Result<Vec<u8>, AnyError> {
    static POOL: Pool<BufReader<TcpStream>> = Pool(Mutex::new(Vec::new()));
    let connect = || {
        let stream = TcpStream::connect(env::var("BENCH_REDIS")?)?;
        stream.set_nodelay(true)?;
        Ok(BufReader::new(stream))
    };
    POOL.with(connect, |connection| {
        connection.get_mut().write_all(b"*2\r\n$3\r\nGET\r\n$8\r\ngreeting\r\n")?;
        let mut line = String::new();
        connection.read_line(&mut line)?;
        let length = line.strip_prefix('$').ok_or_else(|| io::Error::other(line.clone()))?;
        let length: usize = length.trim_end().parse()?;
        let mut value = vec![0; length + "\r\n".len()];
        connection.read_exact(&mut value)?;
        value.truncate(length);
        Ok(value)
    })
}

/// `GET /postgres` reads one row by its key from the server at `BENCH_POSTGRES`, as JSON.
pub fn postgres() -> Result<Vec<u8>, AnyError> {
    static POOL: Pool<(Client, Statement)> = Pool(Mutex::new(Vec::new()));
    let connect = || {
        let mut client = Client::connect(&env::var("BENCH_POSTGRES")?, NoTls)?;
        let statement = client.prepare(SELECT_ITEM)?;
        Ok((client, statement))
    };
    POOL.with(connect, |(client, statement)| {
        item_as_json(&client.query_one(statement, &[&ITEM_ID])?)
    })
}

pub fn item_as_json(row: &Row) -> Result<Vec<u8>, AnyError> {
    #[derive(Serialize)]
    struct Item<'a> {
        id: i32,
        name: &'a str,
        cents: i32,
    }

    let item = Item { id: row.try_get(0)?, name: row.try_get(1)?, cents: row.try_get(2)? };
    Ok(serde_json::to_vec(&item)?)
}
