//! Each diagnosis is true of a server that is not ours: it names the one step that was left out,
//! and goes when the step is put back.

use crate::{Ended, QUICK, SERVERS, command, node, quick};

const PYTHON: [&str; 3] = ["sh", "-c", "exec python3 -m http.server $PORT --bind 127.0.0.1"];
const GUNICORN: [&str; 6] =
    ["env", "PYTHONDONTWRITEBYTECODE=1", "gunicorn", "--chdir", SERVERS, "wsgi:app"];

/// Requests that are still running when the Node server's delay is over.
const SLOW: [&str; 2] = ["--path", "/?ms=2000"];

#[test]
#[ignore = "needs node"]
fn a_server_with_every_step_passes_with_no_warning() {
    let result = node("none", &[&SLOW[..], &["--json"]].concat()).exits(0).json();
    assert_eq!(result["failed"], 0);
    assert_eq!(result["warnings"], serde_json::json!([]));
}

#[test]
#[ignore = "needs node"]
fn closing_the_listener_at_sigterm_is_named() {
    let diagnosis = ["refused connections", "after SIGTERM: keep accepting"];
    node("closes-at-once", &[]).exits(1).says(&diagnosis);
}

#[test]
#[ignore = "needs node"]
fn answering_503_while_draining_is_named() {
    let diagnosis = ["answered 503", "after SIGTERM: fail readiness alone"];
    node("answers-503", &[]).exits(1).says(&diagnosis);
}

#[test]
#[ignore = "needs node"]
fn exiting_with_requests_under_way_is_named() {
    let remedy = "after SIGTERM: finish the requests under way";
    node("exits-early", &SLOW).exits(1).says(&["dropped requests", remedy]);
    node("cuts-responses", &SLOW).exits(1).says(&["cut responses short", remedy]);
}

#[test]
#[ignore = "needs node"]
fn never_saying_close_is_named_even_if_no_request_met_the_close() {
    node("never-says-close", &[]).says(&["warning: kept-alive", "`Connection: close`"]);
}

#[test]
#[ignore = "needs node"]
fn outliving_the_grace_is_named() {
    node("never-exits", &[&SLOW[..], &["--grace", "1s"]].concat())
        .exits(1)
        .says(&["after SIGKILL: finish within the grace"])
        .says(&["killed at the end of the grace period"])
        .says(&["warning: a replica was still running"]);
}

#[test]
#[ignore = "needs node"]
fn being_ready_too_soon_is_named() {
    let diagnosis = ["answered 503", "after it was ready: fail readiness until"];
    node("ready-too-soon", &[]).exits(1).says(&diagnosis);
}

#[test]
#[ignore = "needs node"]
fn a_crash_is_not_blamed_on_the_shutdown() {
    let ended = node("crashes", &[]);
    ended.exits(1).says(&["the server exited unasked"]).says(&["exit status: 3"]);
    assert!(!ended.stdout.contains("SIGTERM"), "{}", ended.stdout);
}

#[test]
#[ignore = "needs node"]
fn a_server_that_waits_for_kept_alive_clients_is_told_to_close_and_not_to_wait_longer() {
    node("never-says-close-and-waits", &["--path", "/?ms=300", "--grace", "2s"])
        .exits(1)
        .says(&["  - ", "after SIGKILL: answer with `Connection: close`"])
        .says(&["warning: a replica was still running", "`Connection: close`"])
        .never_says("raise it");
}

#[test]
#[ignore = "needs node"]
fn a_server_that_finishes_and_then_raises_the_signal_is_not_told_to_handle_it() {
    node("raises-the-signal-again", &[]).exits(1).says(&["keep accepting"]).never_says("died of");
}

#[test]
#[ignore = "needs node"]
fn the_stop_signal_can_be_chosen_and_is_named() {
    let server = ["node", &format!("{SERVERS}/node.js"), "answers-503"];
    let options = [&QUICK[..], &["--stop-signal", "quit"]].concat();
    Ended::of(command(&options, &server).env("STOP_SIGNAL", "SIGQUIT"))
        .says(&["answered 503", "after SIGQUIT"])
        .never_says("SIGTERM");
}

#[test]
#[ignore = "needs python3"]
fn pythons_http_server_dies_of_sigterm_and_a_sleep_before_it_helps() {
    quick(&[], &PYTHON)
        .exits(1)
        .says(&["refused connections", "keep accepting", "--pre-stop 'sleep 2'"])
        .says(&["warning: a replica died of SIGTERM"]);
    quick(&["--pre-stop", "sleep 2"], &PYTHON).exits(0);
}

#[test]
#[ignore = "needs gunicorn"]
fn the_advice_for_gunicorn_can_be_followed() {
    quick(&[], &GUNICORN).exits(1).says(&["  - ", "--pre-stop 'sleep 2'"]);
    quick(&["--pre-stop", "sleep 2"], &GUNICORN).exits(0);
}

#[test]
#[ignore = "needs gunicorn"]
fn tuning_finds_the_sleep_that_gunicorn_needs() {
    let result = quick(&["--tune", "--json"], &GUNICORN).exits(0).json();
    let tune = &result["tune"];
    assert_eq!(tune["trials"][0]["delay_ms"], 0);
    assert_ne!(tune["trials"][0]["failed"], 0);
    assert!(tune["delay_ms"].as_u64() > Some(0), "{tune}");
    assert!(tune["settings"][0].as_str().unwrap().contains("preStop"), "{tune}");
}
