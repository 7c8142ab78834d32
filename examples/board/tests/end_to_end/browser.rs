use std::{fs, thread};

use serde_json::json;
use support::eventually;
use tempfile::TempDir;

use crate::board::{Board, PASSWORD};
use crate::http::{ids, send, sign_in};
use crate::webdriver::Browser;

const NAME: &str = "<i>Zoë</i> & co";
const TITLES: &str = "[...document.querySelectorAll('.title')].map((it) => it.textContent)";
/// Records how each further WebSocket of the page is closed.
const RECORD_CLOSES: &str = "void (window.closes = [], window.WebSocket = class extends WebSocket {
    constructor(url) {
        super(url);
        this.addEventListener('close', (event) => closes.push([event.code, event.wasClean]));
    }
})";
const TICKETS: usize = 6;
const DRAFT: &str = "document.querySelector('[name=title]').value";

/// A browser that shows the board, after the folder of its profile, which must outlive it.
fn signed_in(board: &Board) -> (TempDir, Browser) {
    let folder = tempfile::tempdir().unwrap();
    let browser = Browser::start(folder.path());
    browser.open(&url(board));
    sign_in_as(&browser, NAME);
    (folder, browser)
}

fn sign_in_as(browser: &Browser, name: &str) {
    browser.type_into("[name=name]", name);
    browser.type_into("[name=password]", PASSWORD);
    browser.submit("#sign-in");
}

fn url(board: &Board) -> String {
    format!("http://{}/", board.first.addr)
}

fn add(browser: &Browser, id: usize) {
    browser.click("#new button");
    browser.await_text("#message", &format!("Added #{id}."));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn no_action_in_a_browser_fails_while_the_server_is_reloaded() {
    let board = Board::start();
    let ((folder, browser), url) = (signed_in(&board), url(&board));
    let attachment = tempfile::tempdir().unwrap();
    let attachment = attachment.path().join("Übersicht 1.html");
    let content = "<script>alert(1)</script>\n".repeat(40_000);
    fs::write(&attachment, &content).unwrap();

    assert_eq!(browser.evaluate("document.getElementById('user').textContent"), NAME);
    assert_eq!(browser.evaluate("document.cookie"), "");
    // This window is never loaded again, so it can learn of tickets only through live updates.
    browser.evaluate(RECORD_CLOSES);
    let watcher = browser.open_window();
    browser.open(&url);

    // The server is reloaded again and again for as long as each action takes.
    let mut reloads = 0;
    let mut while_reloading = |action: &(dyn Fn() + Sync)| {
        thread::scope(|scope| {
            let action = scope.spawn(action);
            loop {
                board.reload();
                reloads += 1;
                if action.is_finished() {
                    break;
                }
            }
        });
    };
    let mut titles = Vec::new();
    for id in 1..=TICKETS {
        let title = format!("=<img src=x onerror=alert({id})> \"é\"");
        browser.type_into("[name=title]", &title);
        browser.type_into("[name=attachment]", attachment.to_str().unwrap());
        if id % 2 == 0 {
            browser.click("[name=urgent]");
        }
        while_reloading(&|| add(&browser, id));
        titles.insert(0, title);
        assert_eq!(browser.evaluate(TITLES), json!(titles));
    }
    while_reloading(&|| {
        browser.click("[data-id='1'] button");
        browser.find("[data-id='1'].closed");
    });
    let download = |link: &str, name: &str| {
        browser.click(link);
        let path = folder.path().join(name);
        eventually("the download ends", || fs::metadata(&path).is_ok_and(|it| it.len() > 0));
        fs::read_to_string(path).unwrap()
    };
    while_reloading(&|| assert!(download("[data-id='2'] a", "Übersicht 1.html") == content));
    while_reloading(&|| {
        let csv = download("header a", "tickets.csv");
        assert_eq!(csv.lines().filter(|line| line.contains(",\"'=<img")).count(), TICKETS, "{csv}");
    });

    browser.switch_to(&watcher);
    browser.find("[data-id='1'].closed");
    assert_eq!(browser.evaluate(TITLES), json!(titles));
    assert_eq!(browser.evaluate("document.querySelectorAll('.urgent').length"), TICKETS / 2);
    assert_eq!(browser.evaluate("document.querySelectorAll('img, i').length"), 0);
    let closes = browser.evaluate("closes");
    let closes = closes.as_array().unwrap();
    assert!(!closes.is_empty() && closes.iter().all(|it| *it == json!([1012, true])), "{closes:?}");
    browser.submit("#sign-out");
    browser.open(&url);
    browser.find("#sign-in");

    assert_eq!(browser.errors(), json!([]));
    assert!(!board.first.log().contains("ERROR"));
    println!("{reloads} reloads, {} reconnections", closes.len());
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_draft_outlives_a_stop_and_a_start() {
    let mut board = Board::start();
    let (_folder, browser) = signed_in(&board);
    board.stop();
    browser.find("#offline:not([hidden])");
    browser.type_into("[name=title]", "A draft");
    browser.click("[name=urgent]");
    browser.click("#new button");
    browser.await_text("#message", "not saved");
    assert_eq!(browser.evaluate(DRAFT), "A draft");

    board.start_again(PASSWORD);
    browser.find("#offline[hidden]");
    browser.open(&url(&board));
    add(&browser, 1);
    browser.await_text("[data-id='1']", "A draft urgent");
    browser.open(&url(&board));
    assert_eq!(browser.evaluate(DRAFT), "");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_double_submit_makes_one_ticket() {
    let board = Board::start();
    let (_folder, browser) = signed_in(&board);
    browser.type_into("[name=title]", "Clicked twice");
    browser.evaluate("[1, 2].forEach(() => document.querySelector('#new button').click())");
    browser.await_text("#message", "Added #1.");

    // The next request reaches the server, and its answer is lost.
    browser.evaluate(
        "void ((real) => window.fetch = async (...request) => {
            window.fetch = real;
            await real(...request);
            throw new TypeError('Failed to fetch');
        })(window.fetch)",
    );
    browser.type_into("[name=title]", "Sent twice");
    browser.click("#new button");
    browser.await_text("#message", "did not answer");
    browser.find("[data-id='2']");
    add(&browser, 2);

    // To write the same again is no repeat.
    browser.type_into("[name=title]", "Sent twice");
    add(&browser, 3);
    assert_eq!(ids(&send(&board, "GET /", &sign_in(&board, "ada"), "")), [3, 2, 1]);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_sign_out_reaches_the_other_tabs_and_costs_them_no_draft() {
    let board = Board::start();
    let (_folder, browser) = signed_in(&board);
    let idle = browser.open_window();
    browser.open(&url(&board));
    browser.type_into("[name=title]", "A draft");
    let writing = browser.open_window();
    browser.open(&url(&board));
    browser.submit("#sign-out");
    send(&board, "POST /tickets", &sign_in(&board, "ada"), "title=private");

    browser.switch_to(&idle);
    browser.find("#sign-in");
    browser.switch_to(&writing);
    browser.await_text("#message", "Your session has ended");
    browser.click("#new button");
    browser.await_text("#message", "The ticket was not saved. Your session has ended");
    assert_eq!(browser.evaluate(TITLES), json!([]));
    browser.click("#sign-in-again");
    sign_in_as(&browser, "zoe");
    add(&browser, 2);
    assert_eq!(browser.evaluate(TITLES), json!(["A draft", "private"]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn closing_and_live_updates_keep_the_draft_the_scroll_position_and_the_focus() {
    let board = Board::start();
    let ada = sign_in(&board, "ada");
    for _ in 0..20 {
        send(&board, "POST /tickets", &ada, "title=old");
    }
    let (_folder, browser) = signed_in(&board);
    browser.type_into("[name=title]", "A draft");
    browser.evaluate("scrollTo(0, document.body.scrollHeight)");
    let scrolled = browser.evaluate("scrollY");
    assert_ne!(scrolled, 0);
    browser.click("[data-id='2'] button");
    browser.await_text("[data-id='2'] button", "Reopen");
    assert_eq!(
        (browser.evaluate(DRAFT), browser.evaluate("scrollY")),
        ("A draft".into(), scrolled)
    );

    send(&board, "POST /tickets/2/reopen", &ada, "");
    browser.await_text("[data-id='2'] button", "Close");
    browser.find("[data-id='2'] button:focus");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_form_takes_an_attachment_up_to_the_limit_and_names_the_limit_beyond_it() {
    let board = Board::start();
    let (folder, browser) = signed_in(&board);
    let attach = |name: &str, size| {
        let path = folder.path().join(name);
        fs::File::create(&path).unwrap().set_len(size).unwrap();
        browser.type_into("[name=attachment]", path.to_str().unwrap());
    };
    browser.type_into("[name=title]", "A large file");
    attach("over", (20 << 20) + 1);
    browser.click("#new button");
    browser.await_text("#message", "at most 20 MiB");
    attach("within", 20 << 20);
    add(&browser, 1);
}
