//! sfair's own configuration file.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU16};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};

use crate::model::charge_unit::is_unit_name;
use crate::model::error::{Error, Result};
use crate::model::plan::PlanKind;
use crate::model::stage::Stages;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// A file without it has version 1.
    version: Option<u32>,
    pub store: Option<PathBuf>,
    /// The budget sheet.
    pub budgets: Option<PathBuf>,
    pub budget_period: Option<String>,
    /// The folder of the users' private files, which `me` reads where the store is closed to them.
    pub me_dir: Option<PathBuf>,
    /// The group that may read what is closed to everyone else.
    pub read_group: Option<String>,
    /// The folder of Slurm's commands, where that is not on cron's `PATH`.
    pub slurm_bin: Option<PathBuf>,
    /// How long `on_threshold` or `on_statement` may take for one account.
    pub hook_timeout_seconds: Option<NonZeroU16>,
    /// A site's own formulas, as SQL expressions, by name.
    pub formulas: BTreeMap<String, String>,
    /// Accounts' pages and `explain` do not say what a formula that the cluster does not use would give.
    pub hide_other_formulas: bool,
    /// The keys of findings that are no longer to be shown.
    pub accepted_findings: Vec<String>,
    #[serde(rename = "stage")]
    pub stages: Stages,
    /// A site's own units of charge, as SQL expressions, by name.
    #[serde(deserialize_with = "by_unit_name")]
    pub charges: BTreeMap<String, String>,
    pub nightly: NightlyConfig,
    pub export: Export,
    pub statements: StatementsConfig,
    #[serde(rename = "database")]
    pub databases: BTreeMap<String, DatabaseConfig>,
    #[serde(rename = "cluster")]
    clusters: BTreeMap<String, ClusterConfig>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NightlyConfig {
    pub out: Option<PathBuf>,
    /// How long dated reports are kept.
    pub keep_days: u32,
    /// How much space they may take together.
    pub keep_megabytes: u32,
    pub full_every_days: u32,
    /// The address that the mail gives for the report.
    pub url: Option<String>,
    /// Percentages of a budget.
    pub thresholds: Vec<f64>,
    /// A program and its arguments.
    #[serde(deserialize_with = "one_or_more")]
    pub on_threshold: Vec<String>,
    /// The first night with `on_threshold` only notes who is past a threshold already.
    pub silent_first_night: bool,
    /// Open OnDemand's balance file.
    pub ondemand: Option<PathBuf>,
    /// What that file counts, where not the TRES that most budgets count.
    pub ondemand_tres: Option<String>,
}

impl Default for NightlyConfig {
    fn default() -> Self {
        Self {
            out: None,
            keep_days: 35,
            keep_megabytes: 2000,
            full_every_days: 7,
            url: None,
            thresholds: vec![80.0, 100.0],
            on_threshold: Vec::new(),
            silent_first_night: false,
            ondemand: None,
            ondemand_tres: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    /// The plans that the nightly job makes and applies.
    pub nightly: Vec<PlanKind>,
    /// The nightly job saves and mails its plans, and applies none.
    pub plan_only: bool,
    /// The clusters that the nightly job plans for; all, if empty.
    pub clusters: Vec<String>,
    pub formula: Option<String>,
    /// A sheet of hand-set values, in place of a formula.
    pub values: Option<PathBuf>,
    #[serde(deserialize_with = "optional::<_, 1>")]
    pub default: Option<f64>,
    #[serde(deserialize_with = "up_to::<_, 1000>")]
    pub boost: f64,
    /// Accounts whose `once` hours were not bought.
    pub funds: Vec<String>,
    #[serde(deserialize_with = "up_to::<_, 1_000_000>")]
    pub max_age_hours: f64,
    #[serde(deserialize_with = "up_to::<_, 100>")]
    pub max_changed_percent: f64,
    /// If it is set, it holds for a first plan too, and not only for an edit.
    #[serde(deserialize_with = "optional::<_, 100>")]
    pub max_moved_percent: Option<f64>,
    #[serde(deserialize_with = "up_to::<_, 100>")]
    pub max_defaulted_percent: f64,
    /// Whether a limit may be one at which Slurm kills running jobs.
    pub kill_jobs: bool,
    /// How many `sacctmgr`s may run at once.
    pub connections: NonZeroU8,
}

impl Export {
    /// How many in a hundred an edit may move.
    pub fn max_edited_percent(&self) -> f64 {
        self.max_moved_percent.unwrap_or(25.0)
    }
}

impl Default for Export {
    fn default() -> Self {
        Self {
            nightly: Vec::new(),
            plan_only: false,
            clusters: Vec::new(),
            formula: None,
            values: None,
            default: None,
            boost: 0.0,
            funds: Vec::new(),
            max_age_hours: 36.0,
            // A plan from a formula rightly changes every account that has run anything.
            max_changed_percent: 100.0,
            max_moved_percent: None,
            max_defaulted_percent: 50.0,
            kill_jobs: false,
            connections: const { NonZeroU8::new(8).unwrap() },
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StatementsConfig {
    /// The rate sheet.
    pub rates: Option<PathBuf>,
    pub currency: String,
    /// The decimals to which an amount is rounded, where not two.
    pub decimals: Option<u8>,
    /// Budgets and statements give back what a run was charged, if a node failure ended it.
    pub refund_node_failures: bool,
    /// The nightly job closes a month once the data reaches this many days past its end.
    pub close_after_days: Option<u16>,
    /// Where the nightly job writes a closed month's pages, in a folder named for the month.
    pub out: Option<PathBuf>,
    /// The sheet of each account's addresses.
    pub contacts: Option<PathBuf>,
    /// A program and its arguments.
    #[serde(deserialize_with = "one_or_more")]
    pub on_statement: Vec<String>,
}

pub fn check_range(name: &str, number: f64, most: f64) -> std::result::Result<f64, String> {
    Some(number)
        .filter(|number| (0.0..=most).contains(number))
        .ok_or(format!("{name} {number} is not between 0 and {most}"))
}

fn up_to<'de, D: Deserializer<'de>, const MOST: u32>(deserializer: D) -> std::result::Result<f64, D::Error> {
    check_range("the value", f64::deserialize(deserializer)?, MOST.into()).map_err(serde::de::Error::custom)
}

fn optional<'de, D: Deserializer<'de>, const MOST: u32>(deserializer: D) -> std::result::Result<Option<f64>, D::Error> {
    up_to::<_, MOST>(deserializer).map(Some)
}

/// It has no `Debug`, since the URL can hold a password.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatabaseConfig {
    pub url: String,
    pub password_file: Option<PathBuf>,
    /// slurmdbd's zone, which its rollups follow; the default for its clusters.
    pub timezone: Option<String>,
    #[serde(default)]
    pub tls: bool,
    pub tls_ca: Option<PathBuf>,
    /// Seconds.
    pub timeout: Option<u64>,
    /// `false` leaves out the steps, as `--no-steps` does.
    pub steps: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    #[serde(deserialize_with = "one_or_more")]
    pub slurm_conf: Vec<PathBuf>,
    /// Where it is not beside slurm.conf. Only its `PrivateData` is read.
    pub slurmdbd_conf: Option<PathBuf>,
    pub timezone: Option<String>,
    pub usage_resets: Vec<UsageResetConfig>,
    /// When slurmctld was not running, of which the database may have no trace.
    pub outages: Vec<TimeRange>,
    /// Times that no pull or import covers, and from which no job is to be expected.
    pub no_jobs: Vec<TimeRange>,
    /// The cluster's size at times for which slurmdbd's events give none.
    pub sizes: Vec<SizeConfig>,
    pub accepted_findings: Vec<String>,
    /// Nodes, by account.
    pub guarantees: BTreeMap<String, u32>,
}

/// A `RawUsage=0`, which leaves no trace in the database.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UsageResetConfig {
    #[serde(deserialize_with = "time_text")]
    pub at: String,
    pub account: String,
    #[serde(default)]
    pub user: String,
    pub partition: Option<String>,
}

/// It holds until the next one begins.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SizeConfig {
    #[serde(deserialize_with = "time_text")]
    pub from: String,
    /// As `sacctmgr show cluster` prints it.
    pub tres: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimeRange {
    #[serde(deserialize_with = "time_text")]
    pub from: String,
    #[serde(deserialize_with = "time_text")]
    pub to: String,
}

fn one_or_more<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> std::result::Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a text or a list of texts")]
    enum Given<T> {
        One(T),
        More(Vec<T>),
    }
    Given::deserialize(deserializer).map(|given| match given {
        Given::One(one) => vec![one],
        Given::More(more) => more,
    })
}

/// Names are in lower case, as those of all TRES are.
fn by_unit_name<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<BTreeMap<String, String>, D::Error> {
    let mut units = BTreeMap::new();
    for (name, expression) in BTreeMap::<String, String>::deserialize(deserializer)? {
        if !is_unit_name(&name.to_lowercase()) || units.insert(name.to_lowercase(), expression).is_some() {
            let cause = format!("a unit of charge cannot be named '{name}': it needs a word of its own, such as su");
            return Err(serde::de::Error::custom(cause));
        }
    }
    Ok(units)
}

/// A time in quotes, or as TOML's own date-time.
fn time_text<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<String, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => Ok(text),
        toml::Value::Datetime(time) => Ok(time.to_string()),
        _ => Err(serde::de::Error::custom("expected a time such as \"2026-06-08T09:01:30\"")),
    }
}

impl Config {
    /// Reads the `text` of the file at `path`, to which its own paths are relative.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let version = text.parse::<toml::Table>().ok().and_then(|table| table.get("version")?.as_integer());
        if let Some(version) = version.filter(|&version| version > FORMAT_VERSION.into()) {
            return Err(Error::too_new(version, FORMAT_VERSION).at(path.display()));
        }
        let mut config: Self = toml::from_str(text).map_err(|error| {
            // The error's own display quotes the line, which can hold a password.
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(1, |before| before.matches('\n').count() + 1);
            Error::new(error.message().trim())
                .at(format!("{}:{line}", path.display()))
                .hint("docs/setup.md lists the settings")
        })?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let secrets = config
            .databases
            .values_mut()
            .flat_map(|database| database.password_file.iter_mut().chain(&mut database.tls_ca));
        let confs = config
            .clusters
            .values_mut()
            .flat_map(|cluster| cluster.slurm_conf.iter_mut().chain(&mut cluster.slurmdbd_conf));
        let own = [
            &mut config.store,
            &mut config.budgets,
            &mut config.me_dir,
            &mut config.slurm_bin,
            &mut config.nightly.out,
            &mut config.nightly.ondemand,
            &mut config.export.values,
            &mut config.statements.rates,
            &mut config.statements.out,
            &mut config.statements.contacts,
        ];
        for path in own.into_iter().flatten().chain(secrets).chain(confs) {
            *path = folder.join(&path);
        }
        let programs = [&mut config.nightly.on_threshold, &mut config.statements.on_statement];
        for program in programs.into_iter().filter_map(|words| words.first_mut()).filter(|word| word.contains('/')) {
            *program = folder.join(&program).to_string_lossy().into_owned();
        }
        Ok(config)
    }

    pub fn clusters_with_guarantees(&self) -> impl Iterator<Item = &str> {
        self.clusters.iter().filter(|(_, cluster)| !cluster.guarantees.is_empty()).map(|(name, _)| name.as_str())
    }

    pub fn slurm_confs(&self) -> impl Iterator<Item = &PathBuf> {
        self.clusters.values().flat_map(|cluster| &cluster.slurm_conf)
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterConfig> {
        self.clusters.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, cluster)| cluster)
    }
}
