//! The queries of `docs/dashboard.json`, against real Prometheus.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use lameduck::{Response, Router};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::program::{api, await_ready};
use support::Port;
use support::{App, Client, Process, config, eventually, get};

struct Prometheus {
    _process: Process,
    _dir: TempDir,
    port: Port,
}

impl Prometheus {
    fn scraping(pods: &[&App]) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
        let targets = Vec::from_iter(pods.iter().map(|pod| pod.admin.to_string()));
        let job = json!({ "job_name": "shop", "static_configs": [{ "targets": targets }] });
        // JSON is YAML too.
        let settings = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
        fs::write(dir.path().join("settings.yml"), settings.to_string()).unwrap();
        let process = Process::spawn(
            Command::new("prometheus")
                .current_dir(&dir)
                .args(["--config.file=settings.yml", "--storage.tsdb.path=data"])
                .arg(format!("--web.listen-address={}", port.addr)),
        );
        await_ready(port.addr, "/-/ready");
        Self { _process: process, _dir: dir, port }
    }

    /// Each series that a query of the dashboard gives now, under the legend that Grafana shows.
    fn run(&self, query: &Value, legend: &Value) -> BTreeMap<String, f64> {
        let fill = |text: &Value| {
            let text = text.as_str().unwrap().replace("$__rate_interval", "1m");
            text.replace("$job", "shop").replace("$pod", "instance")
        };
        let legend = fill(legend);
        let label = legend.split(['{', '}']).nth(2).unwrap();
        let data = api(self.port.addr, "/api/v1/query", &[("query", &fill(query))]);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let series = data["result"].as_array().unwrap().iter();
        series
            .map(|it| (text(&it["metric"][label]), text(&it["value"][1]).parse().unwrap()))
            .collect()
    }
}

#[test]
#[ignore = "needs prometheus"]
fn every_panel_has_data_and_the_drain_is_laid_over_the_pod_that_drains() {
    let dashboard: Value = serde_json::from_str(include_str!("../../docs/dashboard.json")).unwrap();
    let [staying, leaving] = [(); 2].map(|()| {
        App::start(config().goaway(true), Router::new().get("/", |_| Ok(Response::text("hello"))))
    });
    let prometheus = Prometheus::scraping(&[&staying, &leaving]);
    let panel = |panel: &Value| {
        let [target] = &panel["targets"].as_array().unwrap()[..] else { panic!("{panel}") };
        prometheus.run(&target["expr"], &target["legendFormat"])
    };
    let panels = dashboard["panels"].as_array().unwrap();
    let titled = |title: &str| panel(panels.iter().find(|it| it["title"] == title).unwrap());

    // It is its own consumer, and has no `/goaway`.
    let port = leaving.addr.port();
    let request = format!("GET / HTTP/1.1\r\nHost: a\r\nGoAway-Port: {port}\r\n\r\n");
    Client::connect(leaving.addr).send(request).unwrap().reply().unwrap();
    let _hold = leaving.life.hold("test");
    let mut client = Client::connect(staying.addr);
    eventually("both pods have a rate", || {
        client.get("/").unwrap();
        get(leaving.addr, "/");
        titled("Requests by pod").values().filter(|rate| **rate > 0.0).count() == 2
    });
    leaving.life.drain();
    let only_leaving = BTreeMap::from([(leaving.admin.to_string(), 1.0)]);
    eventually("the notice shows", || titled("GoAway notices").get("untold") == Some(&1.0));
    eventually("it counts as a late request", || titled("Late requests") == only_leaving);

    for each in panels {
        assert!(panel(each).values().any(|value| value.is_finite()), "{}", each["title"]);
    }
    let drains = &dashboard["annotations"]["list"][0];
    assert_eq!(prometheus.run(&drains["expr"], &json!("{{$pod}}")), only_leaving);
    let states = titled("Pods by state");
    assert_eq!([states["starting"], states["ready"], states["draining"]], [0.0, 1.0, 1.0]);
}
