//! Answers that are ended properly, but too early.

use crate::live::{live, serve};
use crate::protocols::run;

const EXPECT: &str = "--expect-body=[DONE]";

#[test]
#[ignore = "needs node"]
fn a_stream_that_a_drain_ends_early_is_warned_of() {
    for protocol in ["http1", "events"] {
        run(protocol, "ends-early", &["--protocol", protocol, "--path=/words"])
            .exits(0)
            .says(&["answers may have been cut short"])
            .says(&["warning:", "much shorter", "11 bytes", "--expect-body"]);
    }
}

#[test]
#[ignore = "needs node"]
fn a_stream_that_lacks_the_expected_text_fails_in_every_protocol() {
    for protocol in ["http1", "http2", "events"] {
        run(protocol, "ends-early", &["--protocol", protocol, "--path=/words", EXPECT])
            .exits(1)
            .says(&["--expect-body", "after SIGTERM: finish the requests under way"])
            .never_says("no shutdown was under way");
    }
}

#[test]
fn a_text_that_no_answer_has_stops_the_drill_before_it_deploys() {
    let (url, _seen) = serve("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\na [DONE] b");
    live(&url, "true", &[EXPECT]).exits(0);
    live(&url, "true", &["--expect-body=done"])
        .exits(1)
        .says(&["stopped before deploying"])
        .says(&["check --path and --expect-body"]);
}
