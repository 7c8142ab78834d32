//! Requests are served in order of arrival, unless waiting clients really give up.

use super::{Case, LATENCY};
use crate::simulation::deploy::{Call, Outcome, Route, Time};

pub(super) fn check(case: &mut Case) {
    let Some(ready) = case.history.ready else { return };
    // A pipelined request waits for the one before it, which is its client's own choice.
    let read = case.calls().filter(|(_, call)| !call.is_pipelined && !call.client.route.is_probe());
    let mut waits: Vec<_> =
        read.filter_map(|(id, it)| Some((it.client.route, it.read?.max(ready), id, it))).collect();
    waits.sort_by_key(|&(route, since, id, _)| (route, since, id));

    for of_route in waits.chunk_by(|a, b| a.0 == b.0) {
        let first_give_up = first_give_up(case, of_route[0].0);
        // Of the calls that came clearly before the current one, this waited until the latest time.
        let mut longest: Option<(Time, usize)> = None;
        let mut earlier = of_route.iter().peekable();
        for &(_, since, id, call) in of_route {
            while let Some(&(_, _, id, call)) =
                earlier.next_if(|(_, other, ..)| case.time_run(*other, since) > LATENCY)
            {
                longest = longest.max(Some((call.wait_ended(), id)));
            }
            let (Some(began), Some((until, passed))) = (call.began, longest) else { continue };
            if case.time_run(began, until) <= LATENCY {
                continue;
            } else if first_give_up.is_some_and(|at| at <= began) {
                case.exception("clients of the route have given up");
            } else {
                case.violation("a request was served before one that came earlier", [passed, id]);
            }
        }
    }
}

/// A route's own timeout counts as giving up, since it wastes the work in the same way.
fn first_give_up(case: &Case, route: Route) -> Option<Time> {
    let gave_up = |call: &Call| match call.outcome {
        Outcome::Left => Some(call.ended),
        _ if route == Route::Timed && call.status() != Some(200) => call.answered,
        _ => None,
    };
    case.calls().filter(|(_, it)| it.client.route == route).filter_map(|(_, it)| gave_up(it)).min()
}
