//! From a request to an open socket.

use lameduck::http::StatusCode;
use lameduck::websocket::Upgrade;
use lameduck::{Error, Router};
use support::{App, Client, Reply, config, get};

use crate::setup::{Echo, HANDSHAKE, Socket, text_frame};

fn ask(app: &App, request: &str) -> Reply {
    Client::connect(app.addr).send(request).unwrap().reply().unwrap()
}

fn with_header(line: &str) -> String {
    HANDSHAKE.replace("\r\n\r\n", &format!("\r\n{line}\r\n\r\n"))
}

#[test]
fn the_101_has_the_accept_key_and_the_headers_of_middleware_and_no_framing() {
    let echo = Echo::start_with(config(), |routes| {
        routes.wrap(|req, next| {
            let response = next.run(req).map_body(|_, _| Err("a 101 has no body".into()))?;
            response.with_header("sec-websocket-protocol", "chat")
        })
    });
    let mut headers = ask(&echo.app, HANDSHAKE).headers;
    headers.retain(|(name, _)| name != "date");
    headers.sort();
    let expected = [
        ("connection", "Upgrade"),
        ("sec-websocket-accept", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="),
        ("sec-websocket-protocol", "chat"),
        ("upgrade", "websocket"),
    ];
    assert_eq!(headers, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
}

#[test]
fn handshakes_work_as_browsers_and_proxies_write_them() {
    let echo = Echo::start(config());
    for request in [
        HANDSHAKE.replace("Connection: Upgrade", "Connection: keep-alive, Upgrade"),
        HANDSHAKE.replace("Connection: Upgrade", "Connection: keep-alive\r\nconnection: upgrade"),
        HANDSHAKE.replace("websocket", "WebSocket"),
        with_header("Content-Length: 0"),
        with_header("Sec-WebSocket-Extensions: permessage-deflate"),
    ] {
        let reply = ask(&echo.app, &request);
        assert_eq!(
            (reply.status, reply.header("sec-websocket-extensions")),
            (101, None),
            "{request}"
        );
    }
}

#[test]
fn a_request_that_is_no_handshake_is_told_what_it_lacks() {
    let echo = Echo::start(config());
    for (request, status, cause) in [
        (HANDSHAKE.replace("Connection: Upgrade\r\n", ""), 426, "a proxy must pass on"),
        (HANDSHAKE.replace("websocket", "h2c"), 426, "`Upgrade: websocket`"),
        (HANDSHAKE.replace(": 13", ": 8"), 426, "Version: 13"),
        (HANDSHAKE.replace("-Key", "-Other"), 400, "Sec-WebSocket-Key"),
        (HANDSHAKE.replace("dGhl", "?"), 400, "Sec-WebSocket-Key"),
        (HANDSHAKE.replace("1.1", "1.0"), 400, "needs HTTP/1.1"),
        (with_header("Content-Length: 2") + "ab", 400, "can't have a body"),
    ] {
        let reply = ask(&echo.app, &request);
        assert!(
            reply.status == status && reply.text().contains(cause),
            "{request}{}",
            reply.text()
        );
    }
    assert_eq!(get(echo.app.addr, "/ws").header("sec-websocket-version"), Some("13"));
    assert_eq!(echo.further_events(), [""; 0]);
}

#[test]
fn a_page_of_another_origin_is_refused_unless_the_app_allows_it() {
    let routes = Router::new().get("/ws", |req| {
        let upgrade = Upgrade::new(req).allow_origin(req.header("allow").unwrap_or("http://a"));
        Ok(upgrade.accept(|_, _| Ok(()))?.1)
    });
    let app = App::start(config(), routes);
    for (headers, status) in [
        ("Origin: http://test", 101),
        ("Origin: https://TEST", 101),
        ("Origin: http://test:81", 403),
        ("Origin: http://test.example.com", 403),
        ("Origin: null", 403),
        ("Origin: http://é", 403),
        ("Origin: https://public\r\nX-Forwarded-Host: public:443, inner", 101),
        ("Origin: https://app.example.com\r\nAllow: https://App.example.com:443/", 101),
        ("Origin: http://app.example.com\r\nAllow: https://app.example.com", 403),
        ("Origin: wss://app.example.com:443\r\nAllow: https://app.example.com", 101),
        ("Origin: file://\r\nAllow: file://", 101),
        ("Origin: file://", 403),
        ("Origin: https://any\r\nAllow: *", 101),
        ("Origin: https://app.example.com\r\nAllow: app.example.com", 500),
        ("Origin: https://app.example.com\r\nAllow: https://*.example.com", 500),
        ("Origin: https://app.example.com\r\nAllow: https://app.example.com/chat", 500),
        ("Origin: https://app.example.com\r\nAllow: wss://app.example.com", 500),
        ("Origin: https://a\r\nAllow: https://a, https://b", 500),
        ("Origin: capacitor://localhost\r\nAllow: capacitor://localhost", 101),
    ] {
        assert_eq!(ask(&app, &with_header(headers)).status, status, "{headers}");
    }
}

#[test]
fn a_client_may_spell_the_servers_own_origin_as_its_library_does() {
    let echo = Echo::start(config());
    for (host, origin, status) in [
        ("a.example:443", "https://a.example:443", 101),
        ("a.example:443", "wss://a.example", 101),
        ("a.example", "http://a.example:443", 101),
        ("a.example:8080", "ws://A.example:8080/ws", 101),
        ("a.example:8080", "a.example:8080", 101),
        ("[::1]:8080", "http://[::1]:8080", 101),
        ("[::1]", "http://[::1]", 101),
        ("a.example", "", 101),
        ("a.example:443", "http://a.example", 403),
        ("a.example:8080", "http://a.example:3000", 403),
        ("a.example", "https://b.example/a.example", 403),
        ("a.example", "https://a.example@b.example", 403),
        ("null", "null", 403),
    ] {
        let request = with_header(&format!("Origin: {origin}")).replace("test", host);
        assert_eq!(ask(&echo.app, &request).status, status, "{origin} at {host}");
    }
}

#[test]
fn a_socket_that_middleware_refuses_never_opens_and_its_callback_is_told() {
    let echo = Echo::start_with(config(), |routes| {
        routes.wrap(|req, next| match (next.run(req), req.header("refuse")) {
            (_, Some("error")) => Err(Error::new(StatusCode::FORBIDDEN, "no")),
            (response, Some(_)) => Ok(response.with_status(StatusCode::FORBIDDEN)),
            (response, None) => Ok(response),
        })
    });
    for way in ["Refuse: error", "Refuse: status"] {
        let mut client = Client::connect(echo.app.addr);
        assert_eq!(client.send(with_header(way)).unwrap().reply().unwrap().status, 403);
        echo.assert_events(&["Closed(1006)"]);
        assert!(echo.sender().send("late").is_err());
        assert_eq!(client.get("/").unwrap().text(), "hello");
    }
}

#[test]
fn nothing_that_is_pipelined_around_the_handshake_is_lost() {
    let echo = Echo::start(config());
    let mut client = Client::connect(echo.app.addr);
    let before = format!("GET / HTTP/1.1\r\nHost: test\r\n\r\n{HANDSHAKE}");
    client.send([before.as_bytes(), &text_frame("early")].concat()).unwrap();
    assert_eq!(client.reply().unwrap().text(), "hello");
    assert_eq!(Socket::after_handshake(client).text(), "early");
}

#[test]
fn what_the_handler_sends_follows_the_101() {
    let routes = Router::new().get("/ws", |req| {
        let (sender, response) = Upgrade::new(req).accept(|_, _| Ok(()))?;
        sender.send("welcome")?;
        sender.close(4001, "sign in first");
        Ok(response)
    });
    let app = App::start(config(), routes);
    let mut socket = Socket::connect(app.addr);
    assert_eq!(socket.text(), "welcome");
    assert_eq!(socket.closed(), (4001, "sign in first".into()));
}
