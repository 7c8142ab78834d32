use std::net::TcpStream;

use support::{Client, Reply, get};
use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

use crate::board::{Board, PASSWORD};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";

fn request(line: &str, headers: &str, body: &str) -> String {
    format!("{line} HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

pub fn send(board: &Board, line: &str, headers: &str, body: &str) -> Reply {
    Client::connect(board.first.addr).send(request(line, headers, body)).unwrap().reply().unwrap()
}

/// Returns the headers with which a member posts forms.
pub fn sign_in(board: &Board, name: &str) -> String {
    let reply = send(board, "POST /sign-in", FORM, &format!("name={name}&password={PASSWORD}"));
    format!("{FORM}Cookie: {}\r\n", reply.header("set-cookie").unwrap().split(';').next().unwrap())
}

pub fn ids(page: &Reply) -> Vec<u32> {
    let id = |rest: &str| rest.split('"').next().unwrap().parse().unwrap();
    page.text().split(r#"data-id=""#).skip(1).map(id).collect()
}

/// Subscribes to the changes after the first.
fn follow(board: &Board, member: &str, origin: &str) -> Result<WebSocket<TcpStream>, String> {
    let mut request = "ws://board/live?since=1".into_client_request().unwrap();
    let cookie = member.split_once("Cookie: ").unwrap().1.trim();
    request.headers_mut().insert("cookie", cookie.parse().unwrap());
    request.headers_mut().insert("origin", origin.parse().unwrap());
    let stream = Client::connect(board.first.addr).0.into_inner();
    Ok(tungstenite::client(request, stream).map_err(|error| error.to_string())?.0)
}

/// The next message that is no heartbeat.
fn next_message(socket: &mut WebSocket<TcpStream>) -> Message {
    (0..5).map(|_| socket.read().unwrap()).find(|message| !message.is_empty()).unwrap()
}

#[track_caller]
fn assert_signed_out(socket: &mut WebSocket<TcpStream>) {
    let message = next_message(socket);
    assert!(matches!(&message, Message::Close(Some(it)) if it.code == 4001.into()), "{message}");
}

#[test]
fn only_a_member_gets_past_the_sign_in_page() {
    let board = Board::start();
    let wrong = send(&board, "POST /sign-in", FORM, "name=eve&password=guess");
    assert_eq!((wrong.status, wrong.header("set-cookie")), (403, None));
    assert!(wrong.text().contains(r#"name="name" value="eve""#), "{}", wrong.text());
    let forged = sign_in(&board, "eve").replace("session=", "session=A");
    for line in ["GET /", "POST /tickets", "GET /tickets.csv", "GET /tickets/1/attachment"] {
        assert_eq!(send(&board, line, &forged, "").header("location"), Some("/sign-in"), "{line}");
    }
    assert_signed_out(&mut follow(&board, &forged, "http://board").unwrap());
    assert_eq!(get(board.first.addr, "/static/board.css").status, 200);
}

#[test]
fn signing_out_ends_that_session_for_every_copy_of_its_cookie() {
    let board = Board::start();
    let (ada, other) = (sign_in(&board, "ada"), sign_in(&board, "ada"));
    let mut socket = follow(&board, &ada, "http://board").unwrap();
    send(&board, "POST /sign-out", &ada, "");
    assert_eq!(send(&board, "GET /", &ada, "").header("location"), Some("/sign-in"));
    for title in ["title=one", "title=two"] {
        assert_eq!(send(&board, "POST /tickets", &other, title).header("location"), Some("/"));
    }
    assert_signed_out(&mut socket);
}

#[test]
fn a_session_outlives_a_restart_unless_the_password_has_changed() {
    let mut board = Board::start();
    let member = sign_in(&board, "ada");
    for (password, status) in [(PASSWORD, 200), ("another", 303)] {
        board.stop();
        board.start_again(password);
        assert_eq!(send(&board, "GET /", &member, "").status, status);
    }
}

#[test]
fn a_form_that_is_sent_again_makes_a_ticket_only_if_it_has_changed() {
    let board = Board::start();
    let member = sign_in(&board, "ada");
    for (key, title) in [(1, "a"), (1, "a"), (1, "b"), (2, "a"), (1, "b")] {
        let form = format!("idempotency_key={key}&title={title}");
        assert_eq!(send(&board, "POST /tickets", &member, &form).status, 303);
    }
    assert_eq!(ids(&send(&board, "GET /", &member, "")), [3, 2, 1]);
}

#[test]
fn every_ticket_is_on_one_of_the_pages_and_a_closed_one_can_be_reopened() {
    let board = Board::start();
    let member = sign_in(&board, "ada");
    let insert = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 218)
        INSERT INTO tickets (version, title, author, urgent, closed) SELECT i, i, '', 0, i > 2 FROM n";
    let database = rusqlite::Connection::open(board.data.path().join("board.db")).unwrap();
    database.execute(insert, []).unwrap();
    let page = |target: &str| send(&board, &format!("GET {target}"), &member, "");

    let first = page("/");
    let link = first.text().split_once(r#"id="older" href=""#).unwrap().1.split('"').next();
    let second = page(&link.unwrap().replace("&amp;", "&"));
    assert_eq!([ids(&first), ids(&second)].concat(), Vec::from_iter((1..=218).rev()));
    assert!(!second.text().contains(r#"id="older""#));

    assert_eq!(send(&board, "POST /tickets/7/reopen", &member, "").status, 303);
    assert_eq!(ids(&page("/?open=true")), [7, 2, 1]);
}

#[test]
fn a_users_text_stays_text_in_the_export() {
    let board = Board::start();
    let member = sign_in(&board, "%40ada");
    for form in ["title=%3D1%2B1&urgent=on", "title=a,%22b%22%0Aé", "title=%09-2"] {
        assert_eq!(send(&board, "POST /tickets", &member, form).status, 303);
    }
    assert_eq!(send(&board, "POST /tickets/1/close", &member, "").status, 303);
    let expected = "\u{feff}id,title,author,urgent,closed,attachment\n1,'=1+1,'@ada,true,true,\n\
        2,\"a,\"\"b\"\"\né\",'@ada,false,false,\n3,'-2,'@ada,false,false,\n";
    assert_eq!(send(&board, "GET /tickets.csv", &member, "").text(), expected);
}

#[test]
fn a_bad_request_gets_its_status_and_leaves_no_file() {
    let board = Board::start();
    let member = sign_in(&board, "ada");
    assert_eq!(send(&board, "POST /tickets/7/close", &member, "").status, 404);
    assert_eq!(send(&board, "GET /tickets/7/attachment", &member, "").status, 404);

    let multipart = member.replace(FORM, "Content-Type: multipart/form-data; boundary=x\r\n");
    let untitled =
        "--x\r\nContent-Disposition: form-data; name=a; filename=b\r\n\r\nc\r\n--x--\r\n";
    let reply = send(&board, "POST /tickets", &multipart, untitled);
    assert_eq!((reply.status, reply.text()), (400, "the form field `title` is missing\n"));
    for entry in board.data.path().read_dir().unwrap() {
        assert!(entry.unwrap().file_name().to_str().unwrap().starts_with("board.db"));
    }
}

#[test]
fn live_updates_resume_after_the_last_version_and_only_for_the_boards_own_pages() {
    let board = Board::start();
    let member = sign_in(&board, "ada");
    for title in ["title=seen", "title=missed"] {
        send(&board, "POST /tickets", &member, title);
    }
    let connect = |origin| follow(&board, &member, origin);
    let update = next_message(&mut connect("http://board").unwrap()).to_string();
    assert!(update.contains(r#"data-version="2""#) && update.contains(">missed<"), "{update}");
    assert!(connect("http://other").unwrap_err().contains("403"));
}

#[test]
fn a_ticket_keeps_the_one_file_of_its_attachment_field_and_its_extension() {
    let board = Board::start();
    let member =
        sign_in(&board, "ada").replace(FORM, "Content-Type: multipart/form-data; boundary=x\r\n");
    let create = |files: &[(&str, &str)]| {
        let part = |rest: String| format!("--x\r\nContent-Disposition: form-data; {rest}\r\n");
        let mut form = part("name=title\r\n\r\nA title".into());
        for (name, content) in files {
            form += &part(format!("name=attachment; filename=\"{name}\"\r\n\r\n{content}"));
        }
        send(&board, "POST /tickets", &member, &(form + "--x--\r\n")).status
    };
    assert_eq!(create(&[("a.txt", "first"), ("b.txt", "second")]), 400);
    assert_eq!(create(&[("a.txt", "first")]), 303);
    assert_eq!(create(&[("", "")]), 303);
    assert_eq!(send(&board, "GET /tickets/1/attachment", &member, "").text(), "first");
    assert_eq!(std::fs::read(board.data.path().join("attachment-1")).unwrap(), b"first");
    assert_eq!(send(&board, "GET /tickets/2/attachment", &member, "").status, 404);

    let (long, too_long) = ("é".repeat(230) + ".pdf", "é".repeat(400) + ".pdf");
    for name in [&long, &too_long, "=1+1"] {
        assert_eq!(create(&[(name, "content")]), 303);
    }
    let export = send(&board, "GET /tickets.csv", &member, "");
    let names: Vec<_> = export.text().lines().filter_map(|line| line.rsplit(',').next()).collect();
    let shortened = format!("{}…{}.pdf", "é".repeat(127), "é".repeat(123));
    assert_eq!(names, ["attachment", "a.txt", "", &long, &shortened, "'=1+1"]);
}
