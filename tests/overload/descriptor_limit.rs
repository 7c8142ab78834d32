//! What the servers of an embedder make of the process's limit on descriptors.

use std::net::Ipv4Addr;

use lameduck::{Config, Router};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::{App, Client, child};

fn set_soft_limit(descriptors: u64) {
    let limit = Rlimit { current: Some(descriptors), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
}

fn start_with_settings_from_code() -> App {
    let any = (Ipv4Addr::LOCALHOST, 0);
    App::start(Config::default().addr(any).admin_addr(any).loops(1), Router::new())
}

fn connect(app: &App, clients: usize) -> Vec<Client> {
    let answered = |_| {
        let mut client = Client::connect(app.addr);
        assert_eq!(client.get("/livez").unwrap().status, 200);
        client
    };
    (0..clients).map(answered).collect()
}

#[test]
fn the_limit_is_raised_only_near_it_and_only_for_settings_from_the_environment() {
    let mut process = child::spawn(|| {
        set_soft_limit(256);
        let from_code = start_with_settings_from_code();
        drop(connect(&from_code, 80));
        assert_eq!(getrlimit(Resource::Nofile).current, Some(256));
        drop(from_code);

        let from_env = App::start(support::config().loops(1), Router::new());
        let _few = connect(&from_env, 10);
        assert_eq!(getrlimit(Resource::Nofile).current, Some(256));
        let mut many = connect(&from_env, 300);
        assert!(getrlimit(Resource::Nofile).current > Some(256));
        assert!(many.iter_mut().all(|client| client.get("/livez").is_ok()));
    });
    assert!(process.wait().success());
}

#[test]
#[cfg(feature = "metrics")]
fn a_server_takes_three_quarters_of_the_limit() {
    let mut process = child::spawn(|| {
        set_soft_limit(256);
        let app = start_with_settings_from_code();
        assert!(
            support::get(app.admin, "/metrics").text().contains("\nlameduck_max_connections 192\n")
        );
    });
    assert!(process.wait().success());
}
