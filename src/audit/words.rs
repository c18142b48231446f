//! The table of `audit`, and its causes in words.

use chrono_tz::Tz;

use super::{Audit, AuditRow, AuditVerdict, UsageCause, name_of};
use crate::model::association::Shares;
use crate::model::cluster::Cluster;
use crate::model::time::{Time, Window};
use crate::model::units::Seconds;
use crate::output::number::{counted, grouped};
use crate::output::prose::{duration, half_life, short, wrap};
use crate::output::table::{Cell, Style, Table};

/// More causes than this are not spelled out one by one.
const MOST_REMEDIES: usize = 10;

/// What a cause means, and what to do about it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AuditRemedy {
    words: String,
    /// The line for the config file to which the words lead up.
    config_line: Option<String>,
}

impl AuditRemedy {
    pub fn on_one_line(&self) -> String {
        self.config_line.as_ref().map_or(self.words.clone(), |line| format!("{} {line}", self.words))
    }

    /// The line for the config file stays whole.
    fn wrapped(&self) -> String {
        match &self.config_line {
            Some(line) => format!("{}\n  {line}", wrap(&self.words)),
            None => wrap(&format!("{}.", self.words)),
        }
    }
}

pub fn verdict(verdict: AuditVerdict) -> &'static str {
    match verdict {
        AuditVerdict::Match => "match",
        AuditVerdict::Explained => "explained",
        AuditVerdict::Mismatch => "mismatch",
    }
}

/// CSV and JSON have each cause in full. People get a few words in the table, and the rest from `remedies`.
pub fn table<'a>(audit: &'a Audit, cluster: &'a Cluster, for_people: bool) -> Table<'a> {
    let cause = move |row: &AuditRow| {
        row.cause.as_ref().map(|cause| match cause {
            UsageCause::Unexplained => format!("unexplained: {}", difference(row)),
            _ if for_people => brief(cause),
            _ => remedy(cause, cluster).on_one_line(),
        })
    };
    let as_shown = move |usage: f64| if for_people { usage.trunc() } else { usage };
    Table::of(&audit.rows)
        .text("account", "Account", |row| Cell::Nested(row.depth, row.key.account.clone()))
        .text("user", "User", |row| row.key.user.clone())
        .text("partition", "Partition", |row| row.key.partition.clone())
        .shown_if(audit.rows.iter().any(|row| !row.key.partition.is_empty()))
        // In sshare's own unit, since a difference of seconds matters here.
        .number("slurm_raw_usage", "Slurm RawUsage", Style::Amount, |row| row.slurm.raw_usage.map(Cell::sum))
        .number("raw_usage", "RawUsage", Style::Amount, move |row| row.ours.raw_usage.map(as_shown))
        .number("slurm_fairshare", "Slurm FairShare", Style::Factor, |row| row.slurm.fairshare)
        .number("fairshare", "FairShare", Style::Factor, |row| row.ours.fairshare)
        .text("verdict", "Verdict", |row| verdict(row.verdict))
        .text("cause", "Cause", move |row| cause(row))
        .shown_if(audit.rows.iter().any(|row| row.cause.is_some()))
        .build()
        .of_cluster(&cluster.name)
}

/// `Slurm's RawUsage is 1.5% lower`, or else the same of its factor.
fn difference(row: &AuditRow) -> String {
    let way = |difference: f64| if difference < 0.0 { "lower" } else { "higher" };
    match row.usage_difference() {
        usage if usage.abs() > 1.0 => format!("Slurm's RawUsage is {} {}", small_percent(row.usage_part()), way(usage)),
        _ if row.slurm.fairshare.is_none() => "Slurm lists no FairShare".into(),
        _ => format!("Slurm's FairShare is {:.6} {}", row.factor_difference().abs(), way(row.factor_difference())),
    }
}

/// With two significant digits, however small.
fn small_percent(part: f64) -> String {
    let percent = 100.0 * part;
    format!("{}%", short(percent, (1.0 - percent.log10().floor()).clamp(0.0, 9.0) as usize))
}

/// A sentence on the largest differences among the mismatches. Empty if they are all of another kind.
fn worst(audit: &Audit) -> String {
    let largest = |size: fn(&AuditRow) -> f64| audit.mismatches().max_by(|a, b| size(a).total_cmp(&size(b)));
    let usage = largest(|row| if row.usage_difference().abs() > 1.0 { row.usage_part() } else { 0.0 });
    let usage = usage
        .filter(|row| row.usage_difference().abs() > 1.0)
        .map(|row| format!("{} of the RawUsage of {}", small_percent(row.usage_part()), name_of(&row.key)));
    let factor = largest(|row| row.factor_difference().abs()).filter(|row| row.factor_difference().abs() > 1e-6);
    let factor =
        factor.map(|row| format!("{:.6} in the FairShare of {}", row.factor_difference().abs(), name_of(&row.key)));
    let size = if audit.matters() { "" } else { " That is too small to matter." };
    match (usage, factor) {
        (Some(usage), Some(factor)) => format!(" The worst differences are {usage}, and {factor}.{size}"),
        (Some(only), None) | (None, Some(only)) => format!(" The worst difference is {only}.{size}"),
        (None, None) => String::new(),
    }
}

/// Whether the figures match `sshare` and, if not, by how much they differ.
pub fn summary(audit: &Audit) -> String {
    let all = counted(audit.rows.len(), "association");
    let [explained, mismatched] = [AuditVerdict::Explained, AuditVerdict::Mismatch].map(|verdict| audit.count(verdict));
    let count = |count: usize| grouped(count as f64, 0);
    let since = if audit.is_from_reading { ", counting on from an adopted reading" } else { "" };
    match audit.verdict() {
        AuditVerdict::Match => format!("Matches sshare on all {all}{since}."),
        AuditVerdict::Explained => {
            format!("Matches sshare on all {all}, {} of them within what Slurm leaves open{since}.", count(explained))
        }
        AuditVerdict::Mismatch => format!("Does not match sshare on {} of {all}.{}", count(mismatched), worst(audit)),
    }
}

/// The summary and the remedies, as paragraphs.
pub fn commentary(audit: &Audit, cluster: &Cluster) -> String {
    let mut summary = summary(audit);
    if let Some(reading) = cluster.reading_at(audit.at) {
        summary += &format!(" Usage starts from the reading adopted for {}.", reading.at.spoken(cluster.zone));
    }
    let remedies = remedies(audit, cluster);
    [wrap(&summary)].into_iter().chain(remedies.iter().map(AuditRemedy::wrapped)).collect::<Vec<_>>().join("\n\n")
}

/// What each distinct cause means and what to do about it, those of mismatches first.
pub fn remedies(audit: &Audit, cluster: &Cluster) -> Vec<AuditRemedy> {
    let mut rows: Vec<&AuditRow> = audit.rows.iter().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.verdict));
    let mut seen = foldhash::HashSet::default();
    let causes =
        rows.iter().filter_map(|row| row.cause.as_ref()).filter(|cause| !matches!(cause, UsageCause::Elsewhere(_)));
    let mut remedies: Vec<AuditRemedy> =
        causes.map(|cause| remedy(cause, cluster)).filter(|remedy| seen.insert(remedy.clone())).collect();
    if remedies.len() > MOST_REMEDIES {
        let rest = remedies.split_off(MOST_REMEDIES).len();
        let words = format!("{}: see `sfair audit --format csv`", counted(rest, "more cause"));
        remedies.push(AuditRemedy { words, config_line: None });
    }
    remedies
}

fn brief(cause: &UsageCause) -> String {
    match cause {
        UsageCause::Phase { .. } => "phase of the calculation period".into(),
        UsageCause::Tie => "Fair Tree tie".into(),
        UsageCause::Staleness => "depth-oblivious staleness".into(),
        UsageCause::Walk => "order of Slurm's walk".into(),
        UsageCause::Outage(_) => "unrecorded outage of slurmctld".into(),
        UsageCause::Unexplained => "unexplained".into(),
        UsageCause::Reset { key, .. } => format!("unrecorded RawUsage=0 on {}", name_of(key)),
        UsageCause::Weights => "changed billing weights".into(),
        UsageCause::HalfLife { slurm, .. } => format!("Slurm has {}", half_life(*slurm)),
        UsageCause::OlderHistory { .. } => "history older than the store".into(),
        UsageCause::Runaway { jobs } => format!("runaway {}", self::jobs(jobs)),
        UsageCause::StaleStore { .. } => "the store is older than the listing".into(),
        UsageCause::AssumedSettings => "Slurm's settings are not known".into(),
        UsageCause::Shares { slurm, ours } => {
            format!("shares are {} in Slurm and {} in the store", shares(*slurm), shares(*ours))
        }
        UsageCause::Formula(formula) => format!("Slurm uses the {} formula", formula.name()),
        UsageCause::Elsewhere(key) => format!("follows from {}", name_of(key)),
        UsageCause::NotListed => "not in the listing".into(),
        UsageCause::NotStored => "not in the store".into(),
    }
}

fn remedy(cause: &UsageCause, cluster: &Cluster) -> AuditRemedy {
    let detail: &str = match cause {
        UsageCause::Phase { period } => &format!(
            "Slurm recalculates every {}, and the database does not say when. Nothing to do",
            duration(Seconds::from(*period))
        ),
        UsageCause::Tie => {
            "siblings have the same usage for their shares, and Slurm ranks them in no set order. Nothing to do"
        }
        UsageCause::Staleness => "Slurm reads siblings' usage as of when it last needed it. Nothing to do",
        UsageCause::Walk => {
            "Slurm fixes the factor of a user with a waiting job before it has charged all running jobs for the last \
             period. Nothing to do"
        }
        UsageCause::Outage(outage) => &format!(
            "all usage agrees if slurmctld was down for {} up to {}, a time in which no job was submitted, started or \
             ended. Check that in its log.",
            duration(outage.seconds().into()),
            outage.to.spoken(cluster.zone),
        ),
        UsageCause::Unexplained => {
            "the evidence points to no one cause. Check that --at is when the listing was taken, and that the slurm.conf \
             given to pull, with its half-life, is the one in force. slurmctld's log shows its restarts, and any usage \
             that was reset. To start again from Slurm's figures: `sfair audit --adopt`"
        }
        UsageCause::Reset { times, .. } => &reset(*times, cluster.zone),
        UsageCause::Weights => {
            "the known TRESBillingWeights do not give the billing that Slurm stored for some runs, which lacks its \
             fraction. Pull with the earlier slurm.conf and `--settings-from always`, then with today's and \
             `--settings-from TIME`; or run `sfair audit --adopt`"
        }
        UsageCause::HalfLife { ours, .. } => &format!(
            "with that, all usage agrees, but the stored settings have {}. Pull with the slurm.conf that is in force \
             and `--settings-from always`",
            half_life(*ours)
        ),
        UsageCause::OlderHistory { begins } => &format!(
            "Slurm counts more, probably from jobs that were purged; the store begins on {}. To start from Slurm's \
             figures: `sfair audit --adopt`",
            begins.spoken(cluster.zone)
        ),
        UsageCause::Runaway { .. } => {
            "its end was lost, so it is counted up to its time limit, and Slurm charged less. Run \
             `sacctmgr show runawayjobs`, then pull"
        }
        UsageCause::StaleStore { seconds } => &format!(
            "sshare was read {} after the data ends. Run `sfair pull` first",
            duration(Seconds::from(*seconds))
        ),
        UsageCause::AssumedSettings => {
            "its defaults were assumed. Give the real ones to pull or import with --slurm-conf"
        }
        UsageCause::Shares { .. } => "pull again, or give the listing's time with --at",
        UsageCause::Formula(_) => "the stored PriorityFlags say otherwise. Pull with the slurm.conf that is in force",
        UsageCause::Elsewhere(_) => "this row's usage agrees, but its factor depends on that one's too",
        UsageCause::NotListed => "removed since the last pull, or else sshare was run without -a or under PrivateData",
        UsageCause::NotStored => "added since the last pull, or else --at is not the listing's time",
    };
    let (mut words, config_line) = (format!("{}: {detail}", brief(cause)), config_line(cause, cluster.zone));
    if config_line.is_some() {
        words += &format!(" To record it, add under [cluster.{}] in the config file:", cluster.name);
    }
    AuditRemedy { words, config_line }
}

fn reset(times: Window, zone: Tz) -> String {
    let when = match [times.from, times.to - 1].map(|time| time.spoken(zone)) {
        [first, last] if first == last => format!("at {first}"),
        [first, last] => format!("between {first} and {last}"),
    };
    format!("the database keeps no trace of a reset, but one {when} would give Slurm's figure.")
}

fn config_line(cause: &UsageCause, zone: Tz) -> Option<String> {
    match cause {
        UsageCause::Outage(outage) => {
            let [from, to] = [outage.from, outage.to].map(|time| stamp(time, zone));
            Some(format!("outages = [{{ from = \"{from}\", to = \"{to}\" }}]"))
        }
        UsageCause::Reset { key, times } => {
            let names = [("account", &key.account), ("user", &key.user), ("partition", &key.partition)];
            let given = names.iter().filter(|(_, name)| !name.is_empty());
            let fields: String =
                given.map(|(field, name)| format!(", {field} = {}", toml::Value::from(name.as_str()))).collect();
            let middle = stamp(times.from + (times.seconds() - 1) / 2, zone);
            Some(format!("usage_resets = [{{ at = \"{middle}\"{fields} }}]"))
        }
        _ => None,
    }
}

fn stamp(time: Time, zone: Tz) -> String {
    Cell::time(time, zone).exact().into_owned()
}

fn shares(shares: Shares) -> String {
    shares.count().map_or("parent".into(), |count| count.to_string())
}

/// `job 7`, or `jobs 7, 9, 12 and 40 more`.
pub fn jobs(ids: &[i64]) -> String {
    let named: Vec<String> = ids.iter().take(3).map(i64::to_string).collect();
    let more = if ids.len() > named.len() { format!(" and {} more", ids.len() - named.len()) } else { String::new() };
    format!("job{} {}{more}", if ids.len() == 1 { "" } else { "s" }, named.join(", "))
}
