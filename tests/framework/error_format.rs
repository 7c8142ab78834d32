//! One formatter for every error, with the server's own refusals.

use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use lameduck::http::StatusCode;
use lameduck::{Error, Problem, Response, Result, Router};
use support::{App, Client, config, eventually, get, ms};

use crate::{says, send, serve};

fn describe(problem: &Problem) -> Result<Response> {
    let (field, path) = (problem.field(), problem.request().map(|request| request.path()));
    let text = format!("{} {field:?} {path:?}: {}", problem.status().as_u16(), problem.message());
    Response::text(text).with_header("content-type", "text/x-problem")
}

/// `/stuck` blocks until the sender of `release` is dropped.
fn routes(release: Receiver<()>) -> Router {
    let stuck =
        move |_: &mut lameduck::Request| Ok(Response::text(format!("{:?}", release.recv())));
    Router::new()
        .get("/own", |_| Err(Error::new(StatusCode::CONFLICT, "sold").with_cause("private")))
        .get("/input", |req| Ok(Response::text(req.query::<u8>("page")?.to_string())))
        .get("/panic", |_| panic!("private"))
        .get("/stuck", stuck.clone())
        .get("/slow", stuck)
        .with(|route| route.timeout(ms(50)))
        .post("/small", says(""))
        .with(|route| route.body_limit(1))
}

#[test]
fn the_formatter_gets_every_error_and_what_is_known_of_its_request() {
    let (_release, released) = bounded(0);
    let app = serve(routes(released).format_errors(describe));
    for (line, body, expected) in [
        ("GET /own", "", r#"409 None Some("/own"): sold"#),
        ("GET /input", "", r#"400 Some("page") Some("/input"): the query parameter"#),
        ("GET /panic", "", r#"500 None Some("/panic"): internal server error"#),
        ("GET /nowhere", "", r#"404 None Some("/nowhere")"#),
        ("PUT /own", "", r#"405 None Some("/own")"#),
        ("POST /small", "12", r#"413 None Some("/small")"#),
        ("GET /slow", "", r#"504 None Some("/slow")"#),
    ] {
        let reply = send(app.addr, line, &["X-Request-Id: r1"], body);
        assert!(reply.text().starts_with(expected), "{}", reply.text());
        assert!(!reply.text().contains("private"));
        assert_eq!(reply.status.to_string(), expected[..3]);
        assert_eq!(reply.header("content-type"), Some("text/x-problem"));
        assert_eq!(reply.header("x-request-id"), Some("r1"));
        assert_eq!(reply.header("allow").is_some(), reply.status == 405);
    }
    let reply = send(app.addr, "GET /own", &["A: b"; 101], "");
    assert!(reply.text().starts_with("431 None None: "), "{}", reply.text());
    drop(_release);
}

#[test]
fn an_overloads_503_is_formatted_while_every_worker_is_stuck() {
    let (release, released) = bounded(0);
    let app =
        App::start(config().workers(1).max_queued(1), routes(released).format_errors(describe));
    let mut clients = Vec::new();
    for state in ["running", "queued"] {
        clients.push(Client::connect(app.addr));
        clients.last_mut().unwrap().send_get("/stuck").unwrap();
        eventually(state, || get(app.admin, "/requests").text().contains(state));
    }
    let reply = get(app.addr, "/stuck");
    assert!(reply.text().starts_with(r#"503 None Some("/stuck")"#), "{}", reply.text());
    assert_eq!(reply.header("retry-after"), Some("1"));
    drop(release);
}

#[test]
fn a_formatter_that_blocks_holds_up_no_refusal_and_no_other_request() {
    let (release, released) = bounded::<()>(0);
    let blocks = move |problem: &Problem| {
        let _ = released.recv_timeout(Duration::from_secs(600));
        describe(problem)
    };
    let routes = Router::new().any("/", says("served")).body_limit(1).format_errors(blocks);
    let app = App::start(config().loops(1).workers(1), routes);
    for _ in 0..2 {
        let reply = send(app.addr, "POST /", &[], "12");
        assert_eq!(reply.status, 413);
        assert_eq!(reply.header("content-type"), Some("text/plain; charset=utf-8"));
        assert_eq!(get(app.addr, "/").text(), "served");
    }
    drop(release);
    eventually("it is used again", || {
        send(app.addr, "POST /", &[], "12").text().starts_with("413")
    });
}

#[test]
fn an_error_keeps_its_status_and_is_plain_text_if_the_formatter_fails() {
    let faults: [fn(&Problem) -> Result<Response>; 3] = [
        |_| panic!("on purpose"),
        |_| Err("on purpose".into()),
        |_| Ok(Response::reader(std::io::empty())),
    ];
    for fault in faults {
        let app = serve(routes(bounded(0).1).format_errors(fault));
        let own = get(app.addr, "/own");
        assert_eq!((own.status, own.text()), (409, "sold\n"));
        crate::assert_refused(&send(app.addr, "POST /small", &[], "12"), 413, "body");
    }
}

#[test]
fn a_nested_router_may_have_its_own_formatter() {
    let api = Router::new().post("/", says("")).body_limit(1).format_errors(describe);
    let app = serve(Router::new().nest("/api", api).format_errors(|_| Ok(Response::html("oops"))));
    assert_eq!(get(app.addr, "/nowhere").text(), "oops");
    assert!(get(app.addr, "/api").text().starts_with("405"));
    assert!(send(app.addr, "POST /api", &[], "12").text().starts_with("413"));
}

#[cfg(feature = "json")]
#[test]
fn problem_json_names_the_field_and_the_request() {
    use serde_json::{Value, json};

    #[derive(serde::Deserialize, serde::Serialize)]
    struct Order {
        lines: Vec<Line>,
    }
    #[derive(serde::Deserialize, serde::Serialize)]
    struct Line {
        count: u8,
    }
    let routes = Router::new().post("/", |req| Response::json(&req.json::<Order>()?));
    let app = serve(routes.body_limit(40).problem_json());
    for (body, status, field) in [
        (r#"{"lines": [{"count": -1}]}"#, 400, json!("lines[0].count")),
        (r#"{"lines": [{}]}"#, 400, json!("lines[0].count")),
        ("{}", 400, json!("lines")),
        (r#"{"lines": [}"#, 400, Value::Null),
        (&" ".repeat(41), 413, Value::Null),
    ] {
        let reply = send(app.addr, "POST /", &["Content-Type: application/json"], body);
        assert_eq!(reply.header("content-type"), Some("application/problem+json"));
        let problem: Value = serde_json::from_slice(&reply.body).unwrap();
        assert_eq!((&problem["status"], &problem["field"]), (&json!(status), &field), "{body}");
        assert_eq!(
            problem["title"],
            StatusCode::from_u16(status).unwrap().canonical_reason().unwrap()
        );
        assert_eq!(problem["request_id"], reply.header("x-request-id").unwrap());
        assert!(problem["detail"].is_string());
    }
}
