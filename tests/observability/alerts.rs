//! The rules of `docs/alerts.yml`.

use std::process::Command;

use lameduck::{Response, Router};
use support::{App, config, get};

use crate::metrics::scrape;

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_for_a_sick_service_and_none_for_a_healthy_one() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/observability/alerts.yml");
    let output = Command::new("promtool").args(["test", "rules", cases]).output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&text));
}

#[test]
fn the_alerts_use_only_series_that_the_server_has() {
    let app = App::start(config(), Router::new().get("/", |_| Ok(Response::text("hello"))));
    get(app.addr, "/");
    let page = scrape(app.admin);
    let words =
        include_str!("../../docs/alerts.yml").split(|c: char| !c.is_alphanumeric() && c != '_');
    let names = Vec::from_iter(words.filter(|word| word.starts_with("lameduck_")));
    assert!(!names.is_empty());
    for name in names {
        assert!(page.keys().any(|series| series.split('{').next() == Some(name)), "{name}");
    }
}
