//! The table of `reconcile`, and what it means.

use chrono_tz::Tz;

use super::{ReconciledRow, Reconciliation, SreportCause};
use crate::model::cluster::Cluster;
use crate::model::units::Seconds;
use crate::output::number::{amount, counted};
use crate::output::table::{Cell, Column, Style, Table};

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
    let column = |name: &str, heading| Column::new(&format!("{name}_cpu_seconds"), heading, Style::SecondsAsHours);
    let mut columns = vec![Column::text("account", "Account"), column("sacct", "sacct")];
    columns.extend(
        SreportCause::ALL
            .map(|cause| column(words(cause).column, words(cause).heading).shown_if(occurs(reconciliation, cause))),
    );
    columns.extend([
        column("sreport", "sreport"),
        Column::new("unexplained_cpu_seconds", "Unexplained (s)", Style::Amount),
    ]);
    let row = |row: &ReconciledRow| {
        let mut cells = vec![Cell::Nested(row.depth, row.account.clone()), row.sums.sacct.into()];
        cells.extend(row.sums.causes.map(Cell::from));
        cells.extend([row.sums.sreport().into(), row.unexplained.into()]);
        cells
    };
    Table::new(columns, reconciliation.rows.iter().map(row)).of_cluster(cluster)
}

pub fn caption(reconciliation: &Reconciliation, cluster: &str, zone: Tz) -> String {
    let (from, to) = (reconciliation.window.from.spoken(zone), reconciliation.window.to.spoken(zone));
    format!("CPU-hours on {cluster} from {from} to {to}, from sacct to sreport")
}

/// One sentence on whether everything is accounted for.
pub fn summary(reconciliation: &Reconciliation) -> String {
    let against = match (&reconciliation.origin, reconciliation.grain) {
        (Some(origin), _) => origin.clone(),
        (None, Some(grain)) => format!("slurmdbd's {} rollups", grain.name()),
        (None, None) => {
            return "The store has no rollups, so the sreport figures are unchecked: give a saved report with \
                    --sreport."
                .into();
        }
    };
    match reconciliation.unexplained_rows() {
        0 => format!("Nothing is unexplained: the sreport figures, worked out from the runs, equal {against}."),
        rows => {
            format!("For {}, the sreport figure that the runs give differs from {against}.", counted(rows, "account"))
        }
    }
}

/// The summary, what each cause means, and what to look at next.
pub fn commentary(reconciliation: &Reconciliation, cluster: &Cluster) -> Vec<String> {
    let mut lines = vec![summary(reconciliation)];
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
