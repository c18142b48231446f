//! A wait for scripts. It names no job but the one that waited, and those on which that depends.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::job::WaitExplanation;
use crate::model::Text;
use crate::model::time::Time;
use crate::output::table::Cell;
use crate::policy::multifactor::Term;
use crate::queue::limits::words::fits::option;
use crate::queue::waits::WaitState;
use crate::queue::waits::contest::Contender;
use crate::queue::waits::outlook::Trial;

/// The priority and its terms, under the names that `queue` gives them.
pub struct PriorityJson<'a>(pub Option<&'a Contender>);

impl Serialize for PriorityJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut fields, points) = (serializer.serialize_map(None)?, self.0.and_then(|own| own.points));
        fields.serialize_entry("priority", &points.map(|points| points.priority()))?;
        for term in Term::ALL {
            match term {
                Term::Nice => fields.serialize_entry("nice", &points.and(self.0).map(|own| own.job.ask.nice())),
                _ => fields.serialize_entry(&format!("{}_points", term.name()), &points.map(|points| points[term])),
            }?;
        }
        fields.serialize_entry("inferred", &self.0.map(|own| own.job.unexplained != 0))?;
        fields.end()
    }
}

#[derive(Serialize)]
pub struct WaitJson<'a> {
    job_label: &'a str,
    submit: Cell,
    eligible: Option<Cell>,
    start: Option<Cell>,
    waited_seconds: i64,
    ineligible_seconds: Option<i64>,
    ineligible_for: Vec<&'static str>,
    depends_on: Vec<&'a str>,
    limit_seconds: Option<i64>,
    limits: Option<&'a [Text]>,
    reserved_seconds: Option<i64>,
    place: Option<usize>,
    places: Option<usize>,
    behind_by: Option<&'static str>,
    #[serde(flatten)]
    priority: PriorityJson<'a>,
    passed: Option<usize>,
    passed_by: Option<BTreeMap<&'static str, usize>>,
    room_at_limits: Option<Cell>,
    estimated_start: Option<Cell>,
    earliest_start: Option<Cell>,
    latest_start: Option<Cell>,
    estimated_from: Option<&'static str>,
    ranges_held: Option<f64>,
    no_estimate: Option<&'static str>,
    changes: Option<Vec<ChangeJson>>,
}

#[derive(Serialize)]
struct ChangeJson {
    change: String,
    helps: Option<bool>,
    estimated_start: Option<Cell>,
}

impl<'a> WaitJson<'a> {
    pub fn new(it: &'a WaitExplanation) -> Self {
        let (wait, queued, outlook, standing) = (&it.wait, it.queued.as_ref(), it.outlook.as_ref(), it.standing());
        let (time, estimate) =
            (|time: Time| Cell::time(time, it.cluster.zone), outlook.and_then(|own| own.forecast.ok()));
        let change = |trial: &Trial| ChangeJson {
            change: option(&trial.change),
            helps: trial.helps,
            estimated_start: trial.estimate.map(|own| time(own.start)),
        };
        let mut passed_by = BTreeMap::new();
        for (cause, count) in queued.iter().flat_map(|queued| &queued.passed) {
            *passed_by.entry(cause.name().unwrap_or("unknown")).or_default() += count;
        }
        Self {
            job_label: &wait.run.job_label,
            submit: time(wait.submit),
            eligible: wait.run.eligible.and(wait.eligible).map(time),
            start: (wait.state == WaitState::Started).then(|| time(wait.until)),
            waited_seconds: wait.seconds(),
            ineligible_seconds: wait.ineligible_seconds(),
            ineligible_for: wait.obstacles.iter().map(|obstacle| obstacle.name()).collect(),
            depends_on: it.awaited.iter().map(|one| one.label.as_str()).collect(),
            limit_seconds: queued.map(|queued| queued.limit_seconds),
            limits: queued.map(|queued| queued.limits.as_slice()),
            reserved_seconds: queued.map(|queued| queued.reserved_seconds),
            place: standing.map(|standing| standing.place.0),
            places: standing.map(|standing| standing.place.1),
            behind_by: standing.and_then(|standing| standing.ahead.first()?.0.name()),
            priority: PriorityJson(standing.map(|standing| &standing.own)),
            passed: queued.map(|_| passed_by.values().sum()),
            passed_by: queued.map(|_| passed_by),
            room_at_limits: outlook.and_then(|outlook| outlook.room).map(time),
            estimated_start: estimate.map(|own| time(own.start)),
            earliest_start: estimate.map(|own| time(own.earliest)),
            latest_start: estimate.map(|own| time(own.latest)),
            estimated_from: estimate.map(|own| own.basis.name()),
            ranges_held: estimate.and_then(|own| own.part_held),
            no_estimate: outlook.and_then(|own| own.forecast.err()).map(|lack| lack.why()),
            changes: outlook.map(|outlook| outlook.trials.iter().map(change).collect()),
        }
    }
}
