//! The metrics of an app with 10,000 routes.
#![cfg(feature = "metrics")]

use std::io::ErrorKind;
use std::thread;

use lameduck::{Response, Router};
use support::{App, Client, PATIENCE, await_all_read, child, config, get};

use crate::MIB;

#[test]
#[ignore = "slow"]
fn their_series_take_no_memory_for_each_loop_and_their_page_delays_no_probe() {
    let process = child::spawn(|| {
        let routes = (0..10_000).fold(Router::new(), |routes, number| {
            routes.get(&format!("/route/{number}"), |_| Ok(Response::text("")))
        });
        let app = App::start(config().loops(64), routes);
        eprintln!("the admin listener is at {}", app.admin);
        thread::sleep(PATIENCE * 2);
    });
    let admin = process.await_log("the admin listener is at ").parse().unwrap();
    // Even 16 bytes for each route in each loop would add 10 MiB.
    assert!(process.memory() < 72 * MIB, "{} MiB", process.memory() / MIB);

    let mut scraper = Client::connect(admin);
    scraper.send_get("/metrics").unwrap();
    await_all_read(admin);
    assert_eq!(get(admin, "/livez").status, 200);
    scraper.stream().set_nonblocking(true).unwrap();
    let page_so_far = scraper.stream().peek(&mut [0]).map_err(|error| error.kind());
    assert_eq!(page_so_far, Err(ErrorKind::WouldBlock), "the probe waited for the page");
    scraper.stream().set_nonblocking(false).unwrap();
    assert!(scraper.reply().unwrap().text().contains(r#"route="/route/9999""#));
}
