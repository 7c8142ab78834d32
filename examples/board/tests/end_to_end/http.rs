use support::{Client, Reply, get};
use tungstenite::client::IntoClientRequest;

use crate::board::{Board, PASSWORD};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";

fn request(line: &str, headers: &str, body: &str) -> String {
    format!("{line} HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

fn send(board: &Board, line: &str, headers: &str, body: &str) -> Reply {
    Client::connect(board.first.addr).send(request(line, headers, body)).unwrap().reply().unwrap()
}

/// Returns the headers with which a member posts forms.
fn sign_in(board: &Board, name: &str) -> String {
    let reply = send(board, "POST /sign-in", FORM, &format!("name={name}&password={PASSWORD}"));
    format!("{FORM}Cookie: {}\r\n", reply.header("set-cookie").unwrap().split(';').next().unwrap())
}

#[test]
fn only_a_member_gets_past_the_sign_in_page() {
    let board = Board::start();
    let wrong = send(&board, "POST /sign-in", FORM, "name=eve&password=guess");
    assert_eq!((wrong.status, wrong.header("set-cookie")), (403, None));
    let forged = sign_in(&board, "eve").replace("eve\r", "ada\r");
    for line in
        ["GET /", "POST /tickets", "GET /tickets.csv", "GET /tickets/1/attachment", "GET /live"]
    {
        assert_eq!(send(&board, line, &forged, "").header("location"), Some("/sign-in"), "{line}");
    }
    assert_eq!(get(board.first.addr, "/static/board.css").status, 200);
}

#[test]
fn a_users_text_stays_text_in_the_export() {
    let board = Board::start();
    let member = sign_in(&board, "%40ada");
    for form in ["title=%3D1%2B1&urgent=on", "title=a,%22b%22%0Aé", "title=%09-2"] {
        assert_eq!(send(&board, "POST /tickets", &member, form).status, 303);
    }
    assert_eq!(send(&board, "POST /tickets/1/close", &member, "").status, 303);
    let expected = "\u{feff}id,title,author,urgent,closed\n1,'=1+1,'@ada,true,true\n\
        2,\"a,\"\"b\"\"\né\",'@ada,false,false\n3,'-2,'@ada,false,false\n";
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
    let connect = |origin: &str| {
        let mut request = "ws://board/live?since=1".into_client_request().unwrap();
        let cookie = member.split_once("Cookie: ").unwrap().1.trim();
        request.headers_mut().insert("cookie", cookie.parse().unwrap());
        request.headers_mut().insert("origin", origin.parse().unwrap());
        let stream = Client::connect(board.first.addr).0.into_inner();
        tungstenite::client(request, stream).map_err(|error| error.to_string())
    };
    let update = connect("http://board").unwrap().0.read().unwrap().to_string();
    assert!(update.contains(r#"data-version="2""#) && update.contains(">missed<"), "{update}");
    assert!(connect("http://other").unwrap_err().contains("403"));
}

#[test]
fn a_ticket_keeps_the_one_file_of_its_attachment_field() {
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
}
