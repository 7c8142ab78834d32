//! Reads the values of options. Each error says what to write in place of a bad value.

use std::ops::RangeInclusive;
use std::time::Duration;

use fundu::{CustomDurationParser, SYSTEMD_TIME_UNITS};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Method, Uri};
use rustix::process::Signal;

/// A signal that a platform can be told to send.
#[derive(Debug, Clone, Copy)]
pub struct NamedSignal {
    pub name: &'static str,
    pub signal: Signal,
}

pub fn signal(text: &str) -> Result<NamedSignal, &'static str> {
    const SIGNALS: [(&str, Signal); 7] = [
        ("SIGTERM", Signal::TERM),
        ("SIGINT", Signal::INT),
        ("SIGQUIT", Signal::QUIT),
        ("SIGHUP", Signal::HUP),
        ("SIGUSR1", Signal::USR1),
        ("SIGUSR2", Signal::USR2),
        ("SIGWINCH", Signal::WINCH),
    ];
    let text = text.trim().to_uppercase();
    let name = format!("SIG{}", text.trim_start_matches("SIG"));
    SIGNALS
        .into_iter()
        .find(|(known, signal)| *known == name || text.parse() == Ok(signal.as_raw()))
        .map(|(name, signal)| NamedSignal { name, signal })
        .ok_or("write TERM, INT, QUIT, HUP, USR1, USR2 or WINCH")
}

/// One status, such as `200`, or a class of them, such as `2xx`.
pub fn statuses(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let text = text.trim().to_lowercase();
    let range = match text.strip_suffix("xx") {
        Some(class) => class.parse::<u8>().map(|class| u16::from(class) * 100).map(|n| n..=n + 99),
        None => text.parse().map(|status| status..=status),
    };
    let range = range.ok().filter(|range| (200..600).contains(range.start()));
    range.ok_or("write statuses from 200 to 599, such as 200,201 or 2xx")
}

/// A duration that the drill waits out. A large number with no unit was probably meant as
/// milliseconds, and would make the drill seem to hang.
pub fn wait(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(number) if (100.0..f64::from(u32::MAX)).contains(&number) => {
            Err(format!("a number with no unit means seconds; write {number}ms or {number}s"))
        }
        _ => Ok(duration(text)?),
    }
}

pub fn positive_wait(text: &str) -> Result<Duration, String> {
    wait(text)?;
    Ok(positive_duration(text)?)
}

/// Round trips are thought of in milliseconds, so a number with no unit would be misread.
pub fn round_trip(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(number) if number > 0.0 => Err(format!("give a unit, as in {number}ms")),
        _ => Ok(duration(text)?),
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    CustomDurationParser::builder()
        .time_units(&SYSTEMD_TIME_UNITS)
        .allow_time_unit_delimiter()
        .parse_multiple(None)
        .build()
        .parse(&text.trim().to_lowercase())
        .ok()
        .and_then(|parsed| Duration::try_from(parsed).ok())
        .filter(|parsed| *parsed <= DAY)
        .ok_or("write a duration of at most a day, such as 2s or 500ms")
}

pub fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    match duration(text)? {
        Duration::ZERO => Err("write a duration above zero, such as 10s"),
        positive => Ok(positive),
    }
}

/// An unset variable in `--verify "$CHECK"` must not pass for a check that succeeded.
pub fn script(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("write a shell command")
}

pub fn method(text: &str) -> Result<Method, &'static str> {
    let name = text.trim().to_uppercase();
    name.parse().or(Err("write a method, such as POST"))
}

pub fn path(text: &str) -> Result<PathAndQuery, &'static str> {
    let path = text.parse().ok().filter(|_| text.starts_with('/'));
    path.ok_or("write a percent-encoded path that starts with /, such as /search?q=a%20b")
}

pub fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let (name, value) = text
        .split_once(':')
        .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()))
        .ok_or("write one header, such as 'Content-Type: application/json'")?;
    if [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
        return Err("the drill frames its own requests; leave this header out");
    }
    Ok((name, value))
}

pub fn url(text: &str) -> Result<Uri, &'static str> {
    let url: Uri = text.trim().parse().unwrap_or_default();
    let (Some("http" | "https" | "ws" | "wss"), Some(authority)) =
        (url.scheme_str(), url.authority())
    else {
        return Err("write an http, https, ws or wss address, such as http://10.96.0.12:8080/");
    };
    if authority.as_str().contains('@') {
        return Err("pass credentials with --header 'Authorization: …'");
    }
    if authority.port().is_none() && authority.as_str() != authority.host() {
        return Err("write a port from 1 to 65535");
    }
    Ok(url)
}
