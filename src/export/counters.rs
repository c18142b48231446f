//! Slurm's live `GrpTRESRaw`, which a limit is measured against. A recomputed counter differs from it after a
//! purge or a `RawUsage=0`.

use foldhash::HashMap;

use crate::model::association::AssocKey;
use crate::model::listing::{ShareRow, Sshare};
use crate::model::plan::{Plan, Setting, Value};
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::tres::Tres;
use crate::model::units::Minutes;
use crate::output::prose::some_of;

/// Two counters agree if they differ by no more than this fraction, plus the minutes that `sshare` rounds away.
const TOLERANCE: f64 = 0.001;
const ROUNDING_MINUTES: f64 = 2.0;

/// The counters in a listing.
#[derive(Default)]
pub struct LiveCounters<'a>(HashMap<AssocKey, &'a Tres>);

impl<'a> LiveCounters<'a> {
    pub fn new(listing: &'a Sshare) -> Self {
        let key = |row: &ShareRow| {
            AssocKey::new(&row.account.text, &row.user.text, row.partition.as_ref().map_or("", |it| &it.text))
        };
        Self(listing.rows.iter().map(|row| (key(row), &row.tres_minutes)).collect())
    }

    /// `None` if the listing lacks it, as when `PrivateData` hides the account.
    pub fn get(&self, key: &AssocKey, tres: &str) -> Option<Minutes> {
        let mut counters = self.0.get(key)?.iter();
        counters.find(|(name, _)| name.eq_ignore_ascii_case(tres)).map(|(_, minutes)| Minutes(minutes))
    }
}

/// Says so if the counters in `listing` are not those that the plan's limits were built on.
pub fn objection(plan: &Plan, listing: &Sshare, settings: &Settings, now: Time) -> Option<String> {
    let since = plan.counters_read_at.or(plan.usage_at).map_or(now, |time| Time(time.timestamp()));
    let elapsed = (now - since).max(0) + settings.calc_period;
    let decay = if settings.half_life == 0 { 1.0 } else { (-elapsed as f64 / settings.half_life as f64).exp2() };
    let (counters, mut differing) = (LiveCounters::new(listing), Vec::new());
    // A limit of 0 is right whatever the counter reads.
    for change in plan.changes.iter().filter(|change| change.after != Value::Number(0)) {
        let (Setting::Minutes(tres), Some(planned)) = (&change.setting, change.counter) else { continue };
        let Some(Minutes(live)) = counters.get(&change.key(), tres) else { continue };
        let slack = planned as f64 * TOLERANCE + ROUNDING_MINUTES;
        let has_fallen = (live as f64) < planned as f64 * decay - slack;
        // A counter that was read from Slurm can rise only by use, which rightly comes off the balance.
        let was_too_low = plan.counters_read_at.is_none() && live as f64 > planned as f64 + slack;
        if has_fallen || was_too_low {
            differing.push(format!("{} has {live} {tres} minutes, not {planned}", change.account));
        }
    }
    (!differing.is_empty())
        .then(|| format!("Slurm's counters are not those that the limits were built on: {}", some_of(&differing, "; ")))
}
