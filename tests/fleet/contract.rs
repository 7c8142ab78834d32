//! The same promises, checked against every registry.

use std::env;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lameduck::fleet::{Beat, Instance, registry};

use crate::common::{local, registered};
use crate::programs::Program;
use support::Port;
use support::standins::eureka::Eureka;
use support::standins::nacos::{Api, Nacos};
use support::{Signal, get, ms};

/// A name that no other test uses, since a real server is shared.
fn service() -> String {
    format!("lameduck-test-{}", fastrand::u64(..))
}

/// With patience for a real Eureka's cache.
#[track_caller]
fn await_listing(url: &str, service: &str, expected: &[SocketAddr]) {
    let (registry, start) = (registry(url).unwrap(), Instant::now());
    loop {
        let mut listed = registry.list(service).unwrap();
        listed.sort();
        if listed == expected {
            return;
        }
        assert!(start.elapsed() < Duration::from_secs(70), "{listed:?} is not {expected:?}");
        std::thread::sleep(ms(20));
    }
}

fn beating_often(url: &str) -> String {
    format!("{url}{}beat=50ms", if url.contains('?') { '&' } else { '?' })
}

fn instances_are_listed_until_they_deregister(url: &str) {
    let (registry, service) = (registry(url).unwrap(), service());
    assert_eq!(registry.list(&service).unwrap(), []);
    let [one, two] = [1, 2].map(|port| Instance::new(&service, local(port)));
    for instance in [&one, &two, &one] {
        registry.register(instance).unwrap();
    }
    assert_eq!(registry.beat(&one).unwrap(), Beat::Renewed);
    await_listing(url, &service, &[local(1), local(2)]);

    for instance in [&one, &one] {
        registry.deregister(instance).unwrap();
    }
    await_listing(url, &service, &[local(2)]);
    registry.deregister(&two).unwrap();
}

fn a_provider_returns_when_forgotten_until_it_leaves(url: &str) {
    let (port, service) = (Port::reserve(), service());
    let mut provider = registered(&port, &beating_often(url), &service);
    await_listing(url, &service, &[port.addr]);

    registry(url).unwrap().deregister(&Instance::new(&service, port.addr)).unwrap();
    await_listing(url, &service, &[port.addr]);

    provider.signal(Signal::TERM);
    assert!(provider.wait().success());
    await_listing(url, &service, &[]);
}

/// Marking an instance as out of service, instead of deregistering it, would outlive the restart.
fn a_restart_after_offline_and_sigkill_is_listed(url: &str) {
    let (port, service) = (Port::reserve(), service());
    let provider = registered(&port, url, &service);
    await_listing(url, &service, &[port.addr]);
    assert_eq!(get(provider.admin, "/offline").status, 200);
    await_listing(url, &service, &[]);
    drop(provider);

    let provider = registered(&port, url, &service);
    await_listing(url, &service, &[port.addr]);
    assert_eq!(get(provider.admin, "/offline").status, 200);
}

/// For each registry, a module with a test of each promise.
macro_rules! contract {
    ($($(#[$needs:meta])? $registry:ident: $start:expr, $url:expr;)*) => {$(
        mod $registry {
            use super::*;

            test!(instances_are_listed_until_they_deregister, $start, $url, $($needs)?);
            test!(a_provider_returns_when_forgotten_until_it_leaves, $start, $url, $($needs)?);
            test!(a_restart_after_offline_and_sigkill_is_listed, $start, $url, $($needs)?);
        }
    )*};
}

macro_rules! test {
    ($promise:ident, $start:expr, $url:expr, $($needs:meta)?) => {
        #[test]
        $(#[$needs])?
        fn $promise() {
            let server = $start;
            super::$promise(&$url(&server));
        }
    };
}

const LOGIN: Option<&str> = Some("me:p@ss word&/");

contract! {
    eureka: Eureka::start(LOGIN, Duration::ZERO), Eureka::url;
    netflix_eureka: Eureka::start(None, Duration::ZERO), Eureka::netflix_url;
    nacos_v1: Nacos::start(Api::V1, LOGIN), Nacos::url;
    nacos_v3: Nacos::start(Api::V3, LOGIN), Nacos::url;
    #[ignore = "needs consul"]
    consul: Program::consul(), Program::url;
    #[ignore = "needs consul"]
    secure_consul: Program::secure_consul(), Program::url;
    #[ignore = "needs rnacos"]
    manual_rnacos: Program::rnacos(), Program::url;
    #[ignore = "needs a registry at TEST_REGISTRY_URL"]
    manual_url: env::var("TEST_REGISTRY_URL").expect("TEST_REGISTRY_URL"), String::clone;
}
