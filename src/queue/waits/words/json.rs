//! A wait for scripts. It names no job but the one that waited.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::job::Story;
use crate::fairshare::explain::words::json::merged;
use crate::model::time::Time;
use crate::output::table::Cell;
use crate::policy::multifactor::Term;
use crate::queue::limits::words::fits::option;
use crate::queue::waits::WaitState;
use crate::queue::waits::contest::{Contender, OrderCause};
use crate::queue::waits::outlook::Trial;

/// The priority and its terms, under the names that `queue` gives them.
pub(super) fn priority(contender: Option<&Contender>) -> Value {
    let points = contender.and_then(|contender| contender.points);
    let mut fields = Map::from_iter([("priority".into(), json!(points.map(|points| points.priority())))]);
    for term in Term::ALL {
        match term {
            Term::Nice => fields.insert("nice".into(), json!(points.and(contender).map(|own| own.job.nice))),
            _ => fields.insert(format!("{}_points", term.name()), json!(points.map(|points| points[term]))),
        };
    }
    fields.insert("inferred".into(), json!(contender.map(|contender| contender.job.is_nice_inferred)));
    fields.into()
}

fn by_name(counts: &[(OrderCause, usize)]) -> BTreeMap<&'static str, usize> {
    let mut sums = BTreeMap::new();
    for (cause, count) in counts {
        *sums.entry(cause.name().unwrap_or("unknown")).or_default() += count;
    }
    sums
}

pub fn of_wait(story: &Story) -> Value {
    let (wait, queued, outlook, standing) =
        (&story.wait, story.queued.as_ref(), story.outlook.as_ref(), story.standing());
    let time = |time: Option<Time>| time.map(|time| Cell::time(time, story.cluster.zone));
    let estimate = outlook.map(|outlook| outlook.estimate).unwrap_or_default();
    let trial = |trial: &Trial| json!({ "change": option(&trial.change), "helps": trial.helps, "estimated_start": time(trial.estimate.start) });
    let head = json!({
        "job_label": wait.run.job_label,
        "submit": time(Some(wait.submit)),
        "eligible": time(wait.eligible.filter(|_| wait.run.eligible.is_some())),
        "start": time((wait.state == WaitState::Started).then_some(wait.until)),
        "waited_seconds": wait.seconds(),
        "ineligible_seconds": wait.ineligible_seconds(),
        "ineligible_for": wait.obstacles.iter().map(|obstacle| obstacle.name()).collect::<Vec<_>>(),
        "limit_seconds": queued.map(|queued| queued.limit_seconds),
        "limits": queued.map(|queued| &queued.limits),
        "place": standing.map(|standing| standing.place.0),
        "places": standing.map(|standing| standing.place.1),
        "behind_by": standing.and_then(|standing| standing.ahead.first()?.0.name()),
    });
    let tail = json!({
        "passed": queued.map(|queued| queued.passed.iter().map(|(_, count)| count).sum::<usize>()),
        "passed_by": queued.map(|queued| by_name(&queued.passed)),
        "room_at_limits": time(outlook.and_then(|outlook| outlook.room)),
        "estimated_start": time(estimate.start),
        "earliest_start": time(estimate.earliest),
        "latest_start": time(estimate.latest),
        "changes": outlook.map(|outlook| outlook.trials.iter().map(trial).collect::<Vec<_>>()),
    });
    merged([head, priority(standing.map(|standing| &standing.own)), tail])
}
