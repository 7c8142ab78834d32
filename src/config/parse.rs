//! Reads one value as people type it.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use fundu::{CustomDurationParser, SYSTEMD_TIME_UNITS};

use super::address::Address;
use super::platform::Platform;
use super::settings::{PemSource, Secret};
use super::signal::ReloadSignal;

/// The value, or the rest of the sentence that begins `NAME is not`.
pub(super) type Parsed<T> = Result<T, &'static str>;

/// Drops one pair of quotes. A shell would have, but `docker --env-file` and a list under Compose's
/// `environment` keep them.
pub(super) fn unquote(value: &str) -> &str {
    let value = value.trim();
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).map_or(value, str::trim)
}

pub(super) fn port(value: &str) -> Parsed<Address> {
    let digits = value.strip_prefix(':').unwrap_or(value);
    digits.parse().map(Address::Port).or(Err("a port; write 8080"))
}

pub(crate) fn address(value: &str) -> Parsed<Address> {
    const WANTED: &str =
        "an address; write :8080, 127.0.0.1:8080, [::1]:8080 or unix:/run/app.sock";
    if let Some(path) = strip_prefix_ignoring_case(value, "unix:") {
        return unix_path(path).map(Address::Unix);
    }
    if strip_prefix_ignoring_case(value, "https://").is_some() {
        return Err("an address; leave out https://, and set LAMEDUCK_TLS_CERT to turn TLS on");
    }
    let url = ["http://", "tcp://"].iter().find_map(|it| strip_prefix_ignoring_case(value, it));
    let value = url.map_or(value, |rest| rest.trim_end_matches('/'));
    let (host, port) = value.rsplit_once(':').unwrap_or(("", value));
    let port = port.parse().or(Err(WANTED))?;
    // For every address, nginx has `*`, ASP.NET has `+`, and HAProxy has `::` with no brackets.
    if matches!(host, "" | "*" | "+" | "::") {
        return Ok(Address::Port(port));
    }
    // An IPv6 address with no brackets and no port would lose its last group to the port.
    if host.contains(':') && !host.starts_with('[') {
        return Err(WANTED);
    }
    // `localhost` names ::1 too, and more clients reach 127.0.0.1.
    let found = value.to_socket_addrs().into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
    found.map(Address::Tcp).ok_or(WANTED)
}

fn unix_path(path: &str) -> Parsed<PathBuf> {
    // Other programs write `unix:///run/app.sock` or `unix://run/app.sock`, and disagree on whether
    // the second is relative. Others again mean Linux's abstract namespace by `@name`.
    let path = path.trim_start();
    let path = path.strip_prefix("//").filter(|rest| rest.starts_with('/')).unwrap_or(path);
    if path.is_empty() || path.starts_with("//") || path.starts_with('@') {
        return Err("the path of a socket file; write unix:/run/app.sock");
    }
    Ok(path.into())
}

pub(super) fn path(value: &str) -> Parsed<Secret<PemSource>> {
    Ok(Secret(PemSource::File(value.into())))
}

/// Permissions in octal, as for `chmod`.
pub(super) fn file_mode(value: &str) -> Parsed<u32> {
    let digits = strip_prefix_ignoring_case(value, "0o").unwrap_or(value);
    let mode = u32::from_str_radix(digits, 8).ok().filter(|mode| *mode <= 0o777);
    mode.ok_or("a file mode in octal; write 660")
}

pub(super) fn platform(value: &str) -> Parsed<Platform> {
    Platform::from_name(value).ok_or(
        "a platform; write kubernetes, systemd, docker, supervisord, fly, nomad, cloud-run or none",
    )
}

pub(super) fn reload_signal(value: &str) -> Parsed<ReloadSignal> {
    match &*strip_prefix_ignoring_case(value, "sig").unwrap_or(value).to_ascii_uppercase() {
        "HUP" => Ok(ReloadSignal::Sighup),
        "USR2" => Ok(ReloadSignal::Sigusr2),
        _ => Err("a signal for reloads; write SIGHUP or SIGUSR2"),
    }
}

/// Reads a setting that can be switched off with a word such as `off`.
pub(super) fn optional<T>(value: &str, parse: fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    // `0` is left to `parse`, because it is also a port.
    let is_off = (switch(value) == Ok(false) && value != "0") || value.eq_ignore_ascii_case("none");
    if is_off { Ok(None) } else { parse(value).map(Some) }
}

fn strip_prefix_ignoring_case<'a>(value: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = value.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

pub(crate) fn duration(value: &str) -> Parsed<Duration> {
    let parser = CustomDurationParser::builder()
        .time_units(&SYSTEMD_TIME_UNITS)
        .allow_time_unit_delimiter()
        .parse_multiple(None)
        .disable_infinity()
        .build();
    let value = value.to_lowercase();
    // The parser would add up nginx's `75s 60s`, which is two values, and take `1 500` for 501.
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let units = Vec::from_iter(value.split(is_digit).filter(|it| !it.is_empty()).map(str::trim));
    let is_one = (0..units.len()).all(|i| !units[i].is_empty() && !units[..i].contains(&units[i]));
    let parsed = parser.parse(&value).ok().filter(|_| is_one);
    parsed.and_then(|parsed| parsed.try_into().ok()).ok_or("a duration; write 30s or 500ms")
}

pub(super) fn size(value: &str) -> Parsed<usize> {
    // To nginx this means no limit, and here it would refuse every body.
    if value == "0" {
        return Err(
            "a size: there is always a limit, so write one such as 1GiB, or 0B for no bytes",
        );
    }
    // A lone letter, as in `10m`, is a power of 1024 to nginx, Docker, PHP and Java.
    let units = match value.ends_with(['b', 'B']) {
        true => parse_size::Config::new(),
        false => parse_size::Config::new().with_binary(),
    };
    // The parser overflows as it rounds a number that is longer than any `u64`.
    let short = value.bytes().filter(u8::is_ascii_digit).count() <= 20;
    let parsed = short.then(|| units.parse_size(value).ok()).flatten();
    parsed.and_then(|parsed| parsed.try_into().ok()).ok_or("a size; write 2MiB or 65536")
}

pub(super) fn count(value: &str) -> Parsed<usize> {
    value.parse().or(Err("a whole number; write 64"))
}

pub(super) fn switch(value: &str) -> Parsed<bool> {
    match value.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("a switch; write true or false"),
    }
}
