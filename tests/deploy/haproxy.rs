//! Three replicas are restarted in turn behind real HAProxy, which learns of it from `/readyz`.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::rollout::FLOOR;
use support::load::under_load;
use support::{Signal, Testbed, eventually};

struct Cluster {
    haproxy: Child,
    addr: SocketAddr,
    folder: TempDir,
    settings: &'static [(&'static str, &'static str)],
    replicas: Vec<Testbed>,
}

impl Cluster {
    /// Two failed checks take a replica out, so HAProxy is up to twice `check_ms` late.
    fn start(settings: &'static [(&str, &str)], check_ms: u32) -> Self {
        let folder = TempDir::new().unwrap();
        let replicas: Vec<_> = (0..3).map(|_| Testbed::start(settings)).collect();
        let servers = replicas
            .iter()
            .enumerate()
            .map(|(n, replica)| format!("server s{n} {}\n", replica.addr));
        let config = format!(
            "global\nmaxconn 500\nnbthread 1\nstats socket {}/stats level admin\n\
             defaults\nmode http\nretries 0\nretry-on none\nno option redispatch\n\
             timeout connect 30s\ntimeout client 30s\ntimeout server 30s\ntimeout check 30s\n\
             listen app\nbind fd@0\nbalance roundrobin\noption httpchk /readyz\n\
             default-server check inter {check_ms} downinter 100 fall 2 rise 1\n{}",
            folder.path().display(),
            String::from_iter(servers),
        );
        fs::write(folder.path().join("config"), config).unwrap();
        // Handing over the listener leaves no moment in which another test could take its port.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let addr = listener.local_addr().unwrap();
        let mut command = Command::new("haproxy");
        command
            .args(["-db", "-f"])
            .stderr(Stdio::null())
            .arg(folder.path().join("config"))
            .stdin(OwnedFd::from(listener));
        let cluster = Self { haproxy: command.spawn().unwrap(), addr, folder, settings, replicas };
        eventually("HAProxy starts", || {
            UnixStream::connect(cluster.folder.path().join("stats")).is_ok()
        });
        cluster
    }

    fn ask(&self, command: &str) -> String {
        let mut socket = UnixStream::connect(self.folder.path().join("stats")).unwrap();
        socket.write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        answer
    }

    /// A column of `show stat`.
    fn stat(&self, row: &str, column: &str) -> String {
        let table = self.ask("show stat");
        let index =
            table.lines().next().unwrap().split(',').position(|name| name == column).unwrap();
        let row = table.lines().find(|line| line.starts_with(&format!("app,{row},"))).unwrap();
        row.split(',').nth(index).unwrap().into()
    }

    fn roll(&mut self) {
        eventually("load arrives", || self.stat("s2", "stot") != "0");
        for n in 0..3 {
            self.replicas[n].signal(Signal::TERM);
            assert!(self.replicas[n].wait().success());
            let row = format!("s{n}");
            eventually("HAProxy drops the old replica", || {
                self.stat(&row, "status").starts_with("DOWN")
            });
            self.replicas[n] = Testbed::start(self.settings);
            self.ask(&format!(
                "set server app/{row} addr 127.0.0.1 port {}",
                self.replicas[n].addr.port()
            ));
            eventually("HAProxy takes the new replica", || self.stat(&row, "status") == "UP");
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.haproxy.kill();
        let _ = self.haproxy.wait();
    }
}

#[test]
#[ignore = "needs haproxy"]
fn nothing_fails_behind_haproxy_three_seconds_late() {
    let mut cluster = Cluster::start(FLOOR, 1500);
    let addr = cluster.addr;
    let tally = under_load(|| addr, || cluster.roll());
    assert_eq!(tally.failures, [""; 0]);
    assert!(tally.late > 0, "no request met a drain");
}

/// It shows that the test above can fail.
#[test]
#[ignore = "needs haproxy"]
fn a_server_that_stops_accepting_at_once_fails_behind_haproxy() {
    let mut cluster = Cluster::start(&[("DRAIN_MAX", "0")], 250);
    let addr = cluster.addr;
    assert_ne!(under_load(|| addr, || cluster.roll()).failures, [""; 0]);
}
