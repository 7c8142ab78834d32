//! What is wrong with a server, or with the drill's options, even when no request failed.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use super::diagnosis::{crashed, is_before_shutdown, never_asked_clients_to_leave};
use super::finding::close_notice;
use crate::cli::Scenario;
use crate::record::{Event, Fault, Run, Sample, Timeline, counted, format_duration};

/// A process that ends of its stop signal as soon as this cannot have shut down first. Servers
/// that do shut down and then raise the signal again take longer: uvicorn waits for 100 ms.
const INSTANT_EXIT: Duration = Duration::from_millis(80);

/// Requests sent in this time after the load began show the usual latency.
const BASELINE: Duration = Duration::from_millis(500);

/// A request has stalled if it took this much more than twice the usual time.
const STALL: Duration = Duration::from_secs(2);

pub fn warnings(run: &Run) -> BTreeSet<String> {
    let of_run = [unsent, unjudged, stall, short_answers, only_gaps, lucky_restart];
    let mut warnings: BTreeSet<_> = of_run.iter().filter_map(|warn| warn(run)).collect();
    warnings.extend(run.samples.iter().filter_map(|sample| redirect(run, sample)));
    for (replica, timeline) in run.timelines.iter().enumerate() {
        warnings
            .extend(timeline.events.iter().filter_map(|(_, event)| of_event(run, replica, *event)));
        warnings.extend(died_of_signal(run, replica));
        if never_asked_clients_to_leave(run, replica) && !timeline.has(Event::GraceExpired) {
            warnings.insert(format!(
                "kept-alive connections outlasted routing and were closed with no notice, which \
                 loses a request now and then: {} while draining",
                close_notice(run.options.protocol())
            ));
        }
    }
    warnings
}

fn of_event(run: &Run, replica: usize, event: Event) -> Option<String> {
    let (timeline, options) = (&run.timelines[replica], &run.options);
    let (stop, reload) = (options.stop_signal.name, options.reload_signal.name);
    // A query may hold a secret, and warnings go into the report.
    let ready_path = options.ready_path().split('?').next()?;
    Some(match event {
        // On one host nothing reads the route, so it is missed only if it was asked for.
        Event::NoReadinessRoute(status)
            if !run.is_on_one_host() || options.ready_path.is_some() =>
        {
            format!(
                "{ready_path} answers {status}, so readiness was not tested: name the server's \
                 readiness route with --ready-path"
            )
        }
        Event::ReadinessPassed if never_failed_readiness(timeline) => format!(
            "readiness ({ready_path}) kept passing during the shutdown, so a load balancer that \
             relies on health checks (see --health-interval) would lose requests: fail it first"
        ),
        Event::PreStopFailed(status) => format!("--pre-stop failed ({status})"),
        Event::GraceExpired if never_asked_clients_to_leave(run, replica) => format!(
            "a replica was still running at the end of the grace, with kept-alive connections in \
             use, and got SIGKILL: {} while draining, and see that {stop} reaches the server",
            close_notice(options.protocol())
        ),
        Event::GraceExpired => format!(
            "a replica was still running at the end of the grace, and got SIGKILL: exit once the \
             work is done, and see that {stop} reaches the server"
        ),
        Event::ReloadUnseen => format!(
            "no process was seen to be replaced after {reload}, so unless the server reloads in \
             place, nothing was proved: check --reload-signal"
        ),
        Event::ReloadOverdue => format!(
            "the reload had not finished at the end of the grace after {reload}: see that the new \
             processes start, and that the old ones exit"
        ),
        Event::Exited(status) if crashed(timeline) => {
            format!("a replica exited unasked ({status})")
        }
        _ => return None,
    })
}

/// A server with no readiness route has a warning of its own.
fn never_failed_readiness(timeline: &Timeline) -> bool {
    let mut events = timeline.events.iter();
    !events.any(|(_, event)| matches!(event, Event::ReadinessFailed | Event::NoReadinessRoute(_)))
}

fn died_of_signal(run: &Run, replica: usize) -> Option<String> {
    let (timeline, stop) = (&run.timelines[replica], run.options.stop_signal);
    let (exited, status) = timeline.exit()?;
    let did_not_shut_down = timeline.has(Event::NoSignalHandler)
        || exited - timeline.when(Event::StopSignal)? < INSTANT_EXIT;
    let lost = run.samples_of(replica).any(|sample| sample.outcome.is_err());
    (status.signal() == Some(stop.signal.as_raw()) && did_not_shut_down && lost).then(|| {
        format!(
            "a replica died of {}: see that the server handles the signal, and that a script which \
             starts it uses `exec`",
            stop.name
        )
    })
}

fn redirect(run: &Run, sample: &Sample) -> Option<String> {
    let status = sample.status.filter(|status| (300..400).contains(status) && *status != 304)?;
    run.options.expect_status.is_empty().then(|| {
        format!(
            "requests got the redirect {status}, which passes but may never have reached your \
             handler: check --path and --header, or say what passes with --expect-status"
        )
    })
}

fn unsent(run: &Run) -> Option<String> {
    (run.unsent > 0 && run.reached_its_rate()).then(|| {
        format!("this machine was too busy to send {} requests of {}", run.unsent, run.name())
    })
}

fn unjudged(run: &Run) -> Option<String> {
    let count = run.samples.iter().filter(|sample| run.may_have_caused(sample)).count();
    (count > 0 && !run.is_eviction()).then(|| {
        format!(
            "{} of {} failed while the drill was short of CPU, which does not count against the \
             server: lower --rate, or use a machine that is less busy",
            counted(count, "request"),
            run.name()
        )
    })
}

/// A server can end a response early and yet properly, and then only the length gives it away.
pub fn short_answers(run: &Run) -> Option<String> {
    if run.options.expect_body.is_some() {
        return None;
    }
    // A slow answer may not have ended before the deploy, so those after it show the length too.
    let over = run
        .timelines
        .iter()
        .find_map(|timeline| timeline.when(Event::CommandEnded).or(timeline.when(Event::Reloaded)));
    let streams = run.closures.iter().filter_map(|closure| closure.answer.as_ref());
    let answers = run.samples.iter().chain(streams).filter(|sample| sample.length.is_some());
    let (before, rest): (Vec<&Sample>, Vec<&Sample>) =
        answers.partition(|it| is_before_shutdown(run, it));
    let (after, during): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|it| over.is_some_and(|over| it.sent > over));
    let shortest = |answers: &[&Sample]| answers.iter().filter_map(|it| it.length).min();
    // A subscription has no length of its own: each one lasts until some deploy ends it.
    let after = shortest(&after).filter(|_| !run.options.protocol().is_stream());
    let usual = shortest(&before).or(after)?;
    let count = during.iter().filter_map(|it| it.length).filter(|it| it * 2 < usual).count();
    let least = shortest(&during)?;
    (count > 0).then(|| {
        format!(
            "{} had {} much shorter than any outside the deploy (down to {least} bytes, against \
             at least {usual}), as if ended early: give --expect-body the text that ends a whole \
             answer",
            run.name(),
            counted(count, "answer")
        )
    })
}

fn stall(run: &Run) -> Option<String> {
    // The time in which the drill stood still is no wait for the server.
    let wait =
        |sample: &Sample| Some(sample.latency()? - run.stalled_during(sample.sent..sample.ended));
    let first = run.samples.iter().filter(|sample| sample.sent < run.began + BASELINE);
    let usual = first.filter_map(Sample::latency).max()?;
    let slowest = run.samples.iter().filter_map(wait).max()?;
    (slowest >= usual * 2 + STALL).then(|| {
        let [usual, slowest] = [usual, slowest].map(format_duration);
        format!(
            "clients waited for up to {slowest} in {}, against {usual} before it: set --timeout to \
             what your clients allow",
            run.name()
        )
    })
}

/// A restart always closes the port, but may do so between two requests.
pub(super) fn lucky_restart(run: &Run) -> Option<String> {
    let was_refused = run.samples.iter().any(|sample| sample.outcome == Err(Fault::Refused));
    (run.scenario == Some(Scenario::Restart) && !run.stopped_early && !was_refused).then(|| {
        "the port was closed during the restart, and by chance no connection came in that time: \
         raise --rate"
            .into()
    })
}

/// With long gaps, a drill can pass because no request came while it mattered.
fn only_gaps(run: &Run) -> Option<String> {
    run.options.gaps?;
    let shutdowns = run.timelines.iter().filter_map(|timeline| {
        let end = timeline.exit()?.0.max(timeline.when(Event::Unrouted)?);
        Some(timeline.when(Event::Removed)?..end)
    });
    let shutdowns: Vec<_> = shutdowns.collect();
    let is_in_shutdown = |sample: &Sample| shutdowns.iter().any(|span| span.contains(&sample.sent));
    (!shutdowns.is_empty() && !run.samples.iter().any(is_in_shutdown))
        .then(|| format!("no request was sent during a shutdown of {}: shorten --gaps", run.name()))
}
