//! A secret reaches no log, error or `Debug` output, whichever variable it is put in.

use std::io;
use std::process::Command;

use lameduck::{Config, Lifecycle, Report, Server};

use crate::programs::program;

const MARK: &str = "hunter2";

const TOKEN: &str = "hunter2";
const REGISTRY: &str = "consul://me:hunter2@127.0.0.1/";
const KEY: &str = "-----BEGIN PRIVATE KEY-----\nMIGH/hunter2+AgEA\n-----END PRIVATE KEY-----";
const KEY_IN_BASE64: &str = "LS0tLS1CRUdJTi/hunter2+BQUklWQVRF==";

/// Prints the settings, and starts as far as they allow.
fn print_and_bind() -> io::Result<Report> {
    let config = Config::from_env().inspect_err(|error| eprintln!("{error:?}"))?;
    eprintln!("{config:?}");
    let server = Server::bind(&config, &Lifecycle::new(&config));
    eprintln!("{server:?}");
    Err(server.err().unwrap_or(io::Error::other("it has started")))
}

/// All that the program prints with these settings.
fn output(program: &Command, settings: &[(&str, &str)]) -> String {
    let mut command = Command::new(program.get_program());
    command.args(program.get_args()).env("LAMEDUCK_ADDR", "127.0.0.1:0");
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.envs(settings.iter().map(|(name, value)| (format!("LAMEDUCK_{name}"), value)));
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

#[track_caller]
fn assert_withheld(output: &str, expected: &str) {
    assert!(output.contains(expected), "no {expected:?} in: {output}");
    assert!(!output.contains(MARK), "the secret is in: {output}");
}

#[test]
fn a_value_that_is_refused_is_not_quoted() {
    let program = program(print_and_bind);
    for name in ["ADDR", "GRACE", "WORKERS", "MAX_BODY", "GOAWAY", "TRUSTED_PROXIES", "REGISTRY"] {
        for secret in [TOKEN, KEY, KEY_IN_BASE64] {
            assert_withheld(&output(&program, &[(name, secret)]), &format!("LAMEDUCK_{name}"));
        }
    }
}

#[test]
fn debug_output_has_no_text_of_a_setting() {
    let program = program(print_and_bind);
    for name in ["TOKEN", "SERVICE", "ADVERTISE"] {
        assert_withheld(&output(&program, &[(name, REGISTRY)]), "Config {");
    }
    let config = Config::default().trusted_proxies([TOKEN]);
    assert_withheld(&format!("{config:?}"), "Config {");
}

/// `docker run -e LAMEDUCK_TOKEN:abc==` makes such a name.
#[test]
fn a_value_that_has_become_part_of_a_name_is_not_quoted() {
    let program = program(print_and_bind);
    for name in ["TOKEN:hunter2", "TOKEN hunter2"] {
        assert_withheld(&output(&program, &[(name, "=")]), "is not a setting");
    }
}

#[test]
#[cfg(feature = "tls")]
fn a_key_in_place_of_a_path_is_refused_and_not_quoted() {
    let program = program(print_and_bind);
    let authority = support::tls::Authority::generate();
    let pair = authority.issue("server");
    for name in ["TLS_KEY", "TLS_CERT", "TLS_CLIENT_CA"] {
        for secret in [KEY, &KEY.replace('\n', "\\n"), &KEY.repeat(100), KEY_IN_BASE64, REGISTRY] {
            let output = output(&program, &[&pair.settings()[..], &[(name, secret)]].concat());
            assert_withheld(&output, &format!("LAMEDUCK_{name} names no file"));
        }
    }
}

/// The name of the service is logged, and published in the registry.
#[test]
#[cfg(feature = "fleet")]
fn a_secret_is_refused_as_the_name_of_the_service() {
    let program = program(print_and_bind);
    for secret in [REGISTRY, KEY, TOKEN] {
        let settings = [("REGISTRY", REGISTRY), ("TOKEN", TOKEN), ("SERVICE", secret)];
        assert_withheld(&output(&program, &settings), "LAMEDUCK_SERVICE");
    }
}
