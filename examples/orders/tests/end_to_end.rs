//! Real processes of `orders`, real signals and a real database file.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use rusqlite::Connection;
use support::{Client, Process, Reply, Signal, Testbed, eventually, get};
use tempfile::TempDir;

struct Shop(TempDir);

impl Shop {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("orders.db")
    }

    fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_orders"));
        command.env("ORDERS_DB", self.path());
        command
    }

    fn replica(&self, settings: &[(&str, &str)]) -> Testbed {
        Testbed::start_as(&mut self.command(), settings)
    }

    fn audit(&self, accepted: usize) -> bool {
        self.command().args(["audit", &accepted.to_string()]).status().unwrap().success()
    }

    fn db(&self) -> Connection {
        Connection::open(self.path()).unwrap()
    }

    fn count(&self, orders_where: &str) -> u32 {
        let sql = format!("SELECT count(*) FROM orders WHERE {orders_where}");
        self.db().query_row(&sql, [], |row| row.get(0)).unwrap()
    }
}

fn place(addr: SocketAddr, item: &str, quantity: u32) -> io::Result<Reply> {
    let json = serde_json::json!({ "item": item, "quantity": quantity }).to_string();
    let head = "POST /orders HTTP/1.1\r\nHost: test\r\nContent-Type: application/json";
    let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{json}", json.len());
    Client::try_connect(addr)?.send(request)?.reply()
}

/// Clients that order from one replica until it is gone, and never retry.
#[derive(Default)]
struct Customers {
    serial: AtomicU32,
    /// The item of each order that got a 201. No two are alike.
    accepted: Mutex<Vec<String>>,
}

impl Customers {
    fn shop_at(&self, addr: SocketAddr) {
        loop {
            let serial = self.serial.fetch_add(1, Relaxed);
            let item = format!("item {serial}");
            let Ok(reply) = place(addr, &item, 1 + serial % 3) else { return };
            assert_eq!(reply.status, 201, "{}", reply.text());
            self.accepted.lock().unwrap().push(item);
            thread::sleep(support::ms(10));
        }
    }

    fn served(&self) -> usize {
        self.accepted.lock().unwrap().len()
    }
}

#[test]
fn every_order_that_got_a_201_is_shipped_once_across_20_sigterms_and_20_sigkills() {
    let (shop, customers) = (Shop::new(), Customers::default());
    let mut random = fastrand::Rng::with_seed(3);
    let _survivor = shop.replica(&[]);
    for signal in [Signal::TERM, Signal::KILL].repeat(20) {
        thread::scope(|scope| {
            let mut replica = shop.replica(&[]);
            let (addr, customers) = (replica.addr, &customers);
            let enough = customers.served() + random.usize(10..50);
            for _ in 0..4 {
                scope.spawn(move || customers.shop_at(addr));
            }
            eventually("orders are accepted", || customers.served() >= enough);
            replica.signal(signal);
            assert_eq!(replica.wait().success(), signal == Signal::TERM);
        });
    }
    assert!(shop.audit(customers.served()));

    let db = shop.db();
    let sql = "SELECT item, count(*) FROM shipments JOIN orders ON id = order_id GROUP BY item";
    let mut query = db.prepare(sql).unwrap();
    let rows = query.query_map([], |row| <(String, u32)>::try_from(row)).unwrap();
    let shipments: BTreeMap<_, _> = rows.map(Result::unwrap).collect();
    for item in customers.accepted.lock().unwrap().iter() {
        assert_eq!(shipments.get(item), Some(&1), "{item}");
    }
    let resumed = shop.count("attempt > 1");
    println!("{} accepted, {resumed} taken over from a killed packer", customers.served());
    assert!(resumed > 0, "no SIGKILL hit a packer at work");
}

#[test]
fn a_drain_finishes_the_order_that_fits_gives_back_the_other_and_then_closes_the_database() {
    let shop = Shop::new();
    // The deadline is 8 s after the signal; these take 10 s and 2 s.
    let mut replica = shop.replica(&[("GRACE", "10s")]);
    assert_eq!(place(replica.addr, "large", 1000).unwrap().status, 201);
    assert_eq!(place(replica.addr, "small", 200).unwrap().status, 201);
    eventually("both are claimed", || shop.count("attempt = 1") == 2);
    replica.signal(Signal::TERM);

    assert!(replica.wait().success());
    assert_eq!(shop.count("item = 'small' AND shipped"), 1);
    assert_eq!(shop.count("item = 'large' AND NOT shipped AND leased_until = 0"), 1);
    let log = replica.log();
    let at = |text| log.find(text).unwrap_or_else(|| panic!("{text:?} was not logged"));
    assert!(at("gave order 1 back") < at("finished all work"));
    assert!(at("finished all work") < at("the database is closed"));
}

#[test]
fn probes_are_answered_while_the_migration_waits() {
    let shop = Shop::new();
    let lock = shop.db();
    lock.execute_batch("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE").unwrap();
    let replica =
        Process::spawn(shop.command().env("LAMEDUCK_ADDR", "127.0.0.1:0").env("RUST_LOG", "info"));
    let addr = replica.await_log("listening on http://").parse().unwrap();
    let statuses = || ["/livez", "/startupz"].map(|path| get(addr, path).status);
    assert_eq!(statuses(), [200, 503]);

    drop(lock);
    replica.await_log("] ready");
    assert_eq!(statuses(), [200, 200]);
    assert_eq!(get(addr, "/orders/1").status, 404);
}

#[test]
fn the_audit_fails_on_a_lost_order_a_lost_shipment_and_a_repeated_one() {
    let shop = Shop::new();
    let replica = shop.replica(&[]);
    assert_eq!(place(replica.addr, "duck", 1).unwrap().status, 201);
    assert!(shop.audit(1));
    assert!(!shop.audit(2));
    for damage in ["INSERT INTO shipments VALUES (1)", "DELETE FROM shipments"] {
        shop.db().execute(damage, []).unwrap();
        assert!(!shop.audit(1), "{damage}");
    }
}

#[test]
fn json_logs_have_the_fields_of_each_request_and_the_apps_own_lines() {
    let shop = Shop::new();
    let variables =
        [("LAMEDUCK_ADDR", "127.0.0.1:0"), ("LAMEDUCK_LOG", "json"), ("RUST_LOG", "info")];
    let replica = Process::spawn(shop.command().envs(variables).env("ORDERS_TOKEN", "s3cret"));
    let addr = replica.await_log("listening on http://").trim_end_matches(['"', '}']).parse();
    let refused = get(addr.unwrap(), "/orders/1");
    replica.await_log("lameduck::access");

    let log = replica.log();
    let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
    let lines = Vec::from_iter(log.lines().map(parse));
    assert!(lines.iter().any(|line| line["message"] == "0 orders wait to be shipped"));
    let access = lines.iter().find(|line| line["target"] == "lameduck::access").unwrap();
    assert_eq!(
        (access["status"].as_u64(), access["route"].as_str()),
        (Some(401), Some("/orders/{id}"))
    );
    assert_eq!(access["request_id"], parse(refused.text())["request_id"]);
}
