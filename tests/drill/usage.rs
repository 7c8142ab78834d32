//! A drill that cannot run exits 2 and says why.

use crate::drill;

#[test]
fn a_bad_option_is_refused_with_what_to_write() {
    for (options, reason) in [
        (["--lag", "soon"], "write a duration"),
        (["--lag", "1e30"], "at most a day"),
        (["--timeout", "0"], "above zero"),
        (["--rate", "0"], "--rate"),
        (["--replicas", "0"], "--replicas"),
        (["--scenario", "reboot"], "scale-down"),
        (["--method", "GET /"], "write a method"),
        (["--path", "orders"], "starts with /"),
        (["--header", "A: b\r\nC: d"], "write one header"),
        (["--header", "Content-Length: 1"], "leave this header out"),
        (["--url", "ftp://localhost/"], "write an http, https"),
        (["--lag", "2000"], "write 2000ms or 2000s"),
        (["--health-interval", "0"], "above zero"),
        (["--stop-signal", "STOP"], "write TERM"),
        (["--expect-status", "9xx"], "write statuses"),
        (["--cacert", "/no/such.pem"], "cannot read --cacert"),
        (["--cacert", "/dev/null"], "no certificate to trust"),
        (["--protocol=events", "--expect-status=200"], "leave --expect-status out"),
        (["-XHEAD", "--expect-body=done"], "leave --expect-body out"),
        (["--expect-body", ""], "--expect-body"),
        (["--protocol=websocket", "-XPOST"], "leave --method out"),
        (["--tune", "--scenario=reload"], "leave reload out"),
        (["--url", "http://localhost:99999/"], "write a port"),
        (["--verify", " "], "write a shell command"),
        (["--tune", "--scenario=evict"], "leave evict out"),
        (["--report", "/dev/null/report.html"], "cannot write --report"),
    ] {
        drill(&options, &["true"]).gives_up(reason);
    }
}

#[test]
fn a_drill_needs_a_server_or_a_url_and_not_both() {
    drill(&[], &[]).gives_up("COMMAND");
    drill(&["--url", "http://localhost/"], &[]).gives_up("--during");
    drill(&["--url", "http://localhost/", "--during", "true"], &["true"])
        .gives_up("cannot be used");
}

#[test]
fn options_are_read_as_people_type_them() {
    for grace in ["30", "1m30s"] {
        let options =
            ["--lag", "1.5 S", "--grace", grace, "--method", "post", "--scenario", "Rolling"];
        drill(&options, &["no-such-server"]).gives_up("cannot run \"no-such-server\"");
    }
}

#[test]
fn a_server_that_ends_at_once_is_quoted() {
    drill(&["--json"], &["sh", "-c", "echo no database; exit 7"])
        .gives_up("ended before it was ready (exit status: 7)")
        .gives_up("| no database");
}

#[test]
fn a_server_that_ignores_its_port_is_told_so() {
    drill(&["--ready-timeout", "200ms"], &["sleep", "60"]).gives_up("make the server use $PORT");
}

#[test]
fn a_command_that_is_written_wrongly_gets_a_tip() {
    drill(&["./server", "--port", "1"], &[]).gives_up("lameduck drill -- ./server");
    drill(&[], &["node server.js"]).gives_up("-- sh -c 'node server.js'");
    drill(&[], &["VAR=1", "./server"]).gives_up("-- env VAR=1 ./server");
}
