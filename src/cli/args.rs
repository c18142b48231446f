//! Flags that several commands share.

use std::path::Path;
use std::sync::LazyLock;

use chrono_tz::Tz;
use clap::Args;

use super::terminal;
use crate::engine::data::ClusterData;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::{Time, Window, parse_month};
use crate::store::readers::Readers;
use crate::usage::Key;
use crate::usage::filters::unknown_names;

/// The clock is read once, so that `now` is one instant in every flag and for every cluster.
static NOW: LazyLock<Time> = LazyLock::new(|| Time(chrono::Utc::now().timestamp()));

/// Reads the value of a flag as a time local to the cluster.
pub fn time_flag(flag: &str, value: Option<&str>, zone: Tz) -> Result<Option<Time>> {
    value.map(|text| Time::parse_relative(text, zone, *NOW).map_err(|error| error.at(flag))).transpose()
}

/// Makes a folder that the user has named, unless it is there.
pub fn create_folder(folder: &Path, readers: Readers) -> Result<()> {
    let above = folder.parent().map_or(Ok(()), std::fs::create_dir_all);
    above.and_then(|()| readers.create_folder(folder)).map_err(|error| {
        match folder.ancestors().find(|path| path.is_file()) {
            Some(file) => Error::new(format!("{} is a file, not a folder", file.display()))
                .hint("name a folder, which need not exist yet"),
            None => Error::new(format!("cannot create {}: {error}", folder.display()))
                .hint("name a folder that you may write to"),
        }
    })
}

#[derive(Args, Default)]
pub struct At {
    /// The instant, local to the cluster: 2026-03-03T12:00 or now-2hours [default: the time the store is complete up to]
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
}

impl At {
    pub fn resolve(&self, cluster: &Cluster) -> Result<Time> {
        Ok(time_flag("--at", self.at.as_deref(), cluster.zone)?.unwrap_or(cluster.as_of))
    }
}

#[derive(Args, Default)]
pub struct Span {
    /// The start of the window, local to the cluster: 2026-03-01, 2026-03-01T12:00, today or now-7days
    #[arg(long, value_name = "TIME")]
    pub from: Option<String>,
    /// The end of the window, which is not part of it
    #[arg(long, value_name = "TIME")]
    pub to: Option<String>,
    /// Short for both ends: 2026-03, last or this
    #[arg(long, value_name = "MONTH", conflicts_with_all = ["from", "to"])]
    pub month: Option<String>,
}

impl Span {
    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some() || self.month.is_some()
    }

    /// The window, with the ends of `default` for those not given.
    pub fn resolve(&self, zone: Tz, default: Window) -> Result<Window> {
        if let Some(month) = &self.month {
            return parse_month(month, zone, *NOW).map_err(|error| error.at("--month"));
        }
        let (from, to) =
            (time_flag("--from", self.from.as_deref(), zone)?, time_flag("--to", self.to.as_deref(), zone)?);
        match (from, to) {
            (Some(from), Some(to)) if to <= from => Err(Error::new("--to is not after --from")
                .hint("--to is not part of the window: for one day, give the next")),
            (Some(from), None) => Ok(Window::new(from, default.to.max(from))),
            (_, Some(to)) => Ok(Window::new(from.unwrap_or(default.from).min(to), to)),
            (None, None) => Ok(default),
        }
    }
}

#[derive(Args)]
pub struct Filters {
    /// Only the jobs of these accounts, and of those below them
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    account: Vec<String>,
    /// Only the jobs of these users
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    user: Vec<String>,
    /// Only the jobs in these partitions
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    partition: Vec<String>,
    /// Only the jobs with these QOS
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    qos: Vec<String>,
}

impl Filters {
    /// Each key that is narrowed, with the names that it may have.
    pub fn given(&self) -> Vec<(Key, Vec<String>)> {
        let all = [
            (Key::Account, &self.account),
            (Key::User, &self.user),
            (Key::Partition, &self.partition),
            (Key::Qos, &self.qos),
        ];
        all.into_iter().filter(|(_, names)| !names.is_empty()).map(|(key, names)| (key, names.clone())).collect()
    }

    /// Notes each name that no cluster has. An unknown account or user with an empty answer is an error.
    pub fn check_names<'a>(
        &self,
        clusters: impl Iterator<Item = &'a ClusterData>,
        is_answer_empty: bool,
    ) -> Result<()> {
        let clusters: Vec<&ClusterData> = clusters.collect();
        for (key, names) in self.given() {
            for error in unknown_names(&clusters, key, &names)? {
                if is_answer_empty && [Key::Account, Key::User].contains(&key) {
                    return Err(error);
                }
                let nearest = error.hint.map(|hint| format!("; {hint}")).unwrap_or_default();
                terminal::notes([error.cause + &nearest]);
            }
        }
        Ok(())
    }
}
