//! The drill on lameduck itself.

use std::fs;

use serde_json::json;

use crate::{Ended, QUICK, command, drill};
use support::Testbed;

const SHORT_DRAIN: [(&str, &str); 1] = [("LAMEDUCK_DRAIN_MIN", "1s")];
const NO_DRAIN: [(&str, &str); 2] = [("LAMEDUCK_DRAIN_MIN", "0"), ("LAMEDUCK_DRAIN_MAX", "0")];

fn testbed() -> [&'static str; 1] {
    [Testbed::path().to_str().unwrap()]
}

fn quick_with(settings: &[(&str, &str)], options: &[&str]) -> Ended {
    Ended::of(command(&[&QUICK, options].concat(), &testbed()).envs(settings.iter().copied()))
}

#[test]
fn with_every_default_only_sigkill_costs_a_request() {
    let ended = drill(&["--json"], &testbed());
    let result = ended.exits(0).json();
    assert_eq!(ended.stderr, "");
    assert_eq!(result["failed"], 0);
    assert_eq!(result["warnings"], json!([]));

    let scenarios = result["scenarios"].as_array().unwrap().iter();
    let seen = scenarios.map(|each| {
        let left = each["left_ms"].as_array().unwrap().len();
        (each["name"].as_str().unwrap(), left, each["lost"] != 0)
    });
    let expected = [
        ("rolling", 3, false),
        ("scale-down", 2, false),
        ("node-drain", 2, false),
        ("evict", 0, true),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
}

#[test]
fn without_its_wait_for_routing_the_same_server_fails() {
    quick_with(&NO_DRAIN, &[]).exits(1).says(&[
        "refused connections",
        "after SIGTERM: keep accepting until routing has caught up; set LAMEDUCK_DRAIN_MIN=2s",
    ]);
}

#[test]
fn sigterm_waits_for_the_pre_stop_hook() {
    let hook = r#"test "$LAMEDUCK_ADDR" = "127.0.0.1:$PORT" && sleep 2"#;
    let result = quick_with(&NO_DRAIN, &["--json", "--pre-stop", hook]).json();
    assert!(result["scenarios"][0]["left_ms"][0].as_u64() >= Some(2000), "{result}");
    assert!(!result.to_string().contains("refused"), "{result}");
}

#[test]
fn a_pre_stop_hook_that_fails_is_reported() {
    quick_with(&SHORT_DRAIN, &["--pre-stop", "exit 4"])
        .exits(0)
        .says(&["warning: --pre-stop failed (exit status: 4)"]);
}

#[test]
#[ignore = "needs curl"]
fn offline_as_the_hook_loses_nothing() {
    let hook = "curl -fsS --noproxy '*' $LAMEDUCK_ADMIN_ADDR/offline";
    let result = quick_with(&SHORT_DRAIN, &["--json", "--pre-stop", hook]).exits(0).json();
    assert_eq!(result["warnings"], json!([]));
}

#[test]
fn only_verify_can_fail_an_eviction() {
    let evict = |verify| {
        drill(&["--scenario", "evict", "--lag", "500ms", "--json", "--verify", verify], &testbed())
    };
    let passed = evict("echo $DRILL_ACCEPTED");
    let result = passed.exits(0).json();
    let [sent, lost] = ["sent", "lost"].map(|count| result[count].as_u64().unwrap());
    assert_ne!(lost, 0);
    assert_eq!(passed.stderr, format!("{}\n", sent - lost));

    assert_eq!(evict("false").exits(1).json()["scenarios"][0]["verified"], false);
}

#[test]
fn a_passing_drill_says_so_first_and_then_explains_the_deliberate_kill() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let options = ["--scenario=evict", "--report", file.path().to_str().unwrap()];
    let ended = quick_with(&SHORT_DRAIN, &options);
    assert!(ended.exits(0).stdout.starts_with("The deploy lost nothing.\n"), "{}", ended.stdout);
    ended.says(&["killed on purpose", "no shutdown code can save"]);
    ended.says(&["scale-down", "all replicas but one"]);

    let page = fs::read_to_string(file.path()).unwrap();
    for wanted in [">The deploy lost nothing.</h1>", "on purpose", r#"<path class="killed""#] {
        assert!(page.contains(wanted), "no {wanted:?} in\n{page}");
    }
    assert!(!page.contains(r#"class="failure""#), "{page}");
}

#[test]
fn an_eviction_does_not_hide_a_wrong_path() {
    drill(&["--scenario", "evict", "--lag", "500ms", "--path", "/wrong"], &testbed())
        .exits(0)
        .says(&["warning: not all", "answered 404", "check --path"]);
}

#[test]
fn a_route_that_is_too_slow_is_not_blamed_on_the_shutdown() {
    let ended = quick_with(&SHORT_DRAIN, &["--path", "/sleep?ms=400", "--timeout", "100ms"]);
    ended.exits(1).says(&["let requests time out", "no shutdown was under way"]);
    assert!(!ended.stdout.contains("fail readiness"), "{}", ended.stdout);
}

#[test]
fn tuning_finds_the_floor_that_covers_the_lag() {
    // With no quiet period, only the floor keeps the listener open.
    let result =
        quick_with(&[("LAMEDUCK_DRAIN_QUIET", "0")], &["--tune", "--json"]).exits(0).json();
    let tune = &result["tune"];
    let delay = tune["delay_ms"].as_u64().unwrap();
    assert_eq!(
        tune["settings"][0],
        format!("LAMEDUCK_DRAIN_MIN={}s", delay.max(500) as f64 / 1000.0)
    );
    for trial in tune["trials"].as_array().unwrap() {
        assert_eq!(trial["failed"] == 0, trial["delay_ms"].as_u64() >= Some(delay), "{tune}");
    }
}

#[test]
fn tuning_at_a_dense_rate_advises_a_floor_that_covers_the_lag_with_no_traffic() {
    let tune = &quick_with(&[], &["--tune", "--json"]).exits(0).json()["tune"];
    assert_eq!(tune["delay_ms"], 0);
    assert_eq!(tune["settings"][0], "LAMEDUCK_DRAIN_MIN=0.5s");
    let reason = tune["reason"].as_str().unwrap();
    assert!(reason.contains("steady traffic") && reason.contains("500 ms"), "{reason}");
}

#[test]
fn a_load_balancer_that_learns_only_by_health_checks_loses_nothing() {
    quick_with(&SHORT_DRAIN, &["--health-interval=200ms"]).exits(0).never_says("readiness");
}

#[test]
fn event_streams_are_ended_properly() {
    quick_with(&SHORT_DRAIN, &["--protocol=events", "--path=/events"])
        .exits(0)
        .says(&["streams ended properly"])
        .never_says(" 0 streams");
}

#[test]
fn the_report_marks_every_failure_and_step_and_shows_neither_markup_nor_secrets() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let options = ["--json", "--report", file.path().to_str().unwrap(), "-H", "X-Key: secret"];
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("<script>");
    std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
    let server = [program.to_str().unwrap(), "-c", "DB=pg://ada:secret@db exec $0", testbed()[0]];
    let options = [&options[..], &["--path=/?key=secret", "--ready-path=/?key=secret"]].concat();
    let result = Ended::of(command(&[&QUICK[..], &options].concat(), &server).envs(NO_DRAIN));
    let page = fs::read_to_string(file.path()).unwrap();

    let marks = page.matches(r#"<path class="failure""#).count();
    assert_eq!(result.exits(1).json()["failed"], marks);
    for wanted in ["replica 2", "SIGTERM", "exit 0", "6</text>", "&lt;script> …", "clean up"] {
        assert!(page.contains(wanted), "no {wanted:?} in\n{page}");
    }
    for unwanted in ["<script", "src=", "href=", "secret"] {
        assert!(!page.contains(unwanted), "{unwanted:?} in\n{page}");
    }
}

#[test]
fn a_restart_on_an_inherited_socket_loses_nothing() {
    let result = drill(&["--json", "--scenario=socket-restart"], &testbed()).exits(0).json();
    assert_eq!(result["failed"], 0);
}

#[test]
fn a_reload_loses_nothing() {
    let mut command = command(&["--json", "--scenario=reload"], &testbed());
    let result = Ended::of(command.env("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP")).exits(0).json();
    assert_eq!(result["failed"], 0);
}
