//! Real processes of `files`, real signals and a real folder.

use std::fs::{self, File};
use std::io::Read;
use std::net::{Shutdown, SocketAddr};
use std::process::Command;
use std::time::{Duration, SystemTime};

use support::{Client, Reply, Signal, Testbed, eventually, get};
use tempfile::TempDir;

/// The folder around the data folder, so that an escape from that would show.
struct Disk(TempDir);

impl Disk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn serve(&self, settings: &[(&str, &str)]) -> Testbed {
        let mut command = Command::new(env!("CARGO_BIN_EXE_files"));
        Testbed::start_as(command.env("FILES_DIR", self.0.path().join("data")), settings)
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Sends the first half of an upload, and waits until the server is storing it.
    fn begin_upload(&self, addr: SocketAddr, name: &str, content: &[u8]) -> Client {
        let before = self.list("data/partial").len();
        let mut client = Client::connect(addr);
        client.send(put_head(name, content)).unwrap().send(&content[..content.len() / 2]).unwrap();
        eventually("the upload begins", || self.list("data/partial").len() > before);
        client
    }
}

fn put_head(name: &str, content: &[u8]) -> String {
    format!("PUT /files/{name} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n", content.len())
}

fn put(addr: SocketAddr, name: &str, content: &[u8]) -> Reply {
    let mut client = Client::connect(addr);
    client.send(put_head(name, content)).unwrap().send(content).unwrap().reply().unwrap()
}

fn delete(addr: SocketAddr, name: &str) -> Reply {
    let request = format!("DELETE /files/{name} HTTP/1.1\r\nHost: test\r\n\r\n");
    Client::connect(addr).send(request).unwrap().reply().unwrap()
}

fn subscribe(addr: SocketAddr) -> Client {
    let mut feed = Client::connect(addr);
    assert_eq!(feed.send_get("/events").unwrap().head().unwrap().status, 200);
    feed
}

/// Skips the comments that keep a quiet stream open.
fn next_event(feed: &mut Client) -> Option<String> {
    let chunks = std::iter::from_fn(|| feed.chunk().unwrap());
    chunks.map(|chunk| String::from_utf8(chunk).unwrap()).find(|chunk| !chunk.starts_with(':'))
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

#[test]
fn a_file_is_stored_served_and_deleted_and_the_feed_tells_of_it() {
    let disk = Disk::new();
    let server = disk.serve(&[]);
    let mut feed = subscribe(server.addr);
    assert_eq!(put(server.addr, "caf%C3%A9%20menu.txt", b"soup").status, 201);
    assert_eq!(next_event(&mut feed).unwrap(), "event: stored\ndata: café menu.txt\n\n");
    assert_eq!(get(server.addr, "/files/caf%C3%A9%20menu.txt").text(), "soup");

    assert_eq!(delete(server.addr, "caf%C3%A9%20menu.txt").status, 204);
    assert_eq!(next_event(&mut feed).unwrap(), "event: deleted\ndata: café menu.txt\n\n");
    assert_eq!(get(server.addr, "/files/caf%C3%A9%20menu.txt").status, 404);
}

#[test]
fn a_drain_finishes_both_transfers_and_ends_the_feed_cleanly() {
    // More than the sockets can buffer, so that the download is still under way.
    let (disk, content) = (Disk::new(), noise(48 << 20));
    let mut server = disk.serve(&[]);
    assert_eq!(put(server.addr, "old", &content).status, 201);
    let mut feed = subscribe(server.addr);
    let mut download = Client::connect(server.addr);
    assert_eq!(download.send_get("/files/old").unwrap().head().unwrap().status, 200);
    let mut upload = disk.begin_upload(server.addr, "new", &content);

    server.signal(Signal::TERM);
    server.await_log("stopped accepting");
    assert_eq!(next_event(&mut feed), None);
    feed.assert_closed();

    assert_eq!(upload.send(&content[content.len() / 2..]).unwrap().reply().unwrap().status, 201);
    let mut downloaded = Vec::new();
    download.0.read_to_end(&mut downloaded).unwrap();
    assert!(downloaded == content);
    assert!(server.wait().success());
    assert!(fs::read(disk.0.path().join("data/files/new")).unwrap() == content);
    assert_eq!(disk.list("data/partial"), [""; 0]);
}

#[test]
fn an_upload_that_outlasts_the_grace_leaves_no_partial_file_and_spares_another_replicas() {
    let disk = Disk::new();
    let (mut leaving, staying) = (disk.serve(&[("GRACE", "5s")]), disk.serve(&[]));
    let _stuck = disk.begin_upload(leaving.addr, "stuck", b"12345678");
    let mut other = disk.begin_upload(staying.addr, "other", b"12345678");
    leaving.signal(Signal::TERM);
    assert_eq!(leaving.wait().code(), Some(1));

    assert_eq!(other.send("5678").unwrap().reply().unwrap().status, 201);
    assert_eq!(disk.list("data/files"), ["other"]);
    assert_eq!(disk.list("data/partial"), [""; 0]);
}

#[test]
fn an_upload_that_is_cut_short_leaves_the_old_file_as_it_was() {
    let disk = Disk::new();
    let server = disk.serve(&[]);
    assert_eq!(put(server.addr, "notes", b"old").status, 201);
    let mut cut = disk.begin_upload(server.addr, "notes", b"new and longer");
    cut.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(cut.reply().unwrap().status, 400);
    assert_eq!(get(server.addr, "/files/notes").text(), "old");
    assert_eq!(disk.list("data/partial"), [""; 0]);
}

#[test]
fn what_a_sigkill_leaves_is_never_served_and_is_swept_once_it_is_stale() {
    let disk = Disk::new();
    let killed = disk.serve(&[]);
    let _upload = disk.begin_upload(killed.addr, "half", b"12345678");
    drop(killed);
    assert_eq!(get(disk.serve(&[]).addr, "/files/half").status, 404);

    let left = disk.0.path().join("data/partial").join(&disk.list("data/partial")[0]);
    File::open(left).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    let _server = disk.serve(&[]);
    assert_eq!(disk.list("data/partial"), [""; 0]);
}

#[test]
fn no_name_leaves_the_data_folder() {
    let disk = Disk::new();
    let outside = disk.0.path().join("outside");
    fs::write(&outside, "untouched").unwrap();
    let server = disk.serve(&[]);
    let absolute = outside.to_str().unwrap().replace('/', "%2F");
    let refused = ["..%2F..%2Foutside", "%2e%2e%2f%2e%2e%2foutside", &absolute, "..", "%2E", "%FF"];
    let refused = refused.into_iter().chain(["a%2F..%2F..%2Fb", "a%5Cb", "a%00b", "a%0Ab"]);
    let long = "n".repeat(256);
    let expected = refused.chain([&*long]).map(|name| (name, 400));
    for (name, status) in expected.chain([("../../outside", 404), ("", 404)]) {
        assert_eq!(get(server.addr, &format!("/files/{name}")).status, status, "{name}");
        assert_eq!(put(server.addr, name, b"overwritten").status, status, "{name}");
        assert_eq!(delete(server.addr, name).status, status, "{name}");
    }
    assert_eq!(fs::read_to_string(outside).unwrap(), "untouched");
    assert_eq!(disk.list(""), ["data", "outside"]);
    assert_eq!(disk.list("data"), ["files", "partial"]);
    assert_eq!(disk.list("data/files"), [""; 0]);
}
