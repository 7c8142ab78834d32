//! `/offline` as a PreStop hook in a fleet.

use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::common::{registered, request};
use support::Port;
use support::standins::eureka::Eureka;
use support::standins::nacos::{Api, Nacos};
use support::standins::stub::{Answer, Stub};
use support::{Signal, Testbed, get};

#[test]
fn offline_three_times_and_then_sigterm_leave_once_and_wait_once() {
    let (nacos, consumer) = (Nacos::start(Api::V1, None), Stub::always(Answer::new(204, "")));
    let mut provider = Testbed::start(&[
        ("REGISTRY", &format!("{}?beat=10ms", nacos.url())),
        ("SERVICE", "orders"),
        ("GOAWAY", "true"),
        ("DRAIN_MIN", "300ms"),
    ]);
    nacos.stub.await_calls(1, |call| call.path.ends_with("/beat"));
    request(provider.addr, "GET /", &[("GoAway-Port", &consumer.addr.port().to_string())]);

    let admin = provider.admin;
    let together = [(); 2].map(|()| thread::spawn(move || get(admin, "/offline")));
    let [first, second] = together.map(|call| call.join().unwrap());
    for reply in [first, second, request(admin, "POST /offline", &[])] {
        assert_eq!(reply.status, 200);
        assert!(reply.text().contains("GoAway told 1 of 1 consumers"), "{}", reply.text());
    }
    assert!(provider.is_running());
    provider.signal(Signal::TERM);
    assert!(provider.wait().success());

    let calls = nacos.stub.calls();
    let from_leaving = calls.iter().skip_while(|call| call.method != "DELETE");
    assert_eq!(from_leaving.count(), 1, "{calls:#?}");
    assert_eq!(consumer.calls().len(), 1);
    assert_eq!(provider.log().matches("drain 3/6").count(), 1);
}

#[test]
#[ignore = "needs curl"]
fn the_manuals_curl_hook_returns_with_the_instance_deregistered() {
    let (eureka, port) = (Eureka::start(None, Duration::ZERO), Port::reserve());
    let provider = registered(&port, &eureka.url(), "orders");
    provider.await_log("registered \"orders\"");

    let url = format!("http://localhost:{}/offline", provider.admin.port());
    let hook = Command::new("curl").args(["-4fsS", &url]).env("NO_PROXY", "*").output().unwrap();
    assert!(hook.status.success(), "{hook:?}");
    assert!(String::from_utf8_lossy(&hook.stdout).contains("abandoned: nothing"));
    assert_eq!(lameduck::fleet::registry(&eureka.url()).unwrap().list("orders").unwrap(), []);
}
