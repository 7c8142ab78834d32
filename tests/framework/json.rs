use lameduck::{Response, Router};
use serde::{Deserialize, Serialize};

use crate::{assert_refused, send, serve};
use support::{App, Reply};

const CART: &str = r#"{"owner":"é","lines":[{"quantity":2}]}"#;

#[derive(Deserialize, Serialize)]
struct Cart {
    owner: String,
    lines: Vec<Line>,
}

#[derive(Deserialize, Serialize)]
struct Line {
    quantity: u8,
}

fn app() -> App {
    let routes = Router::new()
        .post("/", |req| Response::json(&req.json::<Cart>()?))
        .post("/any", |req| Response::json(&req.json::<serde_json::Value>()?));
    serve(routes)
}

fn post(app: &App, content_type: &str, body: impl AsRef<[u8]>) -> Reply {
    send(app.addr, "POST /", &[&format!("Content-Type: {content_type}")], body)
}

#[test]
fn json_goes_both_ways_however_its_content_type_is_spelled() {
    let app = app();
    for json in ["application/json", "application/JSON; charset=utf-8", "application/ld+json"] {
        let reply = post(&app, json, CART);
        assert_eq!((reply.text(), reply.header("content-type")), (CART, Some("application/json")));
    }
    assert_eq!(post(&app, "application/json", format!("\u{feff}{CART}\r\n")).text(), CART);
}

#[test]
fn another_content_type_gets_415() {
    let app = app();
    for other in ["", "text/plain", "text/plain; application/json", "application/jsonl"] {
        assert_refused(&post(&app, other, CART), 415, "application/json");
    }
    assert_refused(&send(app.addr, "POST /", &[], CART), 415, "application/json");
}

#[test]
fn bad_json_gets_a_400_that_names_the_field() {
    let app = app();
    for (body, naming) in [
        (r#"{"lines":[]}"#, "`owner`"),
        (r#"{"owner":1,"lines":[]}"#, "owner"),
        (r#"{"owner":"","lines":[{"quantity":1},{"quantity":256}]}"#, "lines[1].quantity"),
        (r#"{"owner":"","lines":[]} and more"#, "trailing"),
        ("", "EOF"),
    ] {
        assert_refused(&post(&app, "application/json", body), 400, naming);
    }
    assert_refused(&post(&app, "application/json", b"\"\xff\""), 400, "UTF-8");
}

#[test]
fn json_that_powershell_saved_as_utf16_gets_a_400() {
    let app = app();
    for (text, cause) in [("{}", "invalid JSON"), ("\u{feff}{}", "not UTF-8")] {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let body = Vec::from_iter(text.encode_utf16().flat_map(to_bytes));
            assert_refused(&post(&app, "application/json", body), 400, cause);
        }
    }
}

#[test]
fn deep_nesting_gets_a_400_and_overflows_no_stack() {
    let app = app();
    let reply = send(app.addr, "POST /any", &["Content-Type: application/json"], [b'['; 1 << 20]);
    assert_refused(&reply, 400, "recursion limit");
}

#[test]
fn the_test_client_sends_json() {
    let routes = Router::new().post("/", |req| Response::json(&req.json::<Line>()?));
    let client = lameduck::testing::Client::new(routes).unwrap();
    assert_eq!(client.post_json("/", &Line { quantity: 2 }).body(), br#"{"quantity":2}"#);
}
