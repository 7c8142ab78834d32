//! `--url` and `--during`, against a server in this process that records what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::{Ended, drill};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

/// A request, and how many came before it on its connection.
type Seen = (usize, String);

/// Answers every request with `response`, or hangs up on it if that is empty.
pub fn serve(response: &'static str) -> (String, Receiver<Seen>) {
    serve_after(Duration::ZERO, response)
}

fn serve_after(delay: Duration, response: &'static str) -> (String, Receiver<Seen>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/orders?new", listener.local_addr().unwrap());
    let (sender, seen) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, sender) = (BufReader::new(stream.unwrap()), sender.clone());
            thread::spawn(move || {
                for earlier in 0.. {
                    let Some(request) = read_request(&mut stream) else {
                        return;
                    };
                    sender.send((earlier, request)).ok();
                    if response.is_empty() {
                        return;
                    }
                    thread::sleep(delay);
                    stream.get_mut().write_all(response.as_bytes()).ok();
                }
            });
        }
    });
    (url, seen)
}

fn read_request(stream: &mut BufReader<TcpStream>) -> Option<String> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        stream.read_line(&mut request).ok().filter(|length| *length > 0)?;
    }
    let length = request.lines().find_map(|line| line.strip_prefix("Content-Length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    stream.take(length).read_to_string(&mut request).ok()?;
    Some(request)
}

pub fn live(url: &str, during: &str, options: &[&str]) -> Ended {
    drill(&[&["--url", url, "--during", during, "--lag", "0"], options].concat(), &[])
}

#[test]
fn the_load_is_the_request_asked_for_on_new_and_kept_alive_connections() {
    let (url, seen) = serve(OK);
    let options = ["--json", "-X", "put", "-H", "X-Shop: north", "--body", "one order"];
    let ended = live(&url, "echo deployed", &options);
    let seen: Vec<_> = seen.try_iter().collect();

    assert_eq!(ended.exits(0).json()["sent"], seen.len());
    assert_eq!(ended.stderr, "deployed\n");
    for (_, request) in &seen {
        assert!(request.starts_with("PUT /orders?new HTTP/1.1\r\n"), "{request}");
        assert!(request.contains("\r\nx-shop: north\r\n"), "{request}");
        assert!(request.ends_with("\r\n\r\none order"), "{request}");
    }
    let new = seen.iter().filter(|(earlier, _)| *earlier == 0).count();
    assert!((seen.len() / 2..seen.len()).contains(&new), "{new} of {}", seen.len());
}

#[test]
fn a_request_that_fails_is_counted_once_and_never_retried() {
    let (url, seen) = serve("");
    let result = live(&url, "true", &["--json"]).exits(1).json();
    assert_eq!(result["sent"], seen.try_iter().count());
    assert_eq!(result["failed"], result["sent"]);
}

#[test]
fn the_load_keeps_its_rate_when_no_answer_comes() {
    let (url, _seen) = serve("HTTP/1.1 200 OK\r\n");
    let ended = live(&url, "true", &["--json", "--rate", "100", "--timeout", "2s"]);
    let result = ended.exits(1).json();
    assert!(result["failed"].as_u64() >= Some(95), "{result}");
    assert_eq!(result["scenarios"][0]["failures"][0]["kind"], "timeout");
}

#[test]
fn a_drill_that_cannot_keep_its_rate_gives_no_verdict() {
    let (url, _seen) = serve(OK);
    let stall = "kill -s STOP $PPID; sleep 2; kill -s CONT $PPID; sleep 0.2";
    live(&url, stall, &[]).exits(2).says(&["Could not reach the rate"]);
}

#[test]
fn a_drill_that_stands_still_does_not_blame_the_server_for_its_timeouts() {
    // Some requests are always under way, so the drill is stopped in the middle of them.
    let (url, _seen) = serve_after(Duration::from_millis(50), OK);
    let stall = "kill -s STOP $PPID; sleep 2; kill -s CONT $PPID; sleep 0.2";
    live(&url, stall, &["--timeout=1s"])
        .exits(2)
        .says(&["No verdict"])
        .says(&["short of CPU"])
        .never_says("  - ")
        .never_says("clients waited");
}

#[test]
fn the_report_shows_no_secret_of_the_command_line() {
    let (url, _seen) = serve(OK);
    let file = tempfile::NamedTempFile::new().unwrap();
    let report = file.path().to_str().unwrap();
    let options = ["--report", report, "-H", "Authorization: Bearer secret", "--body", "secret"];
    live(&format!("{url}&token=secret"), "true secret", &options).exits(0);
    let page = std::fs::read_to_string(report).unwrap();
    assert!(page.contains("POST /orders?…") && !page.contains("secret"), "{page}");

    live(&url.replace("//", "//ada:secret@"), "true", &options).gives_up("with --header");
}

#[test]
fn a_wrong_path_is_not_blamed_on_the_deployment() {
    let (url, _seen) = serve("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
    let ended = live(&url, "sleep 0.2", &[]);
    ended.exits(1).says(&["answered 404", "check --path"]);
    assert!(!ended.stdout.contains("keep serving"), "{}", ended.stdout);
}

#[test]
fn a_deployment_that_fails_proves_nothing() {
    let (url, _seen) = serve(OK);
    live(&url, "exit 9", &[]).gives_up("--during failed (exit status: 9)");
}

#[test]
fn a_path_that_is_always_rejected_stops_the_drill_before_it_deploys() {
    for (response, hint) in [
        ("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", "check --path"),
        ("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n", "credentials with --header"),
    ] {
        let ended = live(&serve(response).0, "echo deployed", &[]);
        ended.exits(1).says(&["stopped before deploying"]).says(&[hint]);
        assert_eq!(ended.stderr, "");
    }
}

#[test]
fn a_redirect_is_shown_and_warned_of_and_fails_if_it_was_not_expected() {
    let (url, _seen) = serve("HTTP/1.1 303 See Other\r\nContent-Length: 0\r\n\r\n");
    live(&url, "true", &[])
        .exits(0)
        .says(&["with status 303", "slowest request"])
        .says(&["warning:", "303"]);
    live(&url, "true", &["--expect-status", "200,201"]).exits(1).says(&["answered 303"]);
    live(&url, "true", &["--expect-status", "3xx"]).exits(0).never_says("redirect");
}

#[test]
fn with_gaps_the_load_comes_in_bursts_and_still_gives_a_verdict() {
    // The drill ends within the first gap, so it sends one burst, of half a second at most.
    let (url, seen) = serve(OK);
    let result = live(&url, "true", &["--json", "--rate=100", "--gaps=60s"]).exits(0).json();
    assert!((10..=50).contains(&seen.try_iter().count()), "{result}");
    assert_eq!(result["unsent"], 0);
}
