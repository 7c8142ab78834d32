//! Routes, against a matcher that tries every pattern.

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::tape::Tape;
use crate::testing::Client;
use crate::{Request, Response, Result, Router};

const LITERALS: &[&str] = &["a", "b", "ab", "a.b", ""];
const METHODS: &[&str] = &["GET", "POST"];

/// No pattern or path causes a panic, the order of the routes changes nothing, and a path reaches
/// the most specific pattern that matches it, with its parameters decoded.
pub fn routing(case: &[u8]) {
    let tape = &mut Tape(case);
    let routes = tape.several(6, |tape| (tape.pick(METHODS), pattern(tape)));
    let (forwards, backwards) = (client(routes.iter()), client(routes.iter().rev()));
    assert_eq!(forwards.is_some(), backwards.is_some(), "the order matters: {routes:?}");
    // Patterns of arbitrary text are only there to be survived.
    let plain = |c: char| c.is_ascii_alphanumeric() || "/{}*.".contains(c);
    let comparable = routes.iter().all(|(_, pattern)| pattern.chars().all(plain));

    for (method, path) in tape.several(8, |tape| (tape.pick(METHODS), path(tape))) {
        let matching = routes.iter().filter_map(|(_, it)| Some((it, matches(it, &path)?)));
        let expected = match matching.min_by_key(|(pattern, _)| vagueness(pattern)) {
            None => (404, None),
            Some((pattern, _)) if !routes.contains(&(method, pattern.clone())) => (405, None),
            Some((pattern, values)) => {
                let decode = |value| percent_decode_str(value).decode_utf8().ok();
                let values: Option<Vec<_>> = values.into_iter().map(decode).collect();
                values.map_or((400, None), |values| (200, Some(format!("{pattern} {values:?}"))))
            }
        };
        for client in forwards.iter().chain(&backwards) {
            let reply =
                client.send(http::Request::builder().method(method).uri(&path).body([]).unwrap());
            let status = reply.status().as_u16();
            let said = (status == 200).then(|| String::from_utf8(reply.into_body()).unwrap());
            assert!(!comparable || (status, said) == expected, "{status}: {path} in {routes:?}");
        }
    }
}

fn pattern(tape: &mut Tape) -> String {
    let segment = |depth| match tape.below(16) {
        0..9 => format!("/{}", tape.pick(LITERALS)),
        9..12 => format!("/{{p{depth}}}"),
        12 => format!("/{{q{depth}}}"),
        13 | 14 => "/{*rest}".into(),
        _ => format!("/{}", String::from_utf8_lossy(tape.bytes(8))),
    };
    let mut segments: Vec<String> = (0..3).map(segment).collect();
    segments.truncate(1 + tape.below(3));
    segments.concat()
}

fn path(tape: &mut Tape) -> String {
    let segments = tape.several(5, |tape| match tape.below(8) {
        0..6 => tape.pick(LITERALS).into(),
        6 => tape.pick(&["%", "%2F", "..", "{p0}", "*", "%61", "a%2eb"]).into(),
        _ => percent_encode(tape.bytes(4), NON_ALPHANUMERIC).to_string(),
    });
    format!("/{}", segments.join("/"))
}

fn client<'a>(routes: impl Iterator<Item = &'a (&'a str, String)>) -> Option<Client> {
    let add = |router: Router, (method, pattern): &(&str, String)| {
        router.route(method.parse::<Method>().unwrap(), pattern, describe)
    };
    Client::new(routes.fold(Router::new(), add)).ok()
}

fn describe(request: &mut Request) -> Result<Response> {
    let pattern = request.route().unwrap();
    let names = pattern.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    let values = names.map(|name| request.param(name.trim_start_matches('*')));
    Ok(Response::text(format!("{pattern} {:?}", values.collect::<Result<Vec<String>>>()?)))
}

/// The values of the parameters, if `path` matches. None of them is ever empty.
fn matches<'a>(pattern: &str, mut path: &'a str) -> Option<Vec<&'a str>> {
    let mut values = Vec::new();
    for wanted in pattern.split('/').skip(1) {
        path = path.strip_prefix('/')?;
        let end = path.find('/').filter(|_| !wanted.starts_with("{*"));
        let segment;
        (segment, path) = path.split_at(end.unwrap_or(path.len()));
        match wanted.starts_with('{') {
            true if !segment.is_empty() => values.push(segment),
            false if spells(segment, wanted) => {}
            _ => return None,
        }
    }
    path.is_empty().then_some(values)
}

/// An escaped letter, digit or dot is that character (RFC 3986 §6.2.2.2). An escaped `*` is not.
fn spells(segment: &str, literal: &str) -> bool {
    percent_decode_str(segment).eq(literal.bytes()) && !segment.contains("%2A")
}

/// From the left, a literal beats `{name}`, which beats `{*name}`.
fn vagueness(pattern: &str) -> Vec<(bool, bool)> {
    pattern.split('/').map(|it| (it.starts_with('{'), it.starts_with("{*"))).collect()
}
