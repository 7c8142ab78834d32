//! The request line and the fields.

use crate::Mirror;
use support::{Client, Testbed};

fn with_target(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")
}

/// A request for the values of the field `x`.
fn with_fields(fields: &str) -> String {
    format!("GET /field/x HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n")
}

/// §2.2
#[test]
fn blank_lines_before_a_request_are_ignored() {
    let server = Mirror::start();
    for blank in ["\r\n", "\n", "\r\n\r\n\r\n"] {
        server.serves(format!("{blank}{}", with_target("/")), "GET /");
    }
    server.serves("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi\r\n", "hi");
}

/// §2.2
#[test]
fn only_crlf_ends_a_line() {
    let server = Mirror::start();
    for request in [
        "\rGET / HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET / HTTP/1.1\rHost: a\r\n\r\n",
        "GET / HTTP/1.1\nHost: a\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a\r\n\n",
        "GET / HTTP/1.1\r\nHost: a\r\n\r\r\n",
        &with_fields("X: a\nContent-Length: 5"),
        &with_fields("X: a\rContent-Length: 5"),
    ] {
        server.refuses(request, 400);
    }
}

/// §3
#[test]
fn a_malformed_request_line_is_refused() {
    let server = Mirror::start();
    for line in [
        "GET /",
        "GET  / HTTP/1.1",
        "GET /  HTTP/1.1",
        "GET\t/ HTTP/1.1",
        " GET / HTTP/1.1",
        "GET / HTTP/1.1 ",
        "GET /a b HTTP/1.1",
        "GET /\0 HTTP/1.1",
        "G(T / HTTP/1.1",
        "GET / http/1.1",
        "GET / HTTP/1.10",
        "GET / HTTP/1",
    ] {
        server.refuses(format!("{line}\r\nHost: a\r\n\r\n"), 400);
    }
}

/// RFC 9110 §15.6.6
#[test]
fn another_version_gets_505() {
    let server = Mirror::start();
    for version in ["0.9", "1.2", "2.0", "3"] {
        server.refuses(format!("GET / HTTP/{version}\r\nHost: a\r\n\r\n"), 505);
    }
}

/// §3.1
#[test]
fn any_token_is_a_method_and_its_case_counts() {
    let server = Mirror::start();
    server.serves("M-SEARCH / HTTP/1.1\r\nHost: a\r\n\r\n", "M-SEARCH /");
    assert_eq!(server.send("post /echo HTTP/1.1\r\nHost: a\r\n\r\n").reply().unwrap().status, 405);
}

/// §3.2, and RFC 9110 §4.2.1 and §4.2.4
#[test]
fn a_target_is_a_path_or_an_http_url() {
    let server = Mirror::start();
    for target in
        ["a", "a:80", "*", "?a", "/a#b", "ftp://a/", "http:///a", "http://:80/", "http://u@a/"]
    {
        server.refuses(with_target(target), 400);
    }
    server.serves("OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n", "OPTIONS *");
}

/// §3.2.2
#[test]
fn the_host_of_an_absolute_target_overrides_the_field() {
    let server = Mirror::start();
    server.serves(with_target("http://b:81/field/host"), "b:81");
    server.serves(with_target("HTTPS://[::1]/field/host?q"), "[::1]");
    server.serves(with_target("http://b"), "GET http://b/");
    server.refuses("GET http://b/ HTTP/1.1\r\n\r\n", 400);
}

/// RFC 9110 §9.3.6
#[test]
fn connect_opens_no_tunnel() {
    Mirror::start().refuses("CONNECT a:443 HTTP/1.1\r\nHost: a:443\r\n\r\n", 501);
}

#[test]
fn what_browsers_leave_unescaped_in_a_target_is_served() {
    let server = Mirror::start();
    for target in ["/?a=b|c", "/?a={b}", "/?a=100%", "/?%zz", "/?a[]=^\\", "/{a}|%", "//a", "/?"] {
        server.serves(with_target(target), &format!("GET {target}"));
    }
    server.serves(with_target("/é?\"<é>`"), "GET /%C3%A9?%22%3C%C3%A9%3E%60");
}

/// §3.2
#[test]
fn there_is_exactly_one_valid_host() {
    let server = Mirror::start();
    let request = |fields| format!("GET / HTTP/1.1\r\n{fields}\r\n");
    server.refuses(request(String::new()), 400);
    server.refuses("GET / HTTP/1.0\r\nHost: a\r\nHost: b\r\n\r\n", 400);
    for host in ["a\r\nhost: a", "a b", "a, b", "a/b", "u@a", "a:b", "a:1:2", "[::1", "é"] {
        server.refuses(request(format!("Host: {host}\r\n")), 400);
    }
    for host in ["", "a_b.example.", "A:80", "10.0.0.1:80", "[::1]:80", "[fe80::1%25eth0]"] {
        server.serves(request(format!("Host: {host}\r\n")), "GET /");
    }
    assert_eq!(server.send("GET / HTTP/1.0\r\n\r\n").reply().unwrap().status, 200);
}

/// §2.2, §5.1 and §5.2, and RFC 9110 §5.5
#[test]
fn a_folded_or_malformed_field_is_refused() {
    let server = Mirror::start();
    server.refuses("GET / HTTP/1.1\r\n X: a\r\nHost: a\r\n\r\n", 400);
    for field in [
        "X : a",
        "X\t: a",
        "X: a\r\n b",
        "X: a\r\n\tb",
        "X:\r\n a",
        "X: a\r\n ",
        "X",
        ": a",
        "X Y: a",
        "X\0: a",
        "É: a",
        "X: a\0b",
        "X: a\x0bb",
        "X: a\x7f",
    ] {
        server.refuses(with_fields(field), 400);
    }
}

/// §2.2 and §5.1, and RFC 9110 §5.1, §5.3 and §5.5
#[test]
fn field_values_arrive_trimmed_in_order_and_otherwise_untouched() {
    let server = Mirror::start();
    server.serves(with_fields("x:a\r\nY: no\r\nX: \t b\tc \t\r\nX:"), "a|b\tc|");
    server.serves(with_fields("X: Zoë 日本"), "Zoë 日本");
    server.serves(b"GET /field/x HTTP/1.1\r\nhOsT: a\r\nX: Zo\xeb\r\n\r\n", "Zo\u{fffd}");
    let cookie = "a=b; ".repeat(6000) + "c=d";
    server.serves(with_fields(&format!("X: {cookie}")), &cookie);
}

/// §3, and RFC 9110 §5.4
#[test]
fn a_head_may_have_64_kib_and_100_fields() {
    let server = Mirror::start();
    let of_size =
        |size| with_fields(&format!("Y: {}", "y".repeat(size - with_fields("Y: ").len())));
    server.serves(of_size(64 << 10), "");
    server.refuses(of_size((64 << 10) + 1), 431);
    server.serves(with_fields(&["Y: y"; 99].join("\r\n")), "");
    server.refuses(with_fields(&["Y: y"; 100].join("\r\n")), 431);

    let long = format!("/{}", "a".repeat(8000));
    server.serves(with_target(&long), &format!("GET {long}"));
    server.refuses(with_target(&long.repeat(9)), 414);
    server.refuses(with_target(&format!("/{}", "\"".repeat(30_000))), 414);
}

/// RFC 9110 §7.8
#[test]
fn an_offer_to_upgrade_is_ignored() {
    let offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk";
    Mirror::start().serves(with_fields(offer), "");
}

#[test]
fn tls_and_http_2_are_refused_at_once_and_named_in_the_log() {
    // Were the refusal to wait for a whole head, the client would give up first.
    let server = Testbed::start(&[("HEADER_TIMEOUT", "1h")]);
    let openings = [
        (&b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"[..], 400, "this is TLS"),
        #[cfg(not(feature = "http2"))]
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "this is HTTP/2"),
    ];
    for (opening, status, name) in openings {
        let mut client = Client::connect(server.addr);
        assert_eq!(client.send(opening).unwrap().reply().unwrap().status, status);
        client.assert_closed();
        server.await_log(name);
    }
}
