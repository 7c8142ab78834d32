use std::io::{self, Read};
use std::sync::mpsc;

use lameduck::http::Method;
use lameduck::testing::Client;
use lameduck::{Request, Response, Result, Router};
use serde::Deserialize;
use support::{App, PATIENCE};

use crate::{assert_refused, gzip, header, send, text};

pub const FORM: &str = "Content-Type: application/x-www-form-urlencoded";
pub const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=cut";

#[derive(Deserialize)]
struct Person {
    name: String,
    age: Option<u8>,
    #[serde(default, alias = "tag[]")]
    tag: Vec<u8>,
    #[serde(default)]
    admin: bool,
}

fn show(Person { name, age, tag, admin }: Person) -> String {
    format!("{name} {age:?} {tag:?} {admin}")
}

fn with_files(req: &mut Request) -> Result<Response> {
    let mut files = String::new();
    let person = req.form_with_files(|file| {
        let content = io::read_to_string(&mut *file)?;
        let content_type = file.content_type().unwrap_or("-");
        files += &format!(" [{} {} {content_type} {content}]", file.field(), file.file_name());
        Ok(())
    })?;
    Ok(Response::text(show(person) + &files))
}

fn client() -> Client {
    let routes = Router::new()
        .get("/", |req| Ok(Response::text(show(req.query_as()?))))
        .post("/", |req| Ok(Response::text(show(req.form_as()?))))
        .post("/one", |req| Ok(Response::text(req.form::<String>("name")?)))
        .post("/text", |req| Ok(Response::text(req.text()?.to_owned())))
        .post("/raw", |req| Ok(Response::bytes(req.bytes()?.to_vec())))
        .upload(Method::POST, "/files", 1 << 20, with_files)
        .body_limit(1000);
    Client::new(routes).unwrap()
}

/// Each part is the rest of its `Content-Disposition` line and its content.
pub fn multipart(parts: &[(&[u8], &[u8])]) -> Vec<u8> {
    let part = |(head, content): &(&[u8], &[u8])| {
        let start = b"--cut\r\nContent-Disposition: form-data; ";
        [start, *head, b"\r\n\r\n", *content, b"\r\n"].concat()
    };
    parts.iter().flat_map(part).chain(*b"--cut--\r\n").collect()
}

#[test]
fn a_query_and_both_kinds_of_form_fill_a_struct_alike() {
    let client = client();
    for (encoded, expected) in [
        ("name=A+%26+B&age=7&tag=1&admin=on&tag=2&other=x", Ok("A & B Some(7) [1, 2] true")),
        ("name=M%C3%BCller&age=&tag=3", Ok("Müller None [3] false")),
        ("name=a&tag[]=1&tag[]=2", Ok("a None [1, 2] false")),
        ("age=7", Err("`name` is missing")),
        ("name=a&age=old", Err("`age` is not valid")),
        ("name=a&tag=1&tag=x", Err("`tag[1]` is not valid")),
        ("name=a&admin=maybe", Err("`admin` is not valid")),
        ("name=a&name=b", Err("`name` is not valid: it is given twice")),
        ("name=M%FCller", Err("`name` is not valid: it is not UTF-8")),
    ] {
        let decode = |(name, value): (&str, &str)| {
            let value = value.replace('+', " ");
            (format!("name=\"{name}\""), percent_encoding::percent_decode_str(&value).collect())
        };
        let parts: Vec<(String, Vec<u8>)> =
            encoded.split('&').map(|pair| decode(pair.split_once('=').unwrap())).collect();
        let parts = Vec::from_iter(parts.iter().map(|(head, value)| (head.as_bytes(), &value[..])));
        for reply in [
            client.get(&format!("/?{encoded}")),
            send(&client, "POST /", &[FORM], encoded),
            send(&client, "POST /files", &[FORM], encoded),
            send(&client, "POST /", &[MULTIPART], multipart(&parts)),
            send(&client, "POST /files", &[MULTIPART], multipart(&parts)),
        ] {
            match expected {
                Ok(expected) => assert_eq!(text(&reply), expected),
                Err(naming) => assert_refused(&reply, 400, naming),
            }
        }
    }
}

#[test]
fn a_form_that_windows_saved_is_read_like_any_other() {
    let client = client();
    for end in ["\r\n", " \r\n", "\n  \n "] {
        let reply = send(&client, "POST /", &[FORM], format!("\u{feff}name=Ada&age=36{end}"));
        assert_eq!(text(&reply), "Ada Some(36) [] false", "{end:?}");
    }
    for typed in ["name=Ada ", "name=Ada+\r\n"] {
        assert_eq!(text(&send(&client, "POST /one", &[FORM], typed)), "Ada ");
    }
    let form = multipart(&[(b"name=\"name\"", "\u{feff}Ada".as_bytes())]);
    let reply = send(&client, "POST /", &[MULTIPART], ["\u{feff}".as_bytes(), &form].concat());
    assert_eq!(text(&reply), "Ada None [] false");
}

#[test]
fn files_come_with_their_names_and_an_empty_input_is_skipped() {
    let form = multipart(&[
        (b"name=\"a\"; filename=\"C:\\Users\\x\\1.txt\"\r\nContent-Type: text/plain", b"\r\n--cu"),
        (b"name=\"b\"; filename=\"\"\r\nContent-Type: application/octet-stream", b""),
        (b"name=\"name\"", b"Ada"),
        ("name=\"c\"; filename=\"../é.txt\"".as_bytes(), b""),
    ]);
    let reply = send(&client(), "POST /files", &[MULTIPART], &form);
    assert_eq!(text(&reply), "Ada None [] false [a 1.txt text/plain \r\n--cu] [c é.txt - ]");
    assert_eq!(text(&send(&client(), "POST /", &[MULTIPART], form)), "Ada None [] false");
}

#[test]
fn a_file_name_in_the_extended_form_is_decoded() {
    for head in [
        "name=a; filename=\"=?utf-8?B?w6kudHh0?=\"; filename*=utf-8''%C3%A9.txt",
        "name=\"a\"; filename*=UTF-8'fr'..%2F%C3%A9.txt\r\nContent-Transfer-Encoding: binary",
    ] {
        let form = multipart(&[(b"name=name", b"Ada"), (head.as_bytes(), b"x")]);
        let reply = send(&client(), "POST /files", &[MULTIPART], form);
        assert_eq!(text(&reply), "Ada None [] false [a é.txt - x]");
    }
}

#[test]
fn the_names_of_a_part_are_read_as_clients_write_them() {
    for (head, field, file_name) in [
        (r#"name="a"; fileName="a.txt""#, "a", "a.txt"),
        (r#"NAME=a;FILENAME=a.txt"#, "a", "a.txt"),
        (r#"name=a; FileName*=utf-8''%C3%A9.txt"#, "a", "é.txt"),
        (r#"name*=utf-8''%C3%A9; filename*=a%20b.txt"#, "é", "a b.txt"),
        (r#"name="the filename"; filename="a.txt""#, "the filename", "a.txt"),
        (r#"filename="my name=b.txt"; name="a""#, "a", "my name=b.txt"),
        (r#"name=a; filename="b; filename*=utf-8''c""#, "a", "b; filename*=utf-8''c"),
        (r#"name = "a" ; filename = my file.txt ;"#, "a", "my file.txt"),
        (r#"name="%22a%22"; filename="27%22 monitor.txt""#, "\"a\"", "27\" monitor.txt"),
        (r#"name=a; filename="27\"; monitor.txt""#, "a", "27\"; monitor.txt"),
        (r#"name="a\"; filename="b.txt""#, "a\\", "b.txt"),
        (r#"name=a; filename="50%off%20%0A.txt""#, "a", "50%off%20%0A.txt"),
        (r#"name=a; filename*=utf-8''%2522.txt"#, "a", "%22.txt"),
    ] {
        let form = multipart(&[(b"Name=name", b"Ada"), (head.as_bytes(), b"x")]);
        let reply = send(&client(), "POST /files", &[MULTIPART], form);
        assert_eq!(text(&reply), format!("Ada None [] false [{field} {file_name} - x]"), "{head}");
    }
}

#[test]
fn a_text_field_is_no_file_whatever_its_name_holds() {
    let form = multipart(&[(b"name=name", b"Ada"), (b"name=\"a; filename=b\"", b"x")]);
    assert_eq!(text(&send(&client(), "POST /files", &[MULTIPART], form)), "Ada None [] false");
}

#[test]
fn the_boundary_is_read_as_clients_write_it() {
    for parameters in [
        "; boundary=cut ; charset=utf-8",
        " ;charset=utf-8;\tBoundary=\"cut\";",
        "; note=\"a; boundary=b\"; boundary = cut",
    ] {
        let content_type = format!("Content-Type: Multipart/Form-Data{parameters}");
        let reply = send(&client(), "POST /", &[&content_type], multipart(&[(b"name=name", b"A")]));
        assert_eq!(text(&reply), "A None [] false", "{parameters}");
    }
}

#[test]
fn a_multipart_form_that_is_cut_anywhere_gets_a_400() {
    let (client, form) =
        (client(), multipart(&[(b"name=\"name\"", b"Ada"), (b"name=a; filename=b", b"content")]));
    for length in 0..form.len() - "\r\n".len() {
        let reply = send(&client, "POST /files", &[MULTIPART], &form[..length]);
        assert_refused(&reply, 400, "multipart");
    }
}

#[test]
fn a_malformed_or_oversized_form_gets_an_error_that_names_the_cause() {
    let (client, long) = (client(), vec![b'x'; 500_000]);
    let bare_line_feeds = "--cut\nContent-Disposition: form-data; name=name\n\nAda\n--cut--\n";
    let base64 = b"name=name\r\nContent-Transfer-Encoding: Base64";
    for (content_type, body, status, naming) in [
        ("Content-Type: text/plain", vec![], 415, "multipart/form-data"),
        ("Content-Type: multipart/form-data", vec![], 400, "boundary"),
        (MULTIPART, bare_line_feeds.into(), 400, "CRLF"),
        (MULTIPART, multipart(&[(b"filename=a", b"")]), 400, "no name"),
        (MULTIPART, multipart(&[(b"name=a; filename=\"\xfc\"", b"")]), 400, "`a`"),
        (MULTIPART, multipart(&[(b"name=a; filename*=latin1''%FC", b"")]), 400, "not UTF-8"),
        (MULTIPART, multipart(&[(b"name=a; filename*=utf-8''%0A", b"")]), 400, "control"),
        (MULTIPART, multipart(&[(b"name=a; filename=\"b", b"")]), 400, "quote"),
        (MULTIPART, multipart(&[(b"name=a; filename=\"2\" b\"", b"")]), 400, "quote"),
        (MULTIPART, multipart(&[(b"name=a; filename*0=b; filename*1=c", b"")]), 400, "pieces"),
        (MULTIPART, multipart(&[(base64, b"QWRh")]), 400, "Content-Transfer-Encoding"),
        (MULTIPART, long.clone(), 400, "128 KiB"),
        (MULTIPART, multipart(&[(&long, b"")]), 400, "128 KiB"),
        (MULTIPART, multipart(&[(b"name=name", &long)]), 413, "1000 bytes"),
        (MULTIPART, multipart(&[(&b"name=\"\""[..], &b""[..]); 1001]), 413, "1000 bytes"),
        (FORM, long.clone(), 413, "1000 bytes"),
    ] {
        assert_refused(&send(&client, "POST /files", &[content_type], body), status, naming);
    }
}

#[test]
fn a_file_reaches_the_handler_while_it_is_sent_and_stops_at_the_routes_limit() {
    let (began, beginnings) = mpsc::channel();
    let routes = Router::new().upload(Method::POST, "/", 300_000, move |req| {
        let _: Vec<(String, String)> = req.form_with_files(|file| {
            file.read_exact(&mut [0; 1000])?;
            Ok(began.send(())?)
        })?;
        Ok(Response::text("whole"))
    });
    let app = App::start(support::config(), routes);
    let form = multipart(&[(b"name=a; filename=b", &[b'x'; 400_000])]);
    let chunk = |data: &[u8]| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
    let mut client = support::Client::connect(app.addr);
    let head = format!("POST / HTTP/1.1\r\nHost: a\r\n{MULTIPART}\r\nTransfer-Encoding: chunked");
    client.send(head + "\r\n\r\n").unwrap().send(chunk(&form[..100_000])).unwrap();
    beginnings.recv_timeout(PATIENCE).unwrap();
    client.send(chunk(&form[100_000..])).unwrap();
    assert_eq!(client.reply().unwrap().status, 413);
}

#[test]
fn a_gzipped_body_is_decoded_for_its_readers_under_the_body_limit() {
    let (client, headers) = (client(), [FORM, "Content-Encoding: GZip"]);
    let post = |path, body: &[u8]| send(&client, &format!("POST {path}"), &headers, body);
    let body = gzip("name=Ada");
    assert_eq!(text(&post("/", &body)), "Ada None [] false");
    assert_eq!(text(&post("/one", &body)), "Ada");
    assert_eq!(text(&post("/text", &body)), "name=Ada");
    assert_eq!(*post("/raw", &body).body(), body);

    assert_eq!(post("/text", &gzip([b'x'; 1000])).body().len(), 1000);
    assert_refused(&post("/text", &gzip([b'x'; 1001])), 413, "1000 bytes");
    assert_refused(&post("/text", &body[..body.len() - 1]), 400, "gzip");
    let brotli = send(&client, "POST /text", &["Content-Encoding: br"], "x");
    assert_refused(&brotli, 415, "br");
    assert_eq!(header(&brotli, "accept-encoding"), Some("gzip"));
}
