//! Unix sockets, and their files.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use lameduck::{Config, Lifecycle, Response, Router, Server, State};
use support::{PATIENCE, Signal, config, eventually};
use tempfile::TempDir;

use crate::programs::{hello, install, install_script};
use crate::service::Service;

/// The status and the body of a GET.
#[track_caller]
pub fn get_over_unix(path: &Path, target: &str) -> (u16, String) {
    let mut stream = UnixStream::connect(path).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(stream, "GET {target} HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

fn folder() -> (TempDir, PathBuf, PathBuf) {
    let folder = TempDir::new().unwrap();
    let [app, admin] = ["app.sock", "admin.sock"].map(|name| folder.path().join(name));
    (folder, app, admin)
}

fn serve(config: &Config) -> std::io::Result<(Server, Lifecycle)> {
    let life = Lifecycle::new(config);
    let server = Server::bind(config, &life)?;
    server.serve(Router::new().get("/", |req| {
        Ok(Response::text(format!("{:?} {:?}", req.peer_addr(), req.local_addr())))
    }))?;
    Ok((server, life))
}

#[test]
fn both_listeners_serve_on_files_with_the_given_mode_and_remove_them() {
    let (_folder, app, admin) = folder();
    let config = config().unix_addr(&app).admin_unix_addr(&admin).socket_mode(0o620);
    let (server, life) = serve(&config).unwrap();
    assert_eq!(get_over_unix(&app, "/"), (200, "None None".into()));
    assert_eq!(get_over_unix(&admin, "/readyz").0, 200);
    assert_eq!((server.local_addr().to_string(), server.admin_addr()), ("0.0.0.0:0".into(), None));
    for path in [&app, &admin] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o620);
    }
    life.drain();
    assert!(life.wait().is_clean());
    assert!(!app.exists() && !admin.exists());
}

#[test]
fn a_caller_on_the_admin_socket_is_local_for_offline() {
    let (_folder, app, admin) = folder();
    let config = config().unix_addr(&app).admin_unix_addr(&admin);
    let (_server, life) = serve(&config).unwrap();
    assert_eq!((get_over_unix(&app, "/offline").0, life.state()), (404, State::Ready));
    assert_eq!(get_over_unix(&admin, "/offline").0, 200);
    assert!(life.state() >= State::Draining);
    life.drain();
    assert!(life.wait().is_clean());
}

#[test]
fn a_stale_socket_file_is_replaced() {
    let (_folder, path, _) = folder();
    drop(UnixListener::bind(&path).unwrap());
    // A child that another test is starting may hold a copy of the listener for a moment.
    eventually("the socket is stale", || UnixStream::connect(&path).is_err());
    let _running = serve(&config().unix_addr(&path)).unwrap();
    assert_eq!(get_over_unix(&path, "/").0, 200);
}

#[test]
fn a_live_socket_and_any_other_file_are_left_alone() {
    let (folder, live, file) = folder();
    let _listener = UnixListener::bind(&live).unwrap();
    fs::write(&file, "precious").unwrap();
    let (link, missing) = (folder.path().join("link"), folder.path().join("no/such.sock"));
    symlink(&file, &link).unwrap();
    for (path, kind, cause) in [
        (&live, ErrorKind::AddrInUse, "another process is listening"),
        (&file, ErrorKind::AddrInUse, "not a socket"),
        (&link, ErrorKind::AddrInUse, "not a socket"),
        (&missing, ErrorKind::NotFound, "No such file"),
        (&folder.path().join("x".repeat(200)), ErrorKind::InvalidInput, "shorter"),
    ] {
        let error = serve(&config().unix_addr(path)).unwrap_err();
        let sentence = error.to_string();
        assert_eq!(error.kind(), kind, "{sentence}");
        assert!(sentence.contains(cause) && sentence.contains("LAMEDUCK_ADDR"), "{sentence}");
    }
    UnixStream::connect(&live).unwrap();
    assert_eq!(fs::read_to_string(&link).unwrap(), "precious");
}

#[test]
fn a_file_that_has_taken_the_sockets_place_is_not_removed() {
    let (_folder, path, other) = folder();
    let (server, _life) = serve(&config().unix_addr(&path)).unwrap();
    let _successor = UnixListener::bind(&other).unwrap();
    fs::rename(&other, &path).unwrap();
    drop(server);
    UnixStream::connect(&path).unwrap();
}

#[test]
fn the_file_outlasts_reloads_and_goes_with_the_last_process() {
    let (folder, path, _) = folder();
    let link = folder.path().join("app");
    install(&link, hello());
    let mut command = Command::new("./app");
    command.current_dir(&folder).env("LAMEDUCK_ADDR", "unix:app.sock");
    command.env("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP");
    command.env("LAMEDUCK_DRAIN_MIN", "0").env("LAMEDUCK_DRAIN_QUIET", "0");
    let mut service = Service::start(&mut command, Stdio::null());
    service.reload();
    service.reload();
    assert_eq!(get_over_unix(&path, "/").0, 200);

    // This successor adopts the socket, and then fails to make its event loops.
    let script = format!("ulimit -n 64; LAMEDUCK_LOOPS=1000 exec {:?}", hello());
    install_script(&link, &script);
    service.logs_after("the reload failed", || service.signal(Signal::HUP));
    assert_eq!(get_over_unix(&path, "/").0, 200);

    service.stop();
    assert!(!path.exists());
}
