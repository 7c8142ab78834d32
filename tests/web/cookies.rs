use std::time::{Duration, UNIX_EPOCH};

use lameduck::testing::Client;
use lameduck::web::{Cookie, CookieKey, SameSite};
use lameduck::{Response, Result, Router};

use crate::{header, send, text};

fn key(letter: &str) -> CookieKey {
    CookieKey::new(letter.repeat(32)).unwrap()
}

fn line(cookie: Cookie) -> Result<String> {
    Ok(Response::text("").with_cookie(cookie)?.headers()["set-cookie"].to_str()?.to_owned())
}

fn client() -> Client {
    let routes = Router::new()
        .post("/set", |req| {
            Response::redirect("/")
                .with_cookie(Cookie::new("plain", req.text()?))?
                .with_cookie(Cookie::new("user", req.text()?).signed(&key("a")))
        })
        .post("/remove", |_| Response::redirect("/").with_cookie(Cookie::removal("user")))
        .get("/", |req| {
            let cookies = (req.cookie("plain"), req.signed_cookie("user", &key("a")));
            Ok(Response::text(format!("{cookies:?}")))
        });
    Client::new(routes).unwrap().keep_cookies()
}

#[test]
fn the_defaults_are_safe_and_each_can_be_changed() {
    assert_eq!(line(Cookie::new("a", "b")).unwrap(), "a=b; HttpOnly; SameSite=Lax; Secure; Path=/");
    let open = (Cookie::new("a", "b").http_only(false).secure(false).same_site(SameSite::Strict))
        .path("/x")
        .domain("example.com")
        .max_age(Duration::from_secs(5));
    assert_eq!(line(open).unwrap(), "a=b; SameSite=Strict; Path=/x; Domain=example.com; Max-Age=5");
}

#[test]
fn any_text_comes_back_as_it_was_set_until_it_is_removed() {
    let client = client();
    for value in ["", "a; Domain=evil.example", "\r\nLocation: x", " \"é\" 100% a=b:c+d,%41 "] {
        let set = client.post("/set", value);
        assert!(header(&set, "set-cookie").unwrap().split(';').count() == 5, "{set:?}");
        assert_eq!(text(&client.get("/")), format!("{:?}", (Some(value), Some(value))));
    }
    client.post("/remove", "");
    assert!(text(&client.get("/")).ends_with(", None)"));
}

#[test]
fn a_signed_cookie_that_is_changed_renamed_or_expired_is_refused() {
    let client = client();
    let pair = |cookie| line(cookie).unwrap().split(';').next().unwrap().to_owned();
    let read =
        |pairs: &str| text(&send(&client, "GET /", &[&format!("Cookie: {pairs}")], "")).to_owned();
    let signed = |name, letter| Cookie::new(name, "ada").signed(&key(letter));
    let good = pair(signed("user", "a").max_age(Duration::MAX));
    assert_eq!(read(&format!("junk; =; user=x; é=%FF;{good}")), r#"(None, Some("ada"))"#);
    for bad in [
        "user=ada".into(),
        good.replace("%3Aada", "%3Abob"),
        good.replacen("user", "%75ser", 1),
        pair(signed("user", "b")),
        pair(signed("nick", "a")).replacen("nick", "user", 1),
        pair(signed("user", "a").max_age(Duration::ZERO)),
    ] {
        assert_eq!(read(&bad), "(None, None)", "{bad}");
    }
}

#[test]
fn what_a_browser_would_drop_or_misread_is_an_error() {
    for (cookie, naming) in [
        (Cookie::new("a b", ""), "name"),
        (Cookie::new("", ""), "name"),
        (Cookie::new("a", "").path("/; Secure"), "path"),
        (Cookie::new("a", "").path("shop"), "path"),
        (Cookie::new("a", "").domain("https://example.com"), "domain"),
        (Cookie::new("a", "").domain("example.com:8080"), "domain"),
        (Cookie::new("a", "").same_site(SameSite::None).secure(false), "must be Secure"),
        (Cookie::new("__Secure-a", "").secure(false), "must be Secure"),
        (Cookie::new("__Host-a", "").domain("example.com"), "no domain"),
        (Cookie::new("__Host-a", "").path("/shop"), "the path /"),
        (Cookie::new("a", "é".repeat(700)), "4 KiB"),
    ] {
        assert!(line(cookie).unwrap_err().to_string().contains(naming));
    }
    assert!(line(Cookie::new("__Host-a", "").same_site(SameSite::None)).is_ok());
    assert!(CookieKey::new("secret").unwrap_err().to_string().contains("32 bytes"));
}

/// A browser ignores a `Secure` line that comes over plain HTTP, even one that removes a cookie.
#[test]
fn a_removal_is_secure_only_where_browsers_demand_it() {
    for (cookie, is_secure) in [
        (Cookie::removal("user"), false),
        (Cookie::new("user", "").max_age(Duration::ZERO), false),
        (Cookie::removal("user").secure(true), true),
        (Cookie::removal("user").same_site(SameSite::None), true),
        (Cookie::removal("__Host-user"), true),
        (Cookie::removal("__secure-user"), true),
        (Cookie::removal("user").max_age(Duration::from_secs(1)), true),
    ] {
        let line = line(cookie).unwrap();
        assert_eq!(line.contains("; Secure"), is_secure, "{line}");
    }
}

#[test]
fn a_signed_cookie_expires_after_a_week_unless_it_has_a_max_age() {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let signed = Cookie::new("user", "ada").signed(&key("a"));
    let year = Duration::from_secs(365 * 86_400);
    for (cookie, days, is_kept) in [(signed.clone(), 7, false), (signed.max_age(year), 365, true)] {
        let (before, line, after) = (now(), line(cookie).unwrap(), now());
        let expiry: u64 = line.split("%3A").nth(1).unwrap().parse().expect("it has an expiry");
        assert!((before..=after).contains(&(expiry - days * 86_400)), "{line}");
        assert_eq!(line.contains("Max-Age"), is_kept, "{line}");
    }
}

#[test]
fn a_signed_cookie_is_accepted_only_with_an_expiry_that_lies_ahead() {
    for (signed, expected) in
        [("user:99999999999:ada", Some("ada")), ("user:1:ada", None), ("user::ada", None)]
    {
        let mut jar = cookie::CookieJar::new();
        jar.signed_mut(&cookie::Key::derive_from(&[b'a'; 32])).add(("user", signed));
        let sent = format!("Cookie: {}", jar.get("user").unwrap().encoded());
        assert_eq!(text(&send(&client(), "GET /", &[&sent], "")), format!("(None, {expected:?})"));
    }
}
