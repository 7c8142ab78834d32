use std::{fs, thread};

use serde_json::json;
use support::eventually;

use crate::board::{Board, PASSWORD};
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

#[test]
#[ignore = "needs chromium and chromedriver"]
fn no_action_in_a_browser_fails_while_the_server_is_reloaded() {
    let (board, folder) = (Board::start(), tempfile::tempdir().unwrap());
    let browser = Browser::start(folder.path());
    let url = format!("http://{}/", board.first.addr);
    let attachment = tempfile::tempdir().unwrap();
    let attachment = attachment.path().join("Übersicht 1.html");
    let content = "<script>alert(1)</script>\n".repeat(40_000);
    fs::write(&attachment, &content).unwrap();

    browser.open(&url);
    browser.type_into("[name=name]", NAME);
    browser.type_into("[name=password]", PASSWORD);
    browser.submit("#sign-in");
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
        while_reloading(&|| browser.submit("#new"));
        titles.insert(0, title);
        assert_eq!(browser.evaluate(TITLES), json!(titles));
    }
    while_reloading(&|| browser.submit("[data-id='1']"));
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
