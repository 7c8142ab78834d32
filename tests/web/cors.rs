use lameduck::http::{StatusCode, header::LOCATION};
use lameduck::testing::Client;
use lameduck::web::Cors;
use lameduck::{Error, Response, Router};

use crate::{header, send};

const ALLOW_ORIGIN: &str = "access-control-allow-origin";
const FRIEND: &str = "Origin: https://app.example";

fn client(cors: Cors) -> Client {
    let routes = Router::new().put("/", |_| Ok(Response::text("done"))).cors(cors).wrap(
        |req, next| match req.header("authorization") {
            Some(_) => Ok(next.run(req)),
            None => Err(Error::new(StatusCode::UNAUTHORIZED, "sign in")),
        },
    );
    Client::new(routes.body_limit(4)).unwrap()
}

#[test]
fn a_preflight_is_answered_before_credentials_are_asked_for() {
    let client = client(Cors::with_credentials([" HTTPS://App.example:443/"]).unwrap());
    let asking = ["Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: a,b"];
    let reply = send(&client, "OPTIONS /", &[FRIEND, asking[0], asking[1]], "");
    assert_eq!(reply.status(), 204);
    let allowed = ["origin", "methods", "headers", "credentials"]
        .map(|name| header(&reply, &format!("access-control-allow-{name}")).unwrap());
    assert_eq!(allowed, ["https://app.example", "PUT", "a,b", "true"]);

    let stranger = send(&client, "OPTIONS /", &["Origin: https://evil.example", asking[0]], "");
    assert_eq!((stranger.status().as_u16(), header(&stranger, ALLOW_ORIGIN)), (403, None));
}

#[test]
fn only_a_listed_origin_may_read_answers_errors_and_refusals() {
    let client = client(Cors::new(["https://app.example"]).unwrap().expose(LOCATION));
    for (other, body, status) in
        [("Authorization: a", "", 200), ("A: b", "", 401), ("A: b", "too long", 413)]
    {
        let reply = send(&client, "PUT /", &[FRIEND, other], body);
        assert_eq!(reply.status(), status);
        assert_eq!(header(&reply, ALLOW_ORIGIN), Some("https://app.example"));
        assert_eq!(header(&reply, "access-control-expose-headers"), Some("location"));
        assert_eq!(header(&reply, "access-control-allow-credentials"), None);
        for stranger in ["null", "http://app.example", "https://app.example.evil.example"] {
            let reply = send(&client, "PUT /", &[&format!("Origin: {stranger}"), other], body);
            assert_eq!(
                (header(&reply, ALLOW_ORIGIN), header(&reply, "vary")),
                (None, Some("origin"))
            );
        }
    }
}

#[test]
fn a_star_allows_all_origins_but_never_with_credentials() {
    let reply = send(&client(Cors::new(["*"]).unwrap()), "PUT /", &[FRIEND], "");
    assert_eq!(header(&reply, ALLOW_ORIGIN), Some("*"));
    assert!(Cors::with_credentials(["*"]).is_err());
}

#[test]
fn what_is_no_origin_is_refused_by_name() {
    for origin in [
        "app.example",
        "localhost:3000",
        "https://*.example",
        "https://a/b",
        "https://a:",
        "https://a:99999",
        "https://bücher.example",
        "null",
        "",
    ] {
        let message = Cors::new([origin]).unwrap_err().to_string();
        assert!(message.contains(&format!("{origin:?}")), "{message}");
    }
}

#[test]
fn an_origin_is_allowed_in_any_spelling_and_is_echoed_as_it_was_sent() {
    for (listed, sent) in [
        ("https://app.example", "https://app.example:443"),
        ("http://[0:0:0:0:0:0:0:1]:3000/", "http://[::1]:3000"),
        ("safari-web-extension://3F2A-B7", "safari-web-extension://3F2A-B7"),
        ("capacitor://localhost", "capacitor://localhost"),
        ("app://.", "app://."),
    ] {
        let client = client(Cors::new([listed]).unwrap());
        let reply = send(&client, "PUT /", &[&format!("Origin: {sent}")], "");
        assert_eq!(header(&reply, ALLOW_ORIGIN), Some(sent));
    }
}
