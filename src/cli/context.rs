//! What every command starts from: the global flags, the config file and the store.

use std::path::{Path, PathBuf};

use chrono_tz::Tz;
use clap::Args;

use super::terminal;
use crate::config::{self, Config};
use crate::engine::data::ClusterData;
use crate::model::amounts;
use crate::model::association::AssocKey;
use crate::model::cluster::{Cluster, UsageReset};
use crate::model::coverage;
use crate::model::error::{Error, Result};
use crate::model::time::{Time, Window, parse_zone};
use crate::model::tres::{CPU, Tres};
use crate::model::units::Hours;
use crate::output::table::{Format, Table};
use crate::policy::formula::Formula;
use crate::slurm;
use crate::source::input::Input;
use crate::sql::{charge, site_formula};
use crate::store::Store;
use crate::store::lock::Lock;
use crate::store::readers::Readers;

const DEFAULT_CONFIGS: [&str; 2] = ["sfair.toml", "/etc/sfair/sfair.toml"];
const DEFAULT_STORE: &str = "sfair-store";

#[derive(Args, Default, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The store's folder [default: `store` in the config file, else ./sfair-store]
    #[arg(long, global = true, env = "SFAIR_STORE", value_name = "DIR", hide_env_values = true)]
    pub store: Option<PathBuf>,
    /// The config file [default: ./sfair.toml or /etc/sfair/sfair.toml, if there is one]
    #[arg(long, global = true, env = "SFAIR_CONFIG", value_name = "FILE", hide_env_values = true)]
    pub config: Option<PathBuf>,
    /// The cluster; not needed when there is only one
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// How to print results
    #[arg(long, global = true, value_enum, default_value_t)]
    pub format: Format,
    /// Log each SQL statement and child command to stderr
    #[arg(long, global = true)]
    pub verbose: bool,
}

pub struct Context {
    pub config: Config,
    pub store_path: PathBuf,
    /// As given with `--cluster`.
    pub cluster: Option<String>,
    pub format: Format,
    pub now: Time,
    /// As they were given, without the config file's defaults.
    pub flags: Globals,
}

impl Context {
    pub fn new(globals: Globals) -> Result<Self> {
        let path =
            globals.config.clone().or_else(|| DEFAULT_CONFIGS.iter().map(PathBuf::from).find(|path| path.is_file()));
        let read = |path: &Path| Config::parse(path, &Input::open(path)?.into_text()?);
        let config = path.as_deref().map(read).transpose()?.unwrap_or_default();
        slurm::search_also(config.slurm_bin.clone(), config.slurm_confs());
        Ok(Self::with_config(globals, config))
    }

    pub fn with_config(globals: Globals, config: Config) -> Self {
        Self {
            flags: globals.clone(),
            store_path: globals.store.or_else(|| config.store.clone()).unwrap_or_else(|| DEFAULT_STORE.into()),
            config,
            cluster: globals.cluster,
            format: globals.format,
            now: Time(chrono::Utc::now().timestamp()),
        }
    }

    pub fn store(&self) -> Result<Store> {
        Store::open(&self.store_path)
    }

    pub fn lock(&self) -> Result<Lock> {
        Lock::acquire(&self.store_path, self.private_readers()?)
    }

    /// Those who may read money and addresses, and whatever else is closed.
    pub fn private_readers(&self) -> Result<Readers> {
        self.config.read_group.as_deref().map_or(Ok(Readers::Owner), Readers::group)
    }

    /// Those who may read a file that shows everyone's usage.
    pub fn readers(&self) -> Result<Readers> {
        if self.store().is_ok_and(|store| store.is_public()) { Ok(Readers::Everyone) } else { self.private_readers() }
    }

    /// The one cluster that the command is about.
    pub fn data(&self) -> Result<ClusterData> {
        let store = self.store()?;
        self.data_of(&store, store.choose_cluster(self.cluster.as_deref())?)
    }

    /// The cluster that `--cluster` names, or else every cluster.
    pub fn all_data(&self, store: &Store) -> Result<Vec<ClusterData>> {
        match &self.cluster {
            Some(name) => Ok(vec![self.data_of(store, store.choose_cluster(Some(name))?)?]),
            None => store.cluster_names().map(|name| self.data_of(store, name)).collect(),
        }
    }

    /// A stored cluster, with what the config file adds to it.
    pub fn data_of(&self, store: &Store, name: &str) -> Result<ClusterData> {
        let data = self.without_budgets(store, name)?;
        let max_export_hours = Hours(self.config.export.max_age_hours);
        Ok(ClusterData { max_export_hours, budgets: super::budget_args::configured(self, &data)?, ..data })
    }

    /// As `data_of`, for the clusters that a budget sheet speaks of.
    pub fn without_budgets(&self, store: &Store, name: &str) -> Result<ClusterData> {
        let mut cluster = store.cluster(name)?;
        cluster.stages = self.config.stages.clone();
        if let Some(own) = self.config.cluster(name) {
            let in_config = |error: Error| error.at(format!("[cluster.{name}] in the config file"));
            cluster.zone = own.timezone.as_deref().map_or(Ok(cluster.zone), parse_zone).map_err(in_config)?;
            cluster.usage_resets = own
                .usage_resets
                .iter()
                .map(|reset| usage_reset(&cluster, reset))
                .collect::<Result<_>>()
                .map_err(in_config)?;
            cluster.outages = windows(&own.outages, cluster.zone).map_err(|error| in_config(error.at("outages")))?;
            let empty = windows(&own.no_jobs, cluster.zone).map_err(|error| in_config(error.at("no_jobs")))?;
            cluster.holes = coverage::without(&cluster.holes, &empty);
            let sizes = own.sizes.iter().map(|size| stated_size(size, cluster.zone)).collect::<Result<_>>();
            cluster.state_sizes(sizes.map_err(|error| in_config(error.at("sizes")))?);
        }
        cluster.units = charge::units(&self.config.charges, store, &cluster)?;
        Ok(ClusterData::new(store.clone(), cluster))
    }

    /// The formulas with these names, each once.
    pub fn formulas<S: AsRef<str>>(&self, names: &[S]) -> Result<Vec<Formula>> {
        let mut formulas = Vec::new();
        for name in names {
            let formula = self.formula(name.as_ref())?;
            if !formulas.contains(&formula) {
                formulas.push(formula);
            }
        }
        Ok(formulas)
    }

    pub fn formula(&self, name: &str) -> Result<Formula> {
        site_formula::named(name, &self.config.formulas)
    }

    /// Prose that follows a table: after a blank line for people, and on stderr beside CSV and JSON.
    pub fn comment(&self, text: &str) -> Result<()> {
        if self.format == Format::Table {
            return terminal::print_text(&format!("\n{text}"));
        }
        terminal::say(text);
        Ok(())
    }

    /// Prints a table in the chosen format. Only people get the caption.
    pub fn print(&self, caption: &str, table: Table) -> Result<()> {
        if self.format == Format::Table && !caption.is_empty() {
            terminal::print_text(caption)?;
        }
        terminal::print(|out| table.write(self.format, out))
    }
}

fn windows(given: &[config::TimeRange], zone: Tz) -> Result<Vec<Window>> {
    let mut windows = Vec::new();
    for config::TimeRange { from, to } in given {
        let window = Window::new(Time::parse(from, zone)?, Time::parse(to, zone)?);
        if window.seconds() == 0 {
            return Err(Error::new(format!("the time from {from} must end later, and not at {to}")));
        }
        windows.push(window);
    }
    Ok(Window::union(windows))
}

fn stated_size(size: &config::SizeConfig, zone: Tz) -> Result<(Time, Tres)> {
    let tres = amounts::tres(&size.tres).filter(|tres| tres.count(CPU) > 0 && tres.iter().all(|(_, count)| count >= 0));
    let refusal =
        || Error::new(format!("'{}' is not a cluster's size", size.tres)).hint("write it as cpu=160,gres/gpu=4");
    Ok((Time::parse(&size.from, zone)?, tres.ok_or_else(refusal)?))
}

fn usage_reset(cluster: &Cluster, reset: &config::UsageResetConfig) -> Result<UsageReset> {
    let keys = || cluster.roster.histories().iter().map(|history| history.last().value.key());
    let is_meant = |key: &AssocKey| {
        key.account.eq_ignore_ascii_case(&reset.account)
            && key.user.eq_ignore_ascii_case(&reset.user)
            && reset.partition.as_ref().is_none_or(|partition| key.partition == partition)
    };
    let unknown = || match keys()
        .filter(|key| key.account.eq_ignore_ascii_case(&reset.account))
        .map(|key| key.user)
        .collect::<Vec<_>>()
    {
        users if users.is_empty() => Error::unknown("account", &reset.account, keys().map(|key| key.account)),
        users => Error::unknown(
            &format!("user of {}", reset.account),
            &reset.user,
            users.iter().filter(|user| !user.is_empty()),
        ),
    };
    // Without a partition, Slurm too resets only the user's first association in the account.
    let assoc =
        cluster.roster.all().find(|(_, row)| is_meant(&row.key())).ok_or_else(|| unknown().at("usage_resets"))?.0;
    Ok(UsageReset { at: Time::parse(&reset.at, cluster.zone).map_err(|error| error.at("usage_resets"))?, assoc })
}
