//! Sets our usage and fairshare against `sshare`'s, association by association.

pub mod adopt;
mod diagnosis;
pub mod findings;
mod half_life;
mod judge;
mod outage;
mod pairing;
pub mod policy_checks;
pub mod reconcile;
mod renames;
mod tolerance;
pub mod walk;
pub mod words;

use self::judge::Judge;
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::model::association::{AssocKey, Shares};
use crate::model::error::Result;
use crate::model::listing::{ShareRow, Sshare};
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::BILLING;
use crate::policy::formula::Formula;
use crate::policy::formula::levels::ratio;
use crate::policy::formula::snapshot::Snapshot;
use crate::store::manifest::StoredTable;

/// A smaller difference in a factor hardly moves a job in the queue.
const FACTOR_THAT_MATTERS: f64 = 0.01;
/// A difference in usage matters from this part of the usage on, if it is also this many billing-seconds.
const USAGE_THAT_MATTERS: (f64, f64) = (0.02, 600.0);

/// In rising order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AuditVerdict {
    Match,
    /// It differs, by no more than Slurm itself leaves open.
    Explained,
    Mismatch,
}

#[derive(Debug, Clone, PartialEq)]
pub enum UsageCause {
    /// The calculation period, of this many seconds, did not end at the listing's time.
    Phase {
        period: i64,
    },
    /// Fair Tree siblings tie, and slurmctld visits them in no set order.
    Tie,
    /// Depth-oblivious reads siblings' usage as of whenever it was last asked for.
    Staleness,
    /// The user has a waiting job, so slurmctld fixed the factor while it was still charging the period.
    Walk,
    /// All usage agrees if slurmctld was not running at this time.
    Outage(Window),
    /// An unrecorded `RawUsage=0` on `key`, at any of `times`.
    Reset {
        key: AssocKey,
        times: Window,
    },
    /// Runs are charged at their stored billing, which the known weights do not give.
    Weights,
    /// All usage agrees under `slurm` seconds, where the settings have `ours`; 0 is no decay.
    HalfLife {
        slurm: i64,
        ours: i64,
    },
    /// Slurm counts jobs from before the store begins.
    OlderHistory {
        begins: Time,
    },
    /// These jobs are open in the database, past their time limit.
    Runaway {
        jobs: Vec<i64>,
    },
    /// The listing was taken this many seconds after the store's data ends.
    StaleStore {
        seconds: i64,
    },
    /// No slurm.conf was given.
    AssumedSettings,
    Shares {
        slurm: Shares,
        ours: Shares,
    },
    /// All of Slurm's factors are those of another formula than the settings name.
    Formula(Formula),
    /// The usage agrees, but the factor also depends on rows that do not, such as this one.
    Elsewhere(AssocKey),
    NotListed,
    NotStored,
    /// The evidence points to no one cause.
    Unexplained,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Figures {
    pub raw_usage: Option<f64>,
    pub fairshare: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AuditRow {
    pub key: AssocKey,
    pub depth: usize,
    pub slurm: Figures,
    pub ours: Figures,
    pub cause: Option<UsageCause>,
    pub verdict: AuditVerdict,
}

#[derive(Debug, Clone)]
pub struct Audit {
    /// The instant of our figures.
    pub at: Time,
    /// The seconds by which the listing is later than the store's data.
    pub late: i64,
    /// Our usage starts from an adopted reading, so the time before it was not checked.
    pub is_from_reading: bool,
    /// In the order of `shares`, then those that only the listing has.
    pub rows: Vec<AuditRow>,
}

impl Audit {
    pub fn count(&self, verdict: AuditVerdict) -> usize {
        self.rows.iter().filter(|row| row.verdict == verdict).count()
    }

    pub fn mismatches(&self) -> impl Iterator<Item = &AuditRow> + Clone {
        self.rows.iter().filter(|row| row.verdict == AuditVerdict::Mismatch)
    }

    /// Whether some mismatch is large enough to act on.
    pub fn matters(&self) -> bool {
        self.that_matter().next().is_some()
    }

    pub fn that_matter(&self) -> impl Iterator<Item = &AuditRow> {
        let (part, amount) = USAGE_THAT_MATTERS;
        self.mismatches().filter(move |row| {
            matches!(row.cause, Some(UsageCause::Shares { .. }))
                || row.factor_difference().abs() >= FACTOR_THAT_MATTERS
                || (row.usage_part() >= part && row.usage_difference().abs() >= amount)
        })
    }

    /// The worst of the rows' verdicts.
    pub fn verdict(&self) -> AuditVerdict {
        self.rows.iter().map(|row| row.verdict).max().unwrap_or(AuditVerdict::Match)
    }
}

/// The instant at which to set our figures against a listing: when it was taken, if the store reaches that far.
pub fn instant(data: &ClusterData, listing: &Sshare) -> Time {
    listing.taken.map_or(data.cluster.as_of, |taken| taken.min(data.cluster.as_of))
}

/// Compares `listing` with `snapshot`, which is of the listing's `instant`.
pub fn audit(data: &ClusterData, snapshot: &Snapshot, listing: &Sshare) -> Result<Audit> {
    let listing = &renames::applied(data, listing, &snapshot.tree, snapshot.at)?;
    let audit = compare(data, snapshot, listing)?;
    let due = snapshot.settings.reset_period.map(|period| period.around(snapshot.at, data.cluster.zone).from);
    match due
        .filter(|&due| snapshot.at - due < snapshot.settings.calc_period && audit.verdict() == AuditVerdict::Mismatch)
    {
        // A reset waits for the end of the calculation period, so Slurm may still show the usage from before it.
        Some(due) => {
            let listing = Sshare { taken: Some(snapshot.at + audit.late), ..listing.clone() };
            let before = compare(data, &Timeline::new(data, &[due - 1], &[])?.snapshot(due - 1), &listing)?;
            Ok(if before.verdict() == AuditVerdict::Mismatch { audit } else { Audit { late: audit.late, ..before } })
        }
        None => Ok(audit),
    }
}

/// `u02 in a`, for messages.
pub fn name_of(key: &AssocKey) -> String {
    match (key.user.as_str(), key.partition.as_str()) {
        ("", _) => format!("account {}", key.account),
        (user, "") => format!("{user} in {}", key.account),
        (user, partition) => format!("{user} in {} (partition {partition})", key.account),
    }
}

/// The last periodic reset or adopted reading, before which no run counts.
fn counted_since(snapshot: &Snapshot) -> Option<Time> {
    let reset = snapshot.settings.reset_period.map(|period| period.around(snapshot.at, snapshot.cluster.zone).from);
    reset.max(snapshot.cluster.reading_at(snapshot.at).map(|reading| reading.at))
}

fn has_first_job(data: &ClusterData) -> bool {
    data.store
        .files(StoredTable::Jobs, &data.cluster.name)
        .any(|file| file.ranges.job_ids.is_some_and(|ids| ids.0 == 1))
}

fn compare(data: &ClusterData, snapshot: &Snapshot, listing: &Sshare) -> Result<Audit> {
    let (tree, period) = (&snapshot.tree, snapshot.settings.calc_period);
    let late = listing.taken.map_or(0, |taken| (taken - snapshot.at).max(0));
    let pairing = pairing::pair(listing, &data.cluster.name, tree, &snapshot.raw_usage)?;
    // Beyond two periods, too much can have happened for any bound to mean something.
    let is_stale = late > 2 * period;
    let judge = Judge::new(data, snapshot, &pairing, if is_stale { 0 } else { late })?;
    // Under guessed settings or without the latest jobs, any finer diagnosis would be a guess too.
    let mut causes = if is_stale || snapshot.settings.assumed {
        vec![None; tree.size()]
    } else {
        diagnosis::causes(data, &judge, listing, late)?
    };
    let stale = UsageCause::StaleStore { seconds: late };
    let fallback = match () {
        () if snapshot.settings.assumed => UsageCause::AssumedSettings,
        () if is_stale => stale.clone(),
        () => UsageCause::Unexplained,
    };
    // Jobs that started after the store's data ends can have added this much at most.
    let unseen = data.cluster.capacity_seconds(BILLING, Window::new(snapshot.at, snapshot.at + late));
    let factor_cause = judge.cause_of_factors()?.unwrap_or_else(|| fallback.clone());
    let row = |assoc: AssocIndex| {
        let (verdict, cause) = match judge.verdict(assoc) {
            _ if judge.usage_differs(assoc) => (AuditVerdict::Mismatch, {
                let is_unseen = (0.0..=unseen).contains(&judge.usage_difference(assoc));
                causes[assoc].take().or_else(|| Some(if is_unseen { &stale } else { &fallback }.clone()))
            }),
            (AuditVerdict::Mismatch, None) => (AuditVerdict::Mismatch, Some(factor_cause.clone())),
            judged => judged,
        };
        let ours = Figures { raw_usage: Some(snapshot.raw_usage[assoc]), fairshare: judge.results[assoc].fairshare };
        let slurm = pairing.rows[assoc].map(Figures::listed).unwrap_or_default();
        AuditRow { key: tree.association(assoc).key(), depth: tree[assoc].depth, slurm, ours, cause, verdict }
    };
    let rows = tree.walk().map(row).chain(pairing.strangers.iter().map(|row| AuditRow::stranger(row))).collect();
    Ok(Audit { at: snapshot.at, late, is_from_reading: data.cluster.reading_at(snapshot.at).is_some(), rows })
}

impl Figures {
    fn listed(row: &ShareRow) -> Self {
        Self { raw_usage: Some(row.raw_usage), fairshare: row.fairshare }
    }
}

impl AuditRow {
    /// Slurm's less ours. A side that lacks the row counts as 0.
    pub fn usage_difference(&self) -> f64 {
        self.slurm.raw_usage.unwrap_or(0.0) - self.ours.raw_usage.unwrap_or(0.0).trunc()
    }

    /// That difference as a part of the larger figure.
    pub fn usage_part(&self) -> f64 {
        let larger = self.slurm.raw_usage.unwrap_or(0.0).max(self.ours.raw_usage.unwrap_or(0.0));
        ratio(self.usage_difference().abs(), larger)
    }

    /// Slurm's less ours, or 0 where one side has none.
    pub fn factor_difference(&self) -> f64 {
        self.slurm.fairshare.zip(self.ours.fairshare).map_or(0.0, |(slurm, ours)| slurm - ours)
    }

    fn stranger(row: &ShareRow) -> Self {
        let partition = row.partition.as_ref().map_or("", |partition| &partition.text);
        Self {
            key: AssocKey::new(&row.account.text, &row.user.text, partition),
            depth: 0,
            slurm: Figures::listed(row),
            ours: Figures::default(),
            cause: Some(UsageCause::NotStored),
            verdict: AuditVerdict::Mismatch,
        }
    }
}
