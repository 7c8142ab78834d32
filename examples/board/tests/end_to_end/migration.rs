//! `tests/version-1` is a data folder as the board of commit c1d92ba left it.

use std::fs;

use rusqlite::Connection;
use support::Process;

use crate::board::{Board, PASSWORD, command};
use crate::http::{ids, send, sign_in};

const EXPORT: &str = "\u{feff}id,title,author,urgent,closed,attachment
1,The printer is offline,ada,true,true,
2,\"Grüße, \"\"quoted\"\" <b>日本語</b>\",Zoë & co,false,false,Übersicht 1.pdf
3,'=1+1,ada,true,true,log.txt
4,The printer is offline,Zoë & co,false,false,
";

#[test]
fn a_data_folder_of_version_1_opens_whole() {
    let data = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1")).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), data.path().join(entry.file_name())).unwrap();
    }
    let mut board = Board::start_in(data);
    // The second start finds it migrated.
    board.stop();
    board.start_again(PASSWORD);

    let member = sign_in(&board, "ada");
    let get = |target: &str| send(&board, &format!("GET {target}"), &member, "");
    assert_eq!(get("/tickets.csv").text(), EXPORT);
    assert_eq!(get("/tickets/2/attachment").body, b"%PDF-1.4\n\0\xff not really\n");
    assert_eq!(get("/tickets/3/attachment").body, b"line one\r\nline two\n");

    send(&board, "POST /tickets", &member, "title=new&idempotency_key=a");
    send(&board, "POST /tickets/1/reopen", &member, "");
    let page = get("/?open=true");
    assert_eq!(ids(&page), [5, 4, 2, 1]);
    assert!(page.text().contains(r#"data-id="1" data-version="8""#), "{}", page.text());
}

#[test]
fn a_data_folder_from_a_newer_release_is_refused() {
    let data = tempfile::tempdir().unwrap();
    let database = Connection::open(data.path().join("board.db")).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    let mut board = Process::spawn(command(&data, PASSWORD).env("LAMEDUCK_ADDR", "127.0.0.1:0"));
    assert!(!board.wait().success());
    board.await_log("it has version 99, which needs a newer release");
}
