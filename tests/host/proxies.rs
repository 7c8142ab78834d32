//! The configurations of `examples/proxies`, with the real proxies and lameduck's default settings.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::eventually;
use support::load::under_load;
use tempfile::TempDir;

use crate::programs::{activate, free_addr, let_load_run, program, routes, served_by, shipped};
use crate::service::Service;

fn app() -> Command {
    program(|| lameduck::run(routes()))
}

fn write(folder: &TempDir, name: &str, text: &str) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path
}

pub fn haproxy(folder: &TempDir, front: SocketAddr, text: String) -> Command {
    let text = text.replace("bind :80", &format!("bind {front}"));
    let mut haproxy = Command::new("haproxy");
    haproxy.args(["-db", "-n", "500", "-f"]).arg(write(folder, "haproxy.cfg", &text));
    haproxy
}

pub fn caddy(folder: &TempDir, front: SocketAddr, text: String) -> Command {
    let site = text.replace(":80 {", &format!(":{} {{", front.port()));
    let text = format!("{{\n\tadmin off\n\tdefault_bind 127.0.0.1\n}}\n{site}");
    let mut caddy = Command::new("caddy");
    caddy.args(["run", "--config"]).arg(write(folder, "Caddyfile", &text));
    caddy.env("XDG_CONFIG_HOME", folder.path()).env("XDG_DATA_HOME", folder.path());
    caddy
}

pub fn traefik(folder: &TempDir, front: SocketAddr, text: String) -> Command {
    let file = write(folder, "routes.yml", &text);
    let mut traefik = Command::new("traefik");
    traefik.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
    traefik.arg(format!("--entrypoints.web.address={front}"));
    traefik.arg(format!("--providers.file.filename={}", file.display()));
    traefik
}

/// Restarts two instances in turn behind the proxy that `configure` gives the command for. It gets
/// the proxy's address and the example with the instances' addresses in it.
fn assert_a_rollout_loses_nothing(
    example: &str,
    configure: impl FnOnce(&TempDir, SocketAddr, String) -> Command,
) {
    let mut app = app();
    let (front, addrs) = (free_addr(), [free_addr(), free_addr()].map(|addr| addr.to_string()));
    let mut start = |n: usize| Service::start(app.env("LAMEDUCK_ADDR", &addrs[n]), Stdio::null());
    let mut instances = [start(0), start(1)];
    let text = shipped(example, &[("127.0.0.1:8081", &addrs[0]), ("127.0.0.1:8082", &addrs[1])]);
    let folder = TempDir::new().unwrap();
    let _proxy =
        Service::spawn(configure(&folder, front, text).stdout(Stdio::null()), Stdio::null());
    let await_traffic = |instance: &Service| {
        eventually("the proxy uses the instance", || served_by(front) == Some(instance.current));
    };
    instances.iter().for_each(await_traffic);

    let roll = || {
        for (n, instance) in instances.iter_mut().enumerate() {
            let stopped = Instant::now();
            instance.stop();
            *instance = start(n);
            await_traffic(instance);
            println!("an instance was back after {:.2?}", stopped.elapsed());
        }
    };
    let tally = under_load(|| front, roll);
    println!("{tally}");
    assert_eq!(tally.failures, [""; 0]);
    assert!(tally.late > 0, "no request met a drain");
}

#[test]
#[ignore = "needs haproxy"]
fn a_rollout_behind_haproxy_loses_nothing() {
    assert_a_rollout_loses_nothing("proxies/haproxy.cfg", haproxy);
}

#[test]
#[ignore = "needs caddy"]
fn a_rollout_behind_caddy_loses_nothing() {
    assert_a_rollout_loses_nothing("proxies/Caddyfile", caddy);
}

#[test]
#[ignore = "needs traefik"]
fn a_rollout_behind_traefik_loses_nothing() {
    assert_a_rollout_loses_nothing("proxies/traefik.yml", traefik);
}

/// Starts nginx in front of the app at `socket`, and returns it with its address.
fn start_nginx(folder: &TempDir, socket: &Path) -> (Service, SocketAddr) {
    let front = free_addr();
    let listen = format!("listen {front};");
    let replacements = [("listen 80;", &*listen), ("/run/hello.sock", socket.to_str().unwrap())];
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let paths = paths.map(|kind| format!("{kind}_temp_path {kind};\n")).concat();
    let text = format!(
        "daemon off;\nmaster_process off;\npid pid;\nevents {{}}\nhttp {{\naccess_log off;\n{paths}{}}}",
        shipped("proxies/nginx.conf", &replacements)
    );
    let mut nginx = Command::new("nginx");
    nginx.args(["-e", "stderr", "-p"]).arg(folder.path()).arg("-c");
    let nginx = Service::spawn(nginx.arg(write(folder, "nginx.conf", &text)), Stdio::null());
    eventually("nginx starts", || served_by(front).is_some());
    (nginx, front)
}

/// Does `deploy` five times behind nginx, which reaches the app at `socket`.
fn assert_nginx_loses_nothing(folder: &TempDir, socket: &Path, mut deploy: impl FnMut() -> u32) {
    let (_nginx, front) = start_nginx(folder, socket);
    let mut longest = Duration::ZERO;
    let deploy_five_times = || {
        for _deploy in 0..5 {
            let_load_run();
            let start = Instant::now();
            let process = deploy();
            longest = longest.max(start.elapsed());
            assert_eq!(served_by(front), Some(process));
        }
    };
    let tally = under_load(|| front, deploy_five_times);
    println!("{tally}; the longest deploy took {longest:.2?}");
    assert_eq!(tally.failures, [""; 0]);
}

#[test]
#[ignore = "needs nginx"]
fn reloads_behind_nginx_lose_nothing() {
    let mut app = app();
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("app.sock");
    app.env("LAMEDUCK_ADDR", format!("unix:{}", socket.display()));
    app.env("LAMEDUCK_SOCKET_MODE", "660").env("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP");
    let mut service = Service::start(&mut app, Stdio::null());
    assert_nginx_loses_nothing(&folder, &socket, || {
        service.reload();
        service.current
    });
}

#[test]
#[ignore = "needs nginx"]
fn restarts_on_an_inherited_socket_behind_nginx_lose_nothing() {
    let mut app = app();
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("app.sock");
    let stdin = activate(&mut app, &[&UnixListener::bind(&socket).unwrap()]);
    let mut start = || Service::start(&mut app, stdin.try_clone().unwrap());
    let mut service = start();
    assert_nginx_loses_nothing(&folder, &socket, || {
        service.stop();
        service = start();
        service.current
    });
}

#[test]
#[cfg(feature = "websocket")]
#[ignore = "needs nginx"]
fn a_page_of_the_same_origin_can_open_a_websocket_through_nginx() {
    use lameduck::websocket::Upgrade;

    let mut app = program(|| {
        lameduck::run(routes().get("/socket", |req| {
            let (_sender, response) = Upgrade::new(req).accept(|_, _| Ok(()))?;
            Ok(response)
        }))
    });
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("app.sock");
    app.env("LAMEDUCK_ADDR", format!("unix:{}", socket.display()));
    let _service = Service::start(&mut app, Stdio::null());
    let (_nginx, front) = start_nginx(&folder, &socket);

    let handshake = format!(
        "GET /socket HTTP/1.1\r\nHost: {front}\r\nOrigin: http://{front}\r\n\
         Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
         Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    );
    let mut client = support::Client::connect(front);
    assert_eq!(client.send(handshake).unwrap().head().unwrap().status, 101);
}
