//! The spans of a drain.

use crossbeam_channel::unbounded;
use lameduck::Router;

use crate::recorder::{self, Closed, trace_with};
use support::{App, config, get, ms};

/// The path and the error of each span that has one.
pub fn errors(trace: &[Closed]) -> Vec<String> {
    let line = |span: &Closed| Some(format!("{}: {}", span.path, span.field("error")?));
    trace.iter().filter_map(line).collect()
}

#[test]
fn a_drain_is_one_trace_that_is_whole_when_wait_returns() {
    recorder::install();
    let app = App::start(config(), Router::new());
    let addr = app.addr;
    app.life.on_drain("late request", move |_| {
        get(addr, "/");
        Ok(())
    });
    app.life.on_stop("pool", |_| Ok(()));
    app.life.on_stop("broker", |_| Ok(()));
    // A caller's span does not become the drain's parent.
    tracing::info_span!("caller").in_scope(|| app.life.drain());
    app.life.wait();

    let trace = trace_with("hook", "late request");
    let expected = [
        "drain > announce > late request",
        "drain > announce",
        "drain > keep serving",
        "drain > stop accepting",
        "drain > finish",
        "drain > clean up > broker",
        "drain > clean up > pool",
        "drain > clean up",
        "drain",
    ];
    assert_eq!(Vec::from_iter(trace.iter().map(|span| &span.path)), expected);
    assert_eq!(errors(&trace), [""; 0]);
    assert_eq!(trace[2].field("requests"), Some("1"));
    assert!(trace[2].field("last_request_ms").is_some());
    assert_eq!(trace[8].field("cause"), Some("drain()"));
}

#[test]
fn a_hook_that_fails_or_panics_marks_its_span() {
    recorder::install();
    let app = App::start(config(), Router::new());
    app.life.on_drain("refused", |_| Err("no".into()));
    app.life.on_stop("broken", |_| panic!("as asked"));
    app.life.drain();
    app.life.wait();
    let expected = [
        "drain > announce > refused: failed: no",
        "drain > clean up > broken: panicked: as asked",
        "drain: abandoned the hook `broken` panicked: as asked",
    ];
    assert_eq!(errors(&trace_with("hook", "refused")), expected);
}

#[test]
fn a_hook_that_hangs_keeps_no_span_open() {
    recorder::install();
    let app = App::start(config().grace(ms(4000)), Router::new());
    let (_release, released) = unbounded::<()>();
    let also = released.clone();
    app.life.on_drain("stuck", move |_| Ok(also.recv()?));
    app.life.on_stop("stuck too", move |_| Ok(released.recv()?));
    app.life.drain();
    app.life.wait();
    let expected = [
        "drain > announce > stuck: was still running when its step ended",
        "drain > announce: was cut short",
        "drain > clean up > stuck too: was still running when its step ended",
        "drain > clean up: was cut short",
        "drain: abandoned the hook `stuck too` did not end in time",
    ];
    assert_eq!(errors(&trace_with("hook", "stuck")), expected);
}
