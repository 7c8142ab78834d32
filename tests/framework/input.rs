use lameduck::{Response, Router};

use crate::{assert_refused, send, serve};
use support::{App, get};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

fn app() -> App {
    let routes = Router::new()
        .get("/number/{id}", |req| Ok(Response::text(req.param::<u8>("id")?.to_string())))
        .get("/text/{*rest}", |req| Ok(Response::text(req.param::<String>("rest")?)))
        .get("/typo/{id}", |req| Ok(Response::text(req.param::<String>("di")?)))
        .get("/search", |req| {
            let (q, page): (String, Option<u32>) = (req.query("q")?, req.optional_query("page")?);
            Ok(Response::text(format!("{q} {page:?}")))
        })
        .post("/form", |req| {
            let (name, age): (String, Option<u8>) = (req.form("name")?, req.optional_form("age")?);
            Ok(Response::text(format!("{name} {age:?}")))
        })
        .post("/text", |req| Ok(Response::text(req.text()?.to_owned())));
    serve(routes)
}

#[test]
fn a_path_parameter_is_decoded_once_and_parsed() {
    let app = app();
    assert_eq!(get(app.addr, "/number/%342").text(), "42");
    assert_eq!(get(app.addr, "/text/a+b/%c3%a9%2F%252f?c").text(), "a+b/é/%2f");
    assert_eq!(get(app.addr, "/text/100%zz%a").text(), "100%zz%a");
}

#[test]
fn a_bad_path_parameter_gets_a_400_that_names_it() {
    let app = app();
    for path in ["/number/x", "/number/256", "/number/-1"] {
        assert_refused(&get(app.addr, path), 400, "`id`");
    }
    assert_refused(&get(app.addr, "/text/%FF"), 400, "`rest`");
}

#[test]
fn asking_for_a_parameter_that_the_route_lacks_is_the_servers_fault() {
    let app = app();
    assert_eq!(get(app.addr, "/typo/1").status, 500);
}

#[test]
fn query_parameters_are_decoded_and_may_be_optional() {
    let app = app();
    for (query, expected) in [
        ("q=a+b%26c&page=2", "a b&c Some(2)"),
        ("other=1&q=first&q=second", "first None"),
        ("q=&page=", " None"),
    ] {
        assert_eq!(get(app.addr, &format!("/search?{query}")).text(), expected);
    }
}

#[test]
fn a_bad_or_missing_query_parameter_gets_a_400_that_names_it() {
    let app = app();
    assert_refused(&get(app.addr, "/search"), 400, "`q` is missing");
    assert_refused(&get(app.addr, "/search?q=a&page=two"), 400, "`page` is not valid");
}

#[test]
fn a_form_is_read_however_its_content_type_is_spelled() {
    let app = app();
    for content_type in [FORM, "content-type: Application/X-WWW-Form-URLEncoded ; charset=UTF-8"] {
        let reply = send(app.addr, "POST /form", &[content_type], "name=Ada+L%2E&age=36");
        assert_eq!(reply.text(), "Ada L. Some(36)");
    }
    assert_eq!(send(app.addr, "POST /form", &[FORM], "name=Ada&age=").text(), "Ada None");
}

#[test]
fn a_bad_form_gets_a_400_that_names_the_field_and_another_type_gets_415() {
    let app = app();
    assert_refused(&send(app.addr, "POST /form?name=Ada", &[FORM], "age=1"), 400, "`name`");
    assert_refused(&send(app.addr, "POST /form", &[FORM], "name=Ada&age=old"), 400, "`age`");
    for headers in [&[][..], &["Content-Type: multipart/form-data; boundary=x"]] {
        assert_refused(&send(app.addr, "POST /form", headers, "name=Ada"), 415, "urlencoded");
    }
}

#[test]
fn text_that_is_not_utf8_gets_a_400() {
    let app = app();
    assert_eq!(send(app.addr, "POST /text", &[], "é").text(), "é");
    assert_refused(&send(app.addr, "POST /text", &[], b"\xe9"), 400, "UTF-8");
}

#[test]
fn a_field_that_is_not_utf8_gets_a_400_that_names_it() {
    let app = app();
    assert_refused(&get(app.addr, "/search?q=M%FCller"), 400, "`q` is not valid: it is not UTF-8");
    for body in [&b"name=M%FCller"[..], b"name=a+M\xfcller"] {
        assert_refused(&send(app.addr, "POST /form", &[FORM], body), 400, "`name`");
    }
    assert_eq!(get(app.addr, "/search?%FC=%FC&q=M%C3%BCller+%2B").text(), "Müller + None");
}

#[test]
fn a_form_is_read_as_windows_tools_save_it() {
    let app = app();
    let post = |body: &[u8]| send(app.addr, "POST /form", &[FORM], body);
    assert_eq!(post("\u{feff}name=Ada&age=36\r\n".as_bytes()).text(), "Ada Some(36)");
    assert_eq!(post(b"age=36&name=Ada%0A\n").text(), "Ada\n Some(36)");
    let utf16 = Vec::from_iter("\u{feff}name=Ada".encode_utf16().flat_map(u16::to_le_bytes));
    assert_refused(&post(&utf16), 400, "not UTF-8");
    assert_refused(&post(&utf16[2..]), 400, "not UTF-8");
}

#[test]
fn a_content_coding_is_decoded_or_named_in_a_415() {
    const GZIPPED: &[u8] =
        b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x01\x02\0\xfd\xffhi\xac\x2a\x93\xd8\x02\0\0\0";
    let app = app();
    let post = |path, coding: &str, body: &[u8]| {
        let coding = format!("Content-Encoding: {coding}");
        send(app.addr, &format!("POST {path}"), &[FORM, &coding], body)
    };
    if cfg!(feature = "web") {
        assert_eq!(post("/text", "gzip", GZIPPED).text(), "hi");
    } else {
        assert_refused(&post("/text", "gzip", GZIPPED), 415, "gzip");
    }
    assert_refused(&post("/form", "zstd", b"name=Ada"), 415, "zstd");
    for no_coding in ["identity", "UTF-8"] {
        assert_eq!(post("/text", no_coding, b"hi").text(), "hi");
    }
}
