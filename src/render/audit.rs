//! The table of `audit`, and its causes in words.

use chrono_tz::Tz;

use super::number::{counted, grouped};
use super::prose::{duration, half_life, wrap};
use super::table::{Cell, Column, Style, Table};
use crate::analysis::audit::{Audit, Cause, Row, Verdict, name_of};
use crate::model::association::{AssocKey, Shares};
use crate::model::cluster::Cluster;
use crate::model::time::{Time, Window};
use crate::model::units::Seconds;

/// More causes than this are not spelled out one by one.
const MOST_REMEDIES: usize = 10;

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Match => "match",
        Verdict::Explained => "explained",
        Verdict::Mismatch => "mismatch",
    }
}

/// CSV and JSON have each cause in full. People get a few words in the table, and the rest from `remedies`.
pub fn table<'a>(audit: &'a Audit, cluster: &'a Cluster, for_people: bool) -> Table<'a> {
    let columns = vec![
        Column::text("account", "Account"),
        Column::text("user", "User"),
        Column::text("partition", "Partition").shown_if(audit.rows.iter().any(|row| !row.key.partition.is_empty())),
        // In sshare's own unit, since a difference of seconds matters here.
        Column::new("slurm_raw_usage", "Slurm RawUsage", Style::Amount),
        Column::new("raw_usage", "RawUsage", Style::Amount),
        Column::new("slurm_fairshare", "Slurm FairShare", Style::Factor),
        Column::new("fairshare", "FairShare", Style::Factor),
        Column::text("verdict", "Verdict"),
        Column::text("cause", "Cause").shown_if(audit.rows.iter().any(|row| row.cause.is_some())),
    ];
    let row = move |row: &Row| {
        let cause = row.cause.as_ref().map(|cause| if for_people { brief(cause) } else { in_full(cause, cluster) });
        vec![
            Cell::Nested(row.depth, row.key.account.clone()),
            (&row.key.user).into(),
            (&row.key.partition).into(),
            row.slurm.raw_usage.map(Cell::sum).into(),
            row.ours.raw_usage.map(|usage| if for_people { usage.trunc() } else { usage }).into(),
            row.slurm.fairshare.into(),
            row.ours.fairshare.into(),
            verdict(row.verdict).into(),
            cause.into(),
        ]
    };
    Table::new(columns, audit.rows.iter().map(row)).of_cluster(&cluster.name)
}

/// One sentence: whether the figures match `sshare`.
pub fn summary(audit: &Audit) -> String {
    let all = counted(audit.rows.len(), "association");
    let [explained, mismatched] = [Verdict::Explained, Verdict::Mismatch].map(|verdict| audit.count(verdict));
    let count = |count: usize| grouped(count as f64, 0);
    match audit.verdict() {
        Verdict::Match => format!("Matches sshare on all {all}."),
        Verdict::Explained => {
            format!("Matches sshare on all {all}, {} of them within what Slurm leaves open.", count(explained))
        }
        Verdict::Mismatch => format!("Does not match sshare on {} of {all}.", count(mismatched)),
    }
}

/// The summary and the remedies, as paragraphs.
pub fn commentary(audit: &Audit, cluster: &Cluster) -> String {
    let mut summary = summary(audit);
    if let Some(reading) = cluster.reading_at(audit.at) {
        summary += &format!(" Usage starts from the reading adopted for {}.", reading.at.spoken(cluster.zone));
    }
    // A line for the config file must stay whole.
    let paragraph = |remedy: &String| match remedy.split_once("usage_resets = ") {
        Some((words, entry)) => format!("{}\n  usage_resets = {entry}", wrap(words.trim_end())),
        None => wrap(&format!("{remedy}.")),
    };
    [wrap(&summary)].into_iter().chain(remedies(audit, cluster).iter().map(paragraph)).collect::<Vec<_>>().join("\n\n")
}

/// What each distinct cause means and what to do about it, those of mismatches first.
pub fn remedies(audit: &Audit, cluster: &Cluster) -> Vec<String> {
    let mut rows: Vec<&Row> = audit.rows.iter().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.verdict));
    let mut seen = foldhash::HashSet::default();
    let causes = rows.iter().filter_map(|row| row.cause.as_ref()).filter(|cause| !matches!(cause, Cause::Elsewhere(_)));
    let mut remedies: Vec<String> =
        causes.map(|cause| in_full(cause, cluster)).filter(|text| seen.insert(text.clone())).collect();
    if remedies.len() > MOST_REMEDIES {
        let rest = remedies.split_off(MOST_REMEDIES).len();
        remedies.push(format!("{}: see `--format csv`", counted(rest, "more cause")));
    }
    if rows.iter().any(|row| row.verdict == Verdict::Mismatch && row.cause.is_none()) {
        remedies.push(
            "no cause found for some rows: check that --at is when the listing was taken, and that the slurm.conf \
             given to pull, with its half-life, is the one in force. To start again from Slurm's figures: \
             `sfair audit --adopt`"
                .into(),
        );
    }
    remedies
}

fn brief(cause: &Cause) -> String {
    match cause {
        Cause::Phase { .. } => "phase of the calculation period".into(),
        Cause::Tie => "Fair Tree tie".into(),
        Cause::Staleness => "depth-oblivious staleness".into(),
        Cause::Reset { key, .. } => format!("unrecorded RawUsage=0 on {}", name_of(key)),
        Cause::Weights => "changed billing weights".into(),
        Cause::HalfLife { slurm, .. } => format!("Slurm has {}", half_life(*slurm)),
        Cause::OlderHistory { .. } => "history older than the store".into(),
        Cause::Runaway { jobs } => format!("runaway {}", self::jobs(jobs)),
        Cause::StaleStore { .. } => "the store is older than the listing".into(),
        Cause::AssumedSettings => "Slurm's settings are not known".into(),
        Cause::Shares { slurm, ours } => {
            format!("shares are {} in Slurm and {} in the store", shares(*slurm), shares(*ours))
        }
        Cause::Formula(formula) => format!("Slurm uses the {} formula", formula.name()),
        Cause::Elsewhere(key) => format!("follows from {}", name_of(key)),
        Cause::NotListed => "not in the listing".into(),
        Cause::NotStored => "not in the store".into(),
    }
}

fn in_full(cause: &Cause, cluster: &Cluster) -> String {
    let detail: &str = match cause {
        Cause::Phase { period } => &format!(
            "Slurm recalculates every {}, and the database does not say when. Nothing to do",
            duration(Seconds::from(*period))
        ),
        Cause::Tie => {
            "siblings have the same usage for their shares, and Slurm ranks them in no set order. Nothing to do"
        }
        Cause::Staleness => "Slurm reads siblings' usage as of when it last needed it. Nothing to do",
        Cause::Reset { key, times } => &reset(key, *times, cluster),
        Cause::Weights => {
            "the known TRESBillingWeights do not give the billing that Slurm stored for some runs, which lacks its \
             fraction. Pull with the earlier slurm.conf and `--settings-from always`, then with today's and \
             `--settings-from TIME`; or run `sfair audit --adopt`"
        }
        Cause::HalfLife { ours, .. } => &format!(
            "with that, all usage agrees, but the stored settings have {}. Pull with the slurm.conf that is in force \
             and `--settings-from always`",
            half_life(*ours)
        ),
        Cause::OlderHistory { begins } => &format!(
            "Slurm counts more, probably from jobs that were purged; the store begins on {}. To start from Slurm's \
             figures: `sfair audit --adopt`",
            begins.spoken(cluster.zone)
        ),
        Cause::Runaway { .. } => {
            "still open in the database past the time limit, but no longer charged by Slurm. Run \
             `sacctmgr show runawayjobs`, then pull"
        }
        Cause::StaleStore { seconds } => &format!(
            "sshare was read {} after the data ends. Run `sfair pull` first",
            duration(Seconds::from(*seconds))
        ),
        Cause::AssumedSettings => "its defaults were assumed. Give the real ones to pull or import with --slurm-conf",
        Cause::Shares { .. } => "pull again, or give the listing's time with --at",
        Cause::Formula(_) => "the stored PriorityFlags say otherwise. Pull with the slurm.conf that is in force",
        Cause::Elsewhere(_) => "this row's usage agrees, but its factor depends on that one's too",
        Cause::NotListed => "removed since the last pull, or else sshare was run without -a or under PrivateData",
        Cause::NotStored => "added since the last pull, or else --at is not the listing's time",
    };
    format!("{}: {detail}", brief(cause))
}

fn reset(key: &AssocKey, times: Window, cluster: &Cluster) -> String {
    let (zone, last) = (cluster.zone, times.to - 1);
    let when = match [times.from, last].map(|time| time.spoken(zone)) {
        [first, last] if first == last => format!("at {first}"),
        [first, last] => format!("between {first} and {last}"),
    };
    let names = [("account", &key.account), ("user", &key.user), ("partition", &key.partition)];
    let given = names.iter().filter(|(_, name)| !name.is_empty());
    let fields: String =
        given.map(|(field, name)| format!(", {field} = {}", toml::Value::from(name.as_str()))).collect();
    format!(
        "the database keeps no trace of a reset, but one {when} would give Slurm's figure. To record it, add under \
         [cluster.{}] in the config file: usage_resets = [{{ at = \"{}\"{fields} }}]",
        cluster.name,
        stamp(times.from + (last - times.from) / 2, zone)
    )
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
