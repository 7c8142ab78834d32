//! As much of W3C WebDriver as the tests need, for headless Chromium.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, kill_process_group};
use serde_json::{Value, json};
use support::{Client, Port, Process, Signal, eventually};

pub struct Browser {
    driver: Process,
    addr: SocketAddr,
    session: String,
}

impl Browser {
    /// The profile and the downloads go into `folder`.
    pub fn start(folder: &Path) -> Self {
        let port = Port::reserve();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.addr.port())).env("TMPDIR", folder);
        let driver = Process::spawn(command.stdout(Stdio::null()).process_group(0));
        eventually("chromedriver listens", || Client::try_connect(port.addr).is_ok());
        let mut browser = Self { driver, addr: port.addr, session: String::new() };

        let options = json!({
            "args": [
                "--headless",
                // The sandbox does not start as root, which CI is.
                "--no-sandbox",
                "--disable-dev-shm-usage",
                "--no-proxy-server",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                "--window-size=900,800",
            ],
            "prefs": { "download.default_directory": folder },
        });
        let capabilities = json!({
            "goog:chromeOptions": options,
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "timeouts": { "implicit": 20_000 },
        });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": capabilities } }));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: &str) -> Value {
        let request = format!(
            "{method} /session{}{path} HTTP/1.1\r\nHost: {}\r\nContent-Length: {}\r\n\r\n{body}",
            self.session,
            self.addr,
            body.len()
        );
        let mut client = Client::connect(self.addr);
        // Chromium can take long to start on a busy machine.
        client.stream().set_read_timeout(Some(support::PATIENCE * 4)).unwrap();
        let reply = client.send(request).unwrap().reply().unwrap();
        assert_eq!(reply.status, 200, "{method} {path}: {}", reply.text());
        serde_json::from_slice::<Value>(&reply.body).unwrap()["value"].take()
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, &body.to_string())
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// Opens a window and switches to it. Returns the handle of the one before.
    pub fn open_window(&self) -> Value {
        let before = self.call("GET", "/window", "");
        self.switch_to(&self.post("/window/new", json!({ "type": "window" }))["handle"]);
        before
    }

    pub fn switch_to(&self, handle: &Value) {
        self.post("/window", json!({ "handle": handle }));
    }

    /// Waits for an element, and returns the path of its commands.
    #[track_caller]
    pub fn find(&self, selector: &str) -> String {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }));
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&(self.find(selector) + "/click"), json!({}));
    }

    /// Clicks a form's button, and waits for the page that follows.
    #[track_caller]
    pub fn submit(&self, form: &str) {
        self.evaluate("document.documentElement.dataset.old = true");
        self.click(&format!("{form} button"));
        self.find("html:not([data-old])");
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.post(&(self.find(selector) + "/value"), json!({ "text": text }));
    }

    /// Waits until the element's text has `text` in it.
    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let shown = format!("document.querySelector({selector:?})?.innerText.includes({text:?})");
        eventually(&format!("{selector} says {text:?}"), || self.evaluate(&shown) == true);
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The errors in the console: failed requests, blocked content and exceptions.
    pub fn errors(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" }))
    }
}

impl Drop for Browser {
    /// Chromium's processes are in the driver's group.
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_raw(self.driver.id() as i32).unwrap(), Signal::KILL);
    }
}
