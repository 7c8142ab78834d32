//! The listener stays open until every regular health checker has learned of the drain, if the grace
//! period allows that. If it does not, the report says so.

use super::Case;
use crate::simulation::deploy::{Balancer, Sending, Source, Stop, ms};

/// So many checks before a drain show that a checker is regular.
const REGULAR: usize = 3;

pub(super) fn check(case: &mut Case) {
    let (scenario, history) = (case.scenario, case.history);
    let (Some(signalled), Some(report)) = (history.signalled, &history.report) else { return };
    for (index, balancer) in scenario.balancers.iter().enumerate() {
        let Balancer::Checking { interval, failures, .. } = *balancer else { continue };
        let checks = case.calls().filter(|(_, call)| call.source == Source::Checker(index));
        let passed = checks.clone().filter(|(_, call)| call.status() == Some(200));
        let failed =
            checks.filter(|(_, it)| it.status() == Some(503) && it.answered >= Some(signalled));
        let Some((last_id, last_passed)) = passed.clone().last() else { continue };
        if passed.count() < REGULAR || failed.clone().count() >= failures {
            continue;
        }

        // The last quarter of the grace is for the requests under way and for the clean-up.
        let told_at = last_passed.sent + interval * failures as u32;
        let fits = told_at < case.stop_at() + scenario.grace * 7 / 10;
        let has_gone_quiet = failed.clone().count() > 0 && has_traffic_stopped(case, index);
        let calls = [last_id].into_iter().chain(failed.map(|(id, _)| id));
        let settings = &scenario.settings;
        if case.stop() == Stop::CtrlC {
            case.exception("Ctrl-C waits for no health checker");
        } else if settings.drain_max.is_some()
            || settings.drain_quiet.is_some_and(|it| it.is_zero())
        {
            case.exception("DRAIN_MAX, or a DRAIN_QUIET of 0, ends the wait");
        } else if case
            .was_paused(signalled.saturating_sub(interval * REGULAR as u32), history.ended)
        {
            case.exception("a pause of the process hides that a checker is regular");
        } else if has_gone_quiet {
            case.exception("a checker's traffic has stopped after a failed check");
        } else if fits {
            case.violation("the listener closed before a checker was told", calls);
        } else if report.notes().any(|note| note.contains("check")) {
            case.exception("a checker is too slow for the grace period");
        } else {
            case.violation("a checker could not be told, and the report does not say so", calls);
        }
    }
}

/// Whether this load balancer has sent requests, and none for 5 s before the listener closed.
fn has_traffic_stopped(case: &Case, balancer: usize) -> bool {
    let is_its_own = |source| matches!(source, Source::Group(group) if case.scenario.groups[group].balancer == balancer);
    let own = case.calls().filter(|(_, call)| is_its_own(call.source));
    let closed = case.history.listener_closed;
    // A request whose client gave up while it was on its way has no time of arrival, but it arrives.
    let arrivals = own.filter_map(|(_, call)| {
        let was_on_its_way =
            call.client.patience.is_some() && call.client.sending == Sending::AtOnce;
        call.head_arrived.or(was_on_its_way.then(|| call.sent + call.client.delay))
    });
    let last = arrivals.filter(|&at| Some(at) < closed).max();
    last.is_some_and(|last| Some(last + ms(5_000)) <= closed)
}
