//! The listener stays open until every regular health checker has learned of the drain, if the grace
//! period allows that. If it does not, the report says so.

use super::Case;
use crate::simulation::deploy::{Balancer, Source, Stop};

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
        } else if fits {
            case.violation("the listener closed before a checker was told", calls);
        } else if report.notes().any(|note| note.contains("check")) {
            case.exception("a checker is too slow for the grace period");
        } else {
            case.violation("a checker could not be told, and the report does not say so", calls);
        }
    }
}
