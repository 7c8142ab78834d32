//! Reads the settings from environment variables.

use std::ffi::OsString;
use std::io;

use super::error::invalid;
use super::parse::{
    Parsed, address, count, duration, file_mode, optional, path, platform, port, reload_signal,
    size, switch, unquote,
};
use super::platform::{Platform, is_container_init};
use super::settings::{Config, Secret};
use crate::logging::{LogFormat, warn};

/// Not a setting: in a reload, the old process describes its listeners to the new one in this.
pub(crate) const HANDOVER_VARIABLE: &str = "LAMEDUCK_HANDOVER";

impl Config {
    /// Reads `PORT` and the `LAMEDUCK_*` variables, and detects the [`Platform`]. One pair of
    /// quotes around a value is dropped, and a variable that is empty counts as unset.
    ///
    /// # Errors
    ///
    /// A value that can't be read, or that contradicts another. The message names the variable,
    /// and never quotes its text.
    pub fn from_env() -> io::Result<Self> {
        let text = |os: OsString| os.to_string_lossy().into_owned();
        read(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }
}

pub(crate) fn read(variables: impl IntoIterator<Item = (String, String)>) -> io::Result<Config> {
    let unquoted = variables.into_iter().map(|(name, value)| (name, unquote(&value).to_owned()));
    let mut given: Vec<_> = unquoted.filter(|(_, value)| !value.is_empty()).collect();
    if given.iter().any(|(name, _)| name == "LAMEDUCK_ADDR") {
        given.retain(|(name, _)| name != "PORT");
    }
    let mut config = Config {
        platform: Platform::detect(&given, is_container_init),
        platform_is_detected: true,
        is_from_env: true,
        ..Config::default()
    };
    for (name, value) in given {
        // The value is not quoted, because it may be a secret that was meant for another variable.
        set(&mut config, &name, &value)
            .map_err(|wanted| invalid(format!("{name} is not {wanted}")))?;
    }
    config.check()?;
    Ok(config)
}

fn set(config: &mut Config, name: &str, text: &str) -> Parsed<()> {
    // A value that was copied from nginx ends with a semicolon. Free text, such as a token, keeps it.
    let value = text.strip_suffix(';').map_or(text, str::trim_end);
    let free_text = || optional(text, |text| Ok(Secret(text.to_owned())));
    match name {
        "PORT" => {
            config.addr = port(value)?;
            config.addr_was_set = true;
        }
        "LAMEDUCK_ADDR" => {
            config.addr = address(value)?;
            config.addr_was_set = true;
        }
        "LAMEDUCK_ADMIN_ADDR" => config.admin_addr = optional(value, address)?,
        "LAMEDUCK_SOCKET_MODE" => config.socket_mode = Some(file_mode(value)?),
        "LAMEDUCK_PLATFORM" => {
            config.platform = platform(value)?;
            config.platform_is_detected = false;
        }
        "LAMEDUCK_RELOAD_SIGNAL" => config.reload_signal = optional(value, reload_signal)?,
        "LAMEDUCK_GRACE" => config.grace = Some(duration(value)?),
        "LAMEDUCK_DRAIN_MIN" => config.drain_min = Some(duration(value)?),
        "LAMEDUCK_DRAIN_QUIET" => config.drain_quiet = Some(duration(value)?),
        "LAMEDUCK_DRAIN_MAX" => config.drain_max = optional(value, duration)?,
        "LAMEDUCK_DRAIN_IDLE" => config.drain_idle = Some(duration(value)?),
        "LAMEDUCK_WORKERS" | "LAMEDUCK_LOOPS" if value.eq_ignore_ascii_case("auto") => {}
        "LAMEDUCK_WORKERS" => config.workers = Some(count(value)?),
        "LAMEDUCK_LOOPS" => config.loops = Some(count(value)?),
        "LAMEDUCK_MAX_QUEUED" => config.max_queued = Some(count(value)?),
        "LAMEDUCK_MAX_CONNECTIONS" => config.max_connections = Some(count(value)?),
        "LAMEDUCK_QUEUE_TIMEOUT" => config.queue_timeout = duration(value)?,
        "LAMEDUCK_MAX_CONNECTION_AGE" => config.max_connection_age = optional(value, duration)?,
        "LAMEDUCK_MAX_BODY" => config.max_body = Some(size(value)?),
        "LAMEDUCK_MAX_BUFFERED" => config.max_buffered = Some(size(value)?),
        "LAMEDUCK_HEADER_TIMEOUT" => config.timeouts.header = duration(value)?,
        "LAMEDUCK_STALL_TIMEOUT" => config.timeouts.stall = duration(value)?,
        "LAMEDUCK_IDLE_TIMEOUT" => config.timeouts.idle = duration(value)?,
        // It is `Logger` that acts on this.
        "LAMEDUCK_LOG" => _ = LogFormat::parse(value)?,
        "LAMEDUCK_TOKEN" => config.token = free_text()?,
        "LAMEDUCK_TRUSTED_PROXIES" => {
            config.trusted_proxies.set_peers(optional(value, |list| Ok(list.to_owned()))?);
        }
        "LAMEDUCK_CLIENT_IP_HEADER" => config.trusted_proxies.set_header(value),
        "LAMEDUCK_TLS_CERT" => config.tls.cert = optional(value, path)?,
        "LAMEDUCK_TLS_KEY" => config.tls.key = optional(value, path)?,
        "LAMEDUCK_TLS_CLIENT_CA" => config.tls.client_ca = optional(value, path)?,
        "LAMEDUCK_GOAWAY" => config.fleet.goaway = switch(value)?,
        "LAMEDUCK_REGISTRY" if switch(value) == Ok(false) => {}
        "LAMEDUCK_REGISTRY" => config.fleet.registry = free_text()?,
        "LAMEDUCK_SERVICE" => config.fleet.service = Some(Secret(value.into())),
        "LAMEDUCK_ADVERTISE" => config.fleet.advertise = Some(Secret(value.into())),
        HANDOVER_VARIABLE => {}
        // Never fatal: a Kubernetes Service named `lameduck` injects LAMEDUCK_PORT and more.
        _ if name.to_ascii_uppercase().starts_with("LAMEDUCK_") => {
            // With a mistake such as `NAME:value==`, the value is part of the name.
            let end = name.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let shown = end.map_or(name.into(), |end| format!("{}…", &name[..end]));
            warn!("{shown:?} is not a setting and is ignored");
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::address::Address;
    use crate::config::signal::ReloadSignal;

    fn config(variables: &[(&str, &str)]) -> io::Result<Config> {
        read(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (typed, ms) in [
            ("30", 30_000),
            ("30s", 30_000),
            (" 30 S ", 30_000),
            ("1.5s", 1_500),
            ("500ms", 500),
            ("2M", 120_000),
            ("1m30s", 90_000),
            ("45 seconds", 45_000),
            ("1m 30s", 90_000),
            ("75s;", 75_000),
            ("\"45s\"", 45_000),
            (" '45s'\r", 45_000),
            ("\"\"", 30_000),
            ("", 30_000),
        ] {
            let grace = config(&[("LAMEDUCK_GRACE", typed)]).unwrap().timing().grace;
            assert_eq!(grace.as_millis(), ms, "{typed:?}");
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (typed, bytes) in [
            ("2MiB", 2 << 20),
            ("2 mib", 2 << 20),
            ("2Mi", 2 << 20),
            ("10m", 10 << 20),
            ("512K", 512 << 10),
            ("1kB", 1000),
            ("17", 17),
            ("0B", 0),
        ] {
            assert_eq!(size(typed), Ok(bytes), "{typed:?}");
        }
    }

    #[test]
    fn port_counts_only_when_addr_is_unset() {
        let addr = |variables| config(variables).unwrap().addr.to_string();
        assert_eq!(addr(&[("PORT", "81"), ("LAMEDUCK_ADDR", " ")]), "0.0.0.0:81");
        assert_eq!(addr(&[("LAMEDUCK_ADDR", "[::1]:82"), ("PORT", "junk")]), "[::1]:82");
        assert_eq!(addr(&[("LAMEDUCK_ADDR", ":83")]), "0.0.0.0:83");
        assert_eq!(addr(&[("LAMEDUCK_ADDR", "localhost:84")]), "127.0.0.1:84");
    }

    #[test]
    fn addresses_are_read_as_other_servers_write_them() {
        let addr = |name, typed| config(&[(name, typed)]).unwrap().addr;
        for typed in ["81", "81;", ":81", "*:81", ":::81", "http://+:81", "tcp://:81"] {
            assert_eq!(addr("LAMEDUCK_ADDR", typed), Address::Port(81), "{typed}");
        }
        assert_eq!(addr("PORT", "':81'"), Address::Port(81));
        for typed in ["0.0.0.0:81", "tcp://0.0.0.0:81", "HTTP://0.0.0.0:81/"] {
            assert_eq!(addr("LAMEDUCK_ADDR", typed), Address::Tcp(([0; 4], 81).into()), "{typed}");
        }
        assert_eq!(addr("LAMEDUCK_ADDR", "unix:/a.sock;"), Address::Unix("/a.sock".into()));
    }

    #[test]
    fn a_word_for_the_default_gives_the_default() {
        for (name, word) in [
            ("LAMEDUCK_WORKERS", "auto"),
            ("LAMEDUCK_LOOPS", "Auto;"),
            ("LAMEDUCK_DRAIN_MAX", "none"),
            ("LAMEDUCK_TOKEN", "none"),
            ("LAMEDUCK_TOKEN", "off"),
            ("LAMEDUCK_REGISTRY", "none"),
            ("LAMEDUCK_TRUSTED_PROXIES", "none"),
        ] {
            let (given, unset) = (config(&[(name, word)]).unwrap(), config(&[]).unwrap());
            assert_eq!(format!("{given:?}"), format!("{unset:?}"), "{name}");
        }
    }

    #[test]
    fn a_token_loses_one_pair_of_quotes_and_nothing_else() {
        for (typed, meant) in
            [("\"a\"", "a"), ("'\"a\"'", "\"a\""), ("\"a'", "\"a'"), ("\"", "\""), ("a;", "a;")]
        {
            assert_eq!(config(&[("LAMEDUCK_TOKEN", typed)]).unwrap().token.unwrap().0, meant);
        }
    }

    #[test]
    fn the_header_and_the_proxies_can_be_set_in_either_order() {
        let header = ("LAMEDUCK_CLIENT_IP_HEADER", "X-Real-IP");
        let peers = ("LAMEDUCK_TRUSTED_PROXIES", "unix");
        for variables in [[header, peers], [peers, header]] {
            let proxies = config(&variables).unwrap().trusted_proxies;
            assert_eq!((proxies.header(), proxies.contains_unix_peers()), ("x-real-ip", true));
        }
    }

    #[test]
    fn the_settings_for_one_host_are_read_as_people_type_them() {
        let one = |name, value| config(&[(name, value)]).unwrap();
        for typed in ["unix:/run/App.sock", "UNIX:/run/App.sock", "unix:///run/App.sock"] {
            assert_eq!(one("LAMEDUCK_ADDR", typed).addr, Address::Unix("/run/App.sock".into()));
        }
        for typed in ["660", "0660", "0o660"] {
            assert_eq!(one("LAMEDUCK_SOCKET_MODE", typed).socket_mode, Some(0o660));
        }
        for (typed, signal) in [
            ("SIGHUP", Some(ReloadSignal::Sighup)),
            ("hup", Some(ReloadSignal::Sighup)),
            ("USR2", Some(ReloadSignal::Sigusr2)),
            ("off", None),
        ] {
            assert_eq!(one("LAMEDUCK_RELOAD_SIGNAL", typed).reload_signal, signal);
        }
        assert_eq!(one("LAMEDUCK_MAX_CONNECTION_AGE", "off").max_connection_age, None);
    }

    #[test]
    fn the_settings_for_one_host_are_the_same_from_code_as_from_the_environment() {
        let read = config(&[("LAMEDUCK_PLATFORM", "systemd"), ("LAMEDUCK_RELOAD_SIGNAL", "USR2")]);
        let coded =
            Config::default().platform(Platform::Systemd).reload_signal(ReloadSignal::Sigusr2);
        for config in [read.unwrap(), coded] {
            assert_eq!((config.platform, config.platform_is_detected), (Platform::Systemd, false));
            assert_eq!(config.reload_signal, Some(ReloadSignal::Sigusr2));
        }
    }

    #[test]
    fn a_platform_that_is_set_overrules_the_one_detected() {
        let fly = ("FLY_APP_NAME", "shop");
        assert_eq!(config(&[fly]).unwrap().platform, Platform::Fly);
        for (typed, platform) in [("none", Platform::None), ("Cloud Run", Platform::CloudRun)] {
            assert_eq!(config(&[fly, ("LAMEDUCK_PLATFORM", typed)]).unwrap().platform, platform);
        }
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for (name, value) in [
            ("PORT", "99999"),
            ("LAMEDUCK_ADDR", "127.0.0.1"),
            ("LAMEDUCK_ADDR", "::1"),
            ("LAMEDUCK_ADDR", "fd00::1:80"),
            ("LAMEDUCK_ADDR", "443 ssl"),
            ("LAMEDUCK_ADDR", "https://0.0.0.0:443"),
            ("LAMEDUCK_IDLE_TIMEOUT", "75 60"),
            ("LAMEDUCK_IDLE_TIMEOUT", "75s 60s"),
            ("LAMEDUCK_MAX_BODY", "0"),
            ("LAMEDUCK_MAX_BODY", "1,5m"),
            ("LAMEDUCK_CLIENT_IP_HEADER", "X-Forward-For"),
            ("LAMEDUCK_GRACE", "soon"),
            ("LAMEDUCK_GRACE", "0"),
            ("LAMEDUCK_GRACE", "1e30"),
            ("LAMEDUCK_DRAIN_MIN", "-1s"),
            ("LAMEDUCK_WORKERS", "0"),
            ("LAMEDUCK_WORKERS", "many"),
            ("LAMEDUCK_LOOPS", "0"),
            ("LAMEDUCK_MAX_BODY", "big"),
            ("LAMEDUCK_MAX_BODY", "184467440737095516159"),
            ("LAMEDUCK_HEADER_TIMEOUT", "0"),
            ("LAMEDUCK_GOAWAY", "perhaps"),
            ("LAMEDUCK_ADDR", "unix:"),
            ("LAMEDUCK_ADDR", "unix://run/app.sock"),
            ("LAMEDUCK_ADDR", "unix:@app"),
            ("LAMEDUCK_ADDR", "/run/app.sock"),
            ("LAMEDUCK_SOCKET_MODE", "rw"),
            ("LAMEDUCK_SOCKET_MODE", "680"),
            ("LAMEDUCK_SOCKET_MODE", "1777"),
            ("LAMEDUCK_PLATFORM", "mainframe"),
            ("LAMEDUCK_RELOAD_SIGNAL", "SIGTERM"),
            ("LAMEDUCK_QUEUE_TIMEOUT", "0"),
            ("LAMEDUCK_MAX_CONNECTION_AGE", "0"),
            ("LAMEDUCK_TRUSTED_PROXIES", "10.0.0.0/33"),
            ("LAMEDUCK_TRUSTED_PROXIES", "10.0.0.1, proxy"),
            ("LAMEDUCK_TLS_CERT", "cert.pem"),
            ("LAMEDUCK_TLS_KEY", "key.pem"),
            ("LAMEDUCK_TLS_CLIENT_CA", "ca.pem"),
        ] {
            let error = config(&[(name, value)]).unwrap_err().to_string();
            assert!(error.starts_with(name), "{name}={value}: {error}");
        }
    }

    #[test]
    fn values_that_contradict_each_other_are_both_named() {
        for pair in [
            [("LAMEDUCK_DRAIN_MIN", "9"), ("LAMEDUCK_DRAIN_MAX", "3")],
            [("LAMEDUCK_DRAIN_MIN", "9"), ("LAMEDUCK_GRACE", "10")],
            [("LAMEDUCK_DRAIN_MAX", "40"), ("LAMEDUCK_GRACE", "30")],
            [("LAMEDUCK_MAX_BODY", "2MiB"), ("LAMEDUCK_MAX_BUFFERED", "1MiB")],
        ] {
            let error = config(&pair).unwrap_err().to_string();
            assert!(pair.iter().all(|(name, _)| error.contains(name)), "{error}");
        }
    }

    #[test]
    fn defaults_adapt_to_the_values_given() {
        let seconds = |variables| {
            let timing = config(variables).unwrap().timing();
            [timing.min, timing.half_time, timing.grace].map(|time| time.as_secs())
        };
        assert_eq!(seconds(&[]), [5, 15, 30]);
        assert_eq!(seconds(&[("LAMEDUCK_GRACE", "4")]), [2, 2, 4]);
        assert_eq!(seconds(&[("LAMEDUCK_DRAIN_MIN", "20")]), [20, 22, 30]);
        assert_eq!(seconds(&[("LAMEDUCK_DRAIN_MIN", "60")]), [60, 78, 120]);
        assert_eq!(seconds(&[("LAMEDUCK_DRAIN_MAX", "3")]), [3, 3, 30]);

        let limits = |variables| config(variables).unwrap().limits(1024, None);
        assert_eq!(limits(&[("LAMEDUCK_MAX_BODY", "1GiB")]).buffered, 1 << 30);
        assert_eq!(limits(&[("LAMEDUCK_MAX_BUFFERED", "1KiB")]).body, 1024);
    }

    #[test]
    fn a_token_is_the_same_from_code_as_from_the_environment() {
        for (typed, meant) in [("s3cret\n", Some("s3cret")), (" ", None)] {
            let read = config(&[("LAMEDUCK_TOKEN", typed)]).unwrap();
            for config in [read, Config::default().token(typed)] {
                assert_eq!(config.token.map(|token| token.0).as_deref(), meant);
            }
        }
    }

    #[test]
    fn credentials_stay_out_of_debug_output() {
        let config = config(&[("LAMEDUCK_TOKEN", "hunter2")]).unwrap();
        assert!(!format!("{config:?}").contains("hunter2"));
    }
}
