//! Work is cut only because a SIGKILL is due, and the clean-up always runs before it.

use super::Case;
use crate::simulation::deploy::Stop;

pub(super) fn check(case: &mut Case) {
    let (history, grace) = (case.history, case.scenario.grace);
    let is_second_ctrl_c = case.stop() == Stop::CtrlC
        && case.scenario.instances[case.instance].second_signal_at.is_some();
    if history.cleaned_up.is_none() || history.report.is_none() {
        if case.was_paused(case.stop_at(), case.stop_at() + grace) {
            case.exception("the process is paused while its grace period runs");
        } else {
            case.violation("SIGKILL came before the end of the clean-up", []);
        }
    } else if case.has_failed() && case.work_ended() < case.stop_at() + grace * 8 / 10 {
        if is_second_ctrl_c {
            case.exception("a second Ctrl-C abandons the work");
        } else {
            case.violation("work was abandoned while there was time for it", []);
        }
    }
}
