//! The table of `reconcile`, and what it means.

use chrono_tz::Tz;

use super::{Reconciliation, SreportCause};
use crate::model::cluster::Cluster;
use crate::model::time::{HOUR, Window};
use crate::model::units::Seconds;
use crate::output::number::{amount, counted, grouped};
use crate::output::table::{Cell, Style, Table};

struct Words {
    /// Without `_cpu_seconds`.
    column: &'static str,
    heading: &'static str,
    meaning: &'static str,
}

fn words(cause: SreportCause) -> Words {
    let [column, heading, meaning] = match cause {
        SreportCause::Clipping => {
            ["clipping", "Clipping", "sacct counts whole runs, and sreport only their part within the window"]
        }
        SreportCause::Suspension => {
            ["suspension", "Suspension", "suspended time outside the window, which Elapsed had left out already"]
        }
        SreportCause::NotRolledUp => {
            ["not_rolled_up", "Not rolled up", "hours for which slurmdbd has no rollup, or none yet"]
        }
        SreportCause::Requeue => {
            ["requeue", "Requeues", "requeued runs that the rollup skips, since they lost their eligible time"]
        }
        SreportCause::Resize => {
            ["resize", "Resizes", "sacct counts the hours before a resize again in the run after it"]
        }
        SreportCause::Skipped => ["skipped", "Skipped", "runs that were never eligible, or belong to no association"],
        SreportCause::IdleReservation => [
            "idle_reservation",
            "Idle reservations",
            "sreport charges unused reserved CPUs to those who could have used them",
        ],
    };
    Words { column, heading, meaning }
}

fn occurs(reconciliation: &Reconciliation, cause: SreportCause) -> bool {
    reconciliation.rows.iter().any(|row| row.sums.causes[cause as usize] != 0)
}

/// People see only the causes that occur.
pub fn table<'a>(reconciliation: &'a Reconciliation, cluster: &str) -> Table<'a> {
    let mut table = Table::of(&reconciliation.rows)
        .text("account", "Account", |row| Cell::Nested(row.depth, row.account.clone()))
        .number("sacct_cpu_seconds", "sacct", Style::SecondsAsHours, |row| row.sums.sacct);
    for cause in SreportCause::ALL {
        let Words { column, heading, .. } = words(cause);
        let name = format!("{column}_cpu_seconds");
        table = table
            .number(&name, heading, Style::SecondsAsHours, move |row| row.sums.causes[cause as usize])
            .shown_if(occurs(reconciliation, cause));
    }
    table
        .number("sreport_cpu_seconds", "sreport", Style::SecondsAsHours, |row| row.sums.sreport())
        .number("unexplained_cpu_seconds", "Unexplained (s)", Style::Amount, |row| row.unexplained)
        .build()
        .of_cluster(cluster)
}

pub fn caption(reconciliation: &Reconciliation, cluster: &str, zone: Tz) -> String {
    let (from, to) = (reconciliation.window.from.spoken(zone), reconciliation.window.to.spoken(zone));
    format!("CPU-hours on {cluster} from {from} to {to}, from sacct to sreport")
}

/// Whether everything is accounted for, and how much of the period `asked` about was compared.
pub fn summary(reconciliation: &Reconciliation, asked: Window) -> String {
    let against = match (&reconciliation.origin, reconciliation.grain) {
        (Some(origin), _) => origin.clone(),
        (None, Some(grain)) => format!("slurmdbd's {} rollups", grain.name()),
        (None, None) => {
            return "The store has no rollups, so the sreport figures are unchecked: give a saved report with \
                    --sreport."
                .into();
        }
    };
    let (compared, all) = (reconciliation.compared_seconds, asked.seconds());
    let listed = reconciliation.rows.iter().filter(|row| row.unexplained.is_some()).count();
    let [compared_hours, all_hours] = [compared, all].map(|seconds| grouped((seconds / HOUR) as f64, 0));
    // The hour that is under way is never rolled up.
    let part =
        (all - compared >= HOUR).then(|| format!("Only {compared_hours} of the {all_hours} hours could be compared. "));
    let whose = if listed < reconciliation.rows.len() {
        format!(" for the {} that it lists", counted(listed, "account"))
    } else {
        String::new()
    };
    match (reconciliation.unexplained_rows(), part) {
        (0, _) if compared == 0 => "Nothing could be compared: none of these hours is rolled up.".into(),
        (0, None) if whose.is_empty() => {
            format!("Nothing is unexplained: the sreport figures, worked out from the runs, equal {against}.")
        }
        (0, None) => format!("The sreport figures, worked out from the runs, equal {against}{whose}."),
        (0, Some(part)) => {
            format!("{part}In those, the sreport figures, worked out from the runs, equal {against}{whose}.")
        }
        (rows, part) => format!(
            "{}For {}, the sreport figure that the runs give differs from {against}.",
            part.unwrap_or_default(),
            counted(rows, "account")
        ),
    }
}

/// What each cause means, and what to look at next.
pub fn commentary(reconciliation: &Reconciliation, cluster: &Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    let gaps = || reconciliation.rows.iter().filter_map(|row| row.unexplained);
    if gaps().any(|seconds| seconds > 0) {
        lines.push(
            "Slurm has more where jobs were purged before sfair saw them, or were changed after their hours were \
             rolled up."
                .into(),
        );
    }
    if gaps().any(|seconds| seconds < 0) {
        lines.push(format!(
            "Slurm has less where rollups were purged, or jobs reached the database late. `sacctmgr rollup {}` \
             rolls them up again.",
            reconciliation.window.from.date(cluster.zone)
        ));
    }
    let causes = SreportCause::ALL.into_iter().filter(|&cause| occurs(reconciliation, cause));
    lines.extend(causes.map(words).map(|words| format!("{}: {}.", words.heading, words.meaning)));
    let all = reconciliation.rows.first().map(|root| root.sums).unwrap_or_default();
    let hours = |seconds: i64| amount(Seconds::from(seconds).hours());
    if all.requeued > 0 {
        lines.push(format!(
            "Both count {} CPU-hours of requeued runs, which sacct shows only with -D.",
            hours(all.requeued)
        ));
    }
    if all.suspended > 0 {
        lines.push(format!("Neither counts {} suspended CPU-hours, though fairshare does.", hours(all.suspended)));
    }
    lines
}
