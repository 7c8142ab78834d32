//! What is particular to each registry, and what their clients make of bad input.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use lameduck::fleet::{Balancer, Beat, Instance, Source, registry};
use serde_json::json;

use crate::common::{Provider, call, local};
use crate::programs::{Program, SECRET};
use support::standins::consul::Consul;
use support::standins::eureka::Eureka;
use support::standins::nacos::{Api, Nacos};
use support::standins::stub::{Answer, Stub};
use support::{config, eventually};

fn orders(port: u16) -> Instance {
    Instance::new("orders", local(port))
}

fn listed_by(kind: &str, listing: serde_json::Value) -> Vec<SocketAddr> {
    let stub = Stub::always(Answer::new(200, listing));
    registry(&format!("{kind}://{}", stub.addr)).unwrap().list("orders").unwrap()
}

#[test]
fn a_bad_url_is_refused_with_its_cause_and_without_its_credentials() {
    for (url, cause) in [
        ("hunter2", "must start with"),
        ("zookeeper://hunter2@localhost", "must start with"),
        ("consul+ftp://hunter2@localhost", "must start with"),
        ("consul://hunter2@", "one host"),
        ("eureka://me:hunter2", "one host"),
        ("eureka://me:hunter2@a:1,b:2", "one host"),
        ("consul://localhost?token=hunter2", "unknown option"),
        ("consul://localhost?beat=hunter2", "needs a beat"),
        ("consul://localhost?beat=1h", "needs a beat"),
        ("consul://localhost?ca=hunter2", "no TLS"),
        ("consul+https://localhost?ca=hunter2", "can't be read"),
        ("consul://hunter2%0A@localhost", "control character"),
    ] {
        let error = registry(url).err().unwrap_or_else(|| panic!("{url} is accepted"));
        let error = format!("{error} {error:?}");
        assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
    }
}

#[test]
fn wrong_credentials_are_named_as_the_cause() {
    let eureka = Eureka::start(Some("me:right"), Duration::ZERO);
    let [v1, v3] = [Api::V1, Api::V3].map(|api| Nacos::start(api, Some("me:right")));
    for url in [eureka.url(), v1.url(), v3.url()] {
        let error = registry(&url.replace("right", "wrong")).unwrap().register(&orders(1));
        assert!(error.unwrap_err().to_string().contains("check the credentials"), "{url}");
    }
}

#[test]
fn a_listing_that_is_nonsense_is_an_error_and_not_an_empty_list() {
    for body in ["", "<html>Welcome</html>", "{}", "null", "[1]", r#"{"code":500,"data":null}"#] {
        let stub = Stub::always(Answer::new(200, body));
        for kind in ["consul", "eureka", "nacos"] {
            let listed = registry(&format!("{kind}://{}", stub.addr)).unwrap().list("orders");
            assert!(listed.is_err(), "{kind} read {body:?} as {listed:?}");
        }
    }
}

#[test]
fn credentials_follow_no_redirect() {
    let elsewhere = Stub::always(Answer::new(200, "[]"));
    let location = format!("Location: http://{}/", elsewhere.addr);
    let stub = Stub::always(Answer::with_header(302, &location, ""));
    let consul = registry(&format!("consul://token@{}", stub.addr)).unwrap();
    assert_eq!(consul.list("orders").unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(stub.calls()[0].header("x-consul-token"), Some("token"));
    assert!(elsewhere.calls().is_empty());
}

#[test]
fn a_consul_service_without_an_address_has_its_nodes() {
    let entry = |address, port| json!({ "Node": { "Address": "127.0.0.9" }, "Service": { "Address": address, "Port": port } });
    let listed = listed_by("consul", json!([entry("", 1), entry("127.0.0.1", 2)]));
    assert_eq!(listed, [([127, 0, 0, 9], 1).into(), local(2)]);
}

#[test]
fn eureka_may_list_a_lone_instance_as_an_object() {
    let port = json!({ "$": "1", "@enabled": "true" });
    let instance = json!({ "ipAddr": "127.0.0.1", "status": "UP", "port": port });
    assert_eq!(listed_by("eureka", json!({ "application": { "instance": instance } })), [local(1)]);
}

fn listed_by_eureka(instances: &[serde_json::Value]) -> Vec<String> {
    let listed = listed_by("eureka", json!({ "application": { "instance": instances } }));
    listed.iter().map(SocketAddr::to_string).collect()
}

#[test]
fn a_eureka_instance_is_called_by_its_host_name_if_that_can_work() {
    for (host_name, ip_addr, called) in [
        // Behind NAT, `ipAddr` is the container's own address.
        ("192.0.2.1", "172.17.0.2", "192.0.2.1:1"),
        ("localhost", "127.0.0.1", "127.0.0.1:1"),
        ("localhost", "192.0.2.1", "192.0.2.1:1"),
        ("", "192.0.2.1", "192.0.2.1:1"),
        ("[2001:db8::1]", "172.17.0.2", "[2001:db8::1]:1"),
        ("", "2001:db8:0:0:0:0:0:1%their-nic", "[2001:db8::1]:1"),
    ] {
        let port = json!({ "$": 1, "@enabled": "true" });
        let instance =
            json!({ "hostName": host_name, "ipAddr": ip_addr, "status": "UP", "port": port });
        assert_eq!(listed_by_eureka(&[instance]), [called], "{host_name} {ip_addr}");
    }
}

#[test]
fn eureka_never_mixes_secure_ports_with_plain_ones() {
    let instance = |port: u16, enabled: &str, secure_port: u16, secure_enabled: &str| {
        json!({
            "ipAddr": "127.0.0.1", "status": "UP",
            "port": { "$": port, "@enabled": enabled },
            "securePort": { "$": secure_port, "@enabled": secure_enabled },
        })
    };
    let plain = [instance(1, "true", 443, "false"), instance(2, "true", 443, "true")];
    // Spring leaves the plain port enabled unless told otherwise, with the same number.
    let secure = [instance(80, "false", 3, "true"), instance(4, "true", 4, "true")];
    assert_eq!(listed_by_eureka(&secure), ["127.0.0.1:3", "127.0.0.1:4"]);
    assert_eq!(listed_by_eureka(&[plain, secure].concat()), ["127.0.0.1:1", "127.0.0.1:2"]);
}

#[test]
fn an_ipv6_provider_has_a_host_name_that_spring_can_put_into_a_url() {
    let eureka = Eureka::start(None, Duration::ZERO);
    let (client, addr) = (registry(&eureka.url()).unwrap(), "[2001:db8::1]:80".parse().unwrap());
    client.register(&Instance::new("orders", addr)).unwrap();
    let sent: serde_json::Value = serde_json::from_slice(&eureka.stub.calls()[0].body).unwrap();
    assert_eq!(sent["instance"]["hostName"], "[2001:db8::1]");
    assert_eq!(sent["instance"]["ipAddr"], "2001:db8::1");
    assert_eq!(client.list("orders").unwrap(), [addr]);
}

#[test]
fn a_nacos_that_was_down_for_a_moment_still_lists_every_cluster() {
    let nacos = Nacos::start(Api::Both, None);
    registry(&format!("{}?cluster=east", nacos.url())).unwrap().register(&orders(1)).unwrap();
    let client = registry(&nacos.url()).unwrap();
    nacos.set_down(true);
    assert!(client.list("orders").unwrap_err().to_string().contains("503"));
    nacos.set_down(false);
    assert_eq!(client.list("orders").unwrap(), [local(1)]);
    assert!(nacos.stub.calls().iter().all(|call| call.path.contains("/v1/")));
}

#[test]
fn nacos_v3_is_used_however_a_server_says_that_it_lacks_v1() {
    for (status, body) in [(404, ""), (410, ""), (501, ""), (500, "caused: No static resource;")] {
        let nacos = Stub::start(move |call| match call.path.contains("/v1/") {
            true => Answer::new(status, body),
            false => Answer::new(200, json!({ "code": 0 })),
        });
        registry(&format!("nacos://{}", nacos.addr)).unwrap().register(&orders(1)).unwrap();
    }
}

#[test]
fn credentials_do_no_harm_on_a_nacos_that_asks_for_none() {
    for api in [Api::V1, Api::V3] {
        let nacos = Nacos::start(api, None);
        let client = registry(&format!("nacos://nacos:nacos@{}", nacos.stub.addr)).unwrap();
        client.register(&orders(1)).unwrap();
        assert_eq!(client.list("orders").unwrap(), [local(1)]);
    }
}

#[test]
fn an_instance_leaves_every_consul_agent_behind_one_name() {
    let consul = Consul::start();
    let client = registry(&consul.url()).unwrap();
    consul.balance_over(&[0, 1, 2]);
    client.register(&orders(1)).unwrap();
    assert_eq!(client.beat(&orders(1)).unwrap(), Beat::Forgotten);
    client.register(&orders(1)).unwrap();
    client.deregister(&orders(1)).unwrap();
    assert_eq!(client.list("orders").unwrap(), []);
}

#[test]
fn a_drain_that_cannot_reach_its_consul_agent_says_so() {
    let consul = Consul::start();
    let provider = Provider::start(config().registry(consul.url()).service("orders"));
    let client = registry(&consul.url()).unwrap();
    eventually("it is listed", || client.list("orders").unwrap() == [provider.addr]);
    consul.balance_over(&[1, 2]);
    let report = provider.stop().to_string();
    assert!(report.contains("agent-0") && report.contains("one agent"), "{report}");
}

#[test]
fn nacos_instances_that_are_out_of_rotation_are_left_out() {
    let hosts = json!([
        { "ip": "127.0.0.1", "port": 1, "healthy": true, "enabled": true, "weight": 1.0 },
        { "ip": "127.0.0.1", "port": 2, "healthy": false },
        { "ip": "127.0.0.1", "port": 3, "enabled": false },
        { "ip": "127.0.0.1", "port": 4, "weight": 0.0 },
    ]);
    assert_eq!(listed_by("nacos", json!({ "code": 0, "data": hosts })), [local(1)]);
}

#[test]
fn nacos_keeps_namespaces_groups_and_clusters_apart() {
    for api in [Api::V1, Api::V3] {
        let nacos = Nacos::start(api, None);
        let within = |scope| registry(&format!("{}?{scope}", nacos.url())).unwrap();
        let own = within("namespace=n&group=g&cluster=c");
        own.register(&orders(1)).unwrap();
        assert_eq!(own.beat(&orders(1)).unwrap(), Beat::Renewed);
        assert_eq!(own.list("orders").unwrap(), [local(1)]);
        for other in ["group=g&cluster=c", "namespace=n&cluster=c", "namespace=n&group=g&cluster=d"]
        {
            assert_eq!(within(other).list("orders").unwrap(), [], "{other}");
        }
    }
}

#[test]
fn a_nacos_client_outlives_its_token_and_an_upgrade_of_the_server() {
    let nacos = Nacos::start(Api::V1, Some("me:secret"));
    let client = registry(&nacos.url()).unwrap();
    client.register(&orders(1)).unwrap();
    for api in [Api::V1, Api::V3] {
        nacos.restart_as(api);
        assert_eq!(client.beat(&orders(1)).unwrap(), Beat::Forgotten);
        client.register(&orders(1)).unwrap();
        assert_eq!(client.list("orders").unwrap(), [local(1)]);
    }
    let logins = nacos.stub.calls().into_iter().filter(|call| call.param("password").is_some());
    assert_eq!(logins.filter(|call| call.path.contains("/v3/")).count(), 1);
}

#[test]
#[ignore = "needs python3 with py_eureka_client"]
fn an_independent_eureka_client_and_ours_see_each_other() {
    let eureka = Eureka::start(Some("me:secret"), Duration::ZERO);
    let peer = |args: &str| {
        let output = Command::new("python3")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fleet/eureka_peer.py"))
            .arg(format!("http://me:secret@{}/eureka", eureka.stub.addr))
            .args(args.split(' '))
            .env("NO_PROXY", "127.0.0.1")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let ours = registry(&eureka.url()).unwrap();
    ours.register(&orders(1)).unwrap();
    assert_eq!(peer("list ORDERS"), "orders 127.0.0.1:1 True False 90\n");

    peer("register STOCK 2 UP");
    peer("register STOCK 3 STARTING");
    assert_eq!(ours.list("stock").unwrap(), [local(2)]);
    peer("cancel STOCK 2");
    assert_eq!(ours.list("stock").unwrap(), []);
}

#[test]
#[ignore = "needs consul"]
fn calls_go_on_while_consul_is_killed_and_restarted() {
    let mut consul = Program::consul();
    let client = registry(&consul.url()).unwrap();
    let url = format!("{}?beat=100ms", consul.url());
    let provider = Provider::start(config().registry(url).service("orders"));
    let is_listed = || client.list("orders").unwrap() == [provider.addr];
    eventually("it is listed", is_listed);
    let balancer = Balancer::builder(Source::registry(client.clone(), "orders"));
    let balancer = balancer.refresh(Duration::ZERO).start().unwrap();
    assert_eq!(call(&balancer).unwrap(), 200);

    consul.kill();
    assert!(client.list("orders").is_err());
    assert_eq!(call(&balancer).unwrap(), 200);
    assert_eq!(provider.status_of("/readyz"), 200);

    consul.start();
    eventually("it is listed again", || call(&balancer).unwrap() == 200 && is_listed());
}

#[test]
#[ignore = "needs consul"]
fn a_secure_consul_needs_its_token_and_is_trusted_only_by_its_ca() {
    let consul = Program::secure_consul();
    let error = |url: &str| registry(url).unwrap().register(&orders(1)).unwrap_err().to_string();
    let anonymous = error(&consul.url().replace(SECRET, ""));
    assert!(anonymous.contains("check the credentials"), "{anonymous}");
    let untrusted = error(consul.url().split_once('?').unwrap().0);
    assert!(untrusted.contains("certificate"), "{untrusted}");
}

#[test]
#[ignore = "needs consul"]
fn a_real_consul_agent_that_does_not_hold_the_instance_is_found_out() {
    let server = Program::consul();
    let agent = server.another_consul_agent();
    let [holder, other] = [&agent, &server].map(|consul| registry(&consul.url()).unwrap());
    holder.register(&orders(1)).unwrap();
    eventually("it is listed", || other.list("orders").unwrap() == [local(1)]);

    let error = other.deregister(&orders(1)).unwrap_err().to_string();
    assert!(error.contains("second-agent") && error.contains("one agent"), "{error}");
    holder.deregister(&orders(1)).unwrap();
    assert_eq!(other.list("orders").unwrap(), []);
}
