//! The tables that SQL can name: the store's own, and a few that spare the user its traps.

use polars::prelude::*;

use super::{QueryScope, explain, filters, runs};
use crate::budgets::balances::{self, Balance, Detail};
use crate::engine::data::ClusterData;
use crate::engine::undecayed::charged_seconds;
use crate::model::error::{Error, Result};
use crate::model::time::{Time, Window};
use crate::model::units::Hours;
use crate::store::manifest::StoredTable;
use crate::usage::filters::with_descendants;
use crate::usage::groups::{Group, group_by};
use crate::usage::{ALWAYS_SUMMED, Key, Question};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SqlTable {
    Stored(StoredTable),
    Runs,
    Usage,
    Budgets,
    Tree,
    Ancestors,
    Clusters,
}

/// Each table's name, where it comes from, and what it has one row for.
pub const TABLES: [(&str, SqlTable, &str); 13] = [
    ("jobs", SqlTable::Stored(StoredTable::Jobs), "run as stored, waiting ones included"),
    ("runs", SqlTable::Runs, "run that held resources in the window, with its time there and its wait"),
    ("usage", SqlTable::Usage, "month, account, user, partition and QOS, as `sfair usage` counts"),
    ("budgets", SqlTable::Budgets, "budget and period, as `sfair budgets --history` has it at the window's end"),
    ("associations", SqlTable::Stored(StoredTable::Associations), "state of an association, from valid_from on"),
    ("tree", SqlTable::Tree, "association that exists at the window's end"),
    ("ancestors", SqlTable::Ancestors, "account, and itself or an account above it, at the window's end"),
    ("qos", SqlTable::Stored(StoredTable::Qos), "state of a QOS, from valid_from on"),
    ("events", SqlTable::Stored(StoredTable::Events), "outage of a node, or size of the cluster"),
    ("reservations", SqlTable::Stored(StoredTable::Reservations), "period of a reservation"),
    ("changes", SqlTable::Stored(StoredTable::Changes), "entry in slurmdbd's change log"),
    ("rollups", SqlTable::Stored(StoredTable::Rollups), "total that sreport reads"),
    ("clusters", SqlTable::Clusters, "cluster, with the time of its data and the window"),
];

/// One cluster's part of a scope.
struct Part<'a> {
    scope: &'a QueryScope,
    data: &'a ClusterData,
    asked: Option<Window>,
}

impl SqlTable {
    pub fn named(name: &str) -> Result<Self> {
        let found = TABLES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
        found.map(|&(_, source, _)| source).ok_or_else(|| Error::unknown("table", name, TABLES.map(|(name, ..)| name)))
    }

    /// Whether the window or the filters bear on it.
    pub(super) fn is_narrowed(self) -> bool {
        self == Self::Stored(StoredTable::Jobs) || !matches!(self, Self::Stored(_))
    }

    pub(super) fn frame(self, scope: &QueryScope) -> Result<LazyFrame> {
        let parts = scope.clusters.iter().map(|(data, asked)| self.part(&Part { scope, data, asked: *asked }));
        let mut frame = concat(parts.collect::<Result<Vec<_>>>()?, UnionArgs::default()).map_err(explain)?;
        // polars counts a union's rows in a type that is not built in, unless a step that it cannot see into comes between.
        frame = frame.map(Ok, OptFlags::default() | OptFlags::STREAMING, None, None);
        let zone = TimeZone::from_chrono(&scope.zone());
        let schema = frame.collect_schema().map_err(explain)?;
        let times = schema.iter().filter(|(_, kind)| kind.is_datetime());
        let local = times.map(|(name, _)| col(name.clone()).dt().convert_time_zone(zone.clone()));
        Ok(frame.with_columns(local.collect::<Vec<_>>()))
    }

    fn part(self, part: &Part) -> Result<LazyFrame> {
        let own = |frame: PolarsResult<DataFrame>| {
            let cluster = lit(part.data.cluster.name.as_str()).alias("cluster");
            let frame = frame.map_err(explain)?;
            let columns = frame.get_column_names_owned().into_iter().map(col);
            Ok(frame.lazy().select([cluster].into_iter().chain(columns).collect::<Vec<_>>()))
        };
        match self {
            Self::Stored(StoredTable::Jobs) => part.jobs(),
            Self::Stored(table) => part.scan(table, Window::ALWAYS),
            Self::Runs => runs::frame(part.jobs()?, part.data, part.window()),
            Self::Usage => own(usage_frame(&part.usage()?)),
            Self::Budgets => {
                own(budgets_frame(&balances::statement(part.data, part.end(), Detail::PastPeriods)?.balances))
                    .map(|all| part.budgets(all))
            }
            Self::Tree => own(part.tree()),
            Self::Ancestors => own(part.ancestors()),
            Self::Clusters => own(part.cluster()),
        }
    }
}

const USAGE_KEYS: [Key; 5] = [Key::Month, Key::Account, Key::User, Key::Partition, Key::Qos];
const USAGE_SECONDS: [&str; 6] = [
    "cpu_seconds",
    "gpu_seconds",
    "billing_seconds",
    "charged_cpu_seconds",
    "charged_gpu_seconds",
    "charged_billing_seconds",
];

impl Part<'_> {
    fn window(&self) -> Window {
        self.asked.unwrap_or_else(|| self.data.extent())
    }

    /// The window's end, unless that is still to come.
    fn end(&self) -> Time {
        self.window().to.min(self.data.cluster.as_of)
    }

    fn scan(&self, table: StoredTable, window: Window) -> Result<LazyFrame> {
        let paths = self.data.store.checked_paths(table, &self.data.cluster.name, window)?;
        let empty = || ParquetReader::new(std::io::Cursor::new(table.empty_file()?)).finish().map_err(explain);
        if paths.is_empty() {
            return empty().map(DataFrame::lazy);
        }
        let paths = paths.into_iter().map(PlRefPath::try_from_pathbuf).collect::<PolarsResult<_>>().map_err(explain)?;
        // The store's own path is neither a pattern nor a source of columns, whatever it has in it.
        let hive_options = polars::io::HiveOptions::new_disabled();
        let arguments = ScanArgsParquet { glob: false, hive_options, ..Default::default() };
        let frame = LazyFrame::scan_parquet_files(paths, arguments).map_err(explain)?;
        if self.data.store.needs_upgrade() { with_blank_columns(frame, empty()?.schema()) } else { Ok(frame) }
    }

    /// The rows that waited or ran at some time in the window, as with `sacct`'s own.
    fn jobs(&self) -> Result<LazyFrame> {
        let filed = coalesce(&[col("submit"), col("start"), col("end")]);
        let month = filed.dt().to_string("%Y-%m").alias("submit_month");
        let mut jobs = self.scan(StoredTable::Jobs, self.asked.unwrap_or(Window::ALWAYS))?.with_column(month);
        if let Some(window) = self.asked {
            let millis = |name| col(name).cast(DataType::Int64);
            let first = coalesce(&[millis("submit"), millis("start"), millis("end")]);
            let begins_in_time = first.lt(lit(window.to.0 * 1000));
            jobs = jobs.filter(begins_in_time.and(millis("end").gt_eq(lit(window.from.0 * 1000)).fill_null(true)));
        }
        for (key, names) in &self.scope.only {
            jobs = jobs.filter(filters::of_jobs(self.data, self.window(), *key, names)?);
        }
        Ok(jobs)
    }

    fn budgets(&self, mut budgets: LazyFrame) -> LazyFrame {
        for (_, names) in self.scope.only.iter().filter(|(key, _)| *key == Key::Account) {
            budgets =
                budgets.filter(filters::is_among(col("account"), &with_descendants(self.data, names, self.end())));
        }
        budgets
    }

    /// Each group has the sums of `USAGE_SECONDS`.
    fn usage(&self) -> Result<Vec<Group<Vec<f64>>>> {
        let question = Question { only: self.scope.only.clone(), ..Question::new(self.window(), &USAGE_KEYS) };
        group_by(self.data, &question, question.window.to, |sums: &mut Vec<f64>, run, stretch| {
            let (held, charged) = (run.active_seconds(stretch), charged_seconds(run, stretch));
            sums.resize(USAGE_SECONDS.len(), 0.0);
            for (place, tres) in ALWAYS_SUMMED.into_iter().enumerate() {
                let count = run.priced.count(tres);
                sums[place] += count * held;
                sums[place + ALWAYS_SUMMED.len()] += count * charged;
            }
        })
    }

    fn tree(&self) -> PolarsResult<DataFrame> {
        let tree = self.data.cluster.roster.tree_at(self.end());
        let rows = || tree.walk().map(|node| tree.association(node));
        df! {
            "id" => rows().map(|row| row.id).collect::<Vec<_>>(),
            "account" => rows().map(|row| row.account.as_str()).collect::<Vec<_>>(),
            "user" => rows().map(|row| row.user.as_str()).collect::<Vec<_>>(),
            "partition" => rows().map(|row| row.partition.as_str()).collect::<Vec<_>>(),
            "parent" => rows().map(|row| row.parent.as_str()).collect::<Vec<_>>(),
            "shares" => rows().map(|row| row.shares.count().map(i64::from)).collect::<Vec<_>>(),
        }
    }

    fn ancestors(&self) -> PolarsResult<DataFrame> {
        let tree = &self.data.cluster.roster.tree_at(self.end());
        let account = |node| tree.association(node).account.as_str();
        // Deleted accounts are here too, since their jobs still count for those above.
        let accounts = tree.indexes().filter(|&node| !tree.association(node).is_user());
        let pairs = accounts.flat_map(|node| tree.path_up(node).map(move |up| (account(node), account(up))));
        let (accounts, ancestors): (Vec<&str>, Vec<&str>) = pairs.unzip();
        df! { "account" => accounts, "ancestor" => ancestors }
    }

    fn cluster(&self) -> PolarsResult<DataFrame> {
        let cluster = &self.data.cluster;
        let utc = DataType::Datetime(TimeUnit::Milliseconds, Some(TimeZone::UTC));
        let times = [("as_of", cluster.as_of), ("window_from", self.window().from), ("window_to", self.end())];
        let times = times.map(|(name, time)| Column::new(name.into(), [time.0 * 1000]).cast(&utc));
        let zone = Column::new("timezone".into(), [cluster.zone.name()]);
        DataFrame::new(1, [Ok(zone)].into_iter().chain(times).collect::<PolarsResult<_>>()?)
    }
}

/// Adds the columns of `schema` that `frame` lacks, as an upgrade of the store would.
fn with_blank_columns(mut frame: LazyFrame, schema: &Schema) -> Result<LazyFrame> {
    let present = frame.collect_schema().map_err(explain)?;
    let blanks = schema
        .iter()
        .filter(|(name, _)| !present.contains(name))
        .map(|(name, kind)| if kind.is_string() { lit("") } else { lit(NULL).cast(kind.clone()) }.alias(name.clone()));
    Ok(frame.with_columns(blanks.collect::<Vec<_>>()))
}

fn budgets_frame(rows: &[Balance]) -> PolarsResult<DataFrame> {
    let utc = DataType::Datetime(TimeUnit::Milliseconds, Some(TimeZone::UTC));
    let text = |name: &str, of: fn(&Balance) -> String| Column::new(name.into(), Vec::from_iter(rows.iter().map(of)));
    let hours = |name: &str, of: fn(&Balance) -> Option<Hours>| {
        Column::new(name.into(), Vec::from_iter(rows.iter().map(|row| of(row).map(f64::from))))
    };
    let time = |name: &str, of: fn(&Balance) -> Option<Time>| {
        Column::new(name.into(), Vec::from_iter(rows.iter().map(|row| of(row).map(|time| time.0 * 1000)))).cast(&utc)
    };
    let columns = vec![
        text("account", |row| row.account.to_string()),
        text("tres", |row| row.tres.to_string()),
        text("period", |row| row.renewal.name()),
        time("period_start", |row| Some(row.period_start))?,
        time("period_end", |row| row.period_end)?,
        Column::new("is_current".into(), Vec::from_iter(rows.iter().map(|row| !row.is_past))),
        hours("budget_hours", |row| row.budget_hours),
        hours("used_hours", |row| row.used_hours),
        hours("remaining_hours", |row| row.remaining_hours),
        hours("available_hours", |row| row.available_hours),
        text("limited_by", |row| row.limited_by.clone().unwrap_or_default().into()),
        time("runs_out", |row| row.runs_out)?,
        text("status", |row| row.status.name().into()),
        text("shared_with", |row| row.shared_with.join(",")),
        text("budget", |row| row.scope.name.to_string()),
        text("user", |row| row.scope.user.to_string()),
        text("partition", |row| row.scope.partition.to_string()),
        text("qos", |row| row.scope.qos.to_string()),
        text("stage", |row| row.stage_name().into()),
    ];
    DataFrame::new(rows.len(), columns)
}

fn usage_frame(groups: &[Group<Vec<f64>>]) -> PolarsResult<DataFrame> {
    let keys = USAGE_KEYS.iter().enumerate().map(|(index, key)| {
        Column::new(key.name().into(), groups.iter().map(|group| group.names[index].as_str()).collect::<Vec<_>>())
    });
    let runs = Column::new("runs".into(), groups.iter().map(|group| group.runs as i64).collect::<Vec<_>>());
    let seconds = USAGE_SECONDS.into_iter().enumerate().map(|(index, name)| {
        Column::new(name.into(), groups.iter().map(|group| group.sums[index]).collect::<Vec<_>>())
    });
    DataFrame::new(groups.len(), keys.chain([runs]).chain(seconds).collect())
}
