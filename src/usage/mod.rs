//! Wall time by any keys, clipped to a window.

pub mod efficiency;
pub mod filters;
pub mod groups;
pub mod plot;
pub mod table;
pub mod utilisation;

use chrono::Datelike;

use self::groups::{Group, group_by};
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::{Period, Time, Window};
use crate::model::tres::{BILLING, CPU, GPU};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    Cluster,
    Account,
    User,
    Partition,
    Qos,
    Day,
    /// ISO weeks, from Monday
    Week,
    Month,
    Year,
}

impl Key {
    pub fn name(self) -> &'static str {
        ["cluster", "account", "user", "partition", "qos", "day", "week", "month", "year"][self as usize]
    }

    pub fn heading(self) -> &'static str {
        ["Cluster", "Account", "User", "Partition", "QOS", "Day", "Week", "Month", "Year"][self as usize]
    }

    pub fn of_period(period: Period) -> Self {
        let keys = [Self::Day, Self::Week, Self::Month];
        keys.into_iter().find(|key| key.period() == Some(period)).unwrap_or(Self::Year)
    }

    pub fn period(self) -> Option<Period> {
        match self {
            Self::Day => Some(Period::Day),
            Self::Week => Some(Period::IsoWeek),
            Self::Month => Some(Period::Month),
            Self::Year => Some(Period::Year),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Question {
    pub window: Window,
    pub by: Vec<Key>,
    /// Only runs whose key has one of the names. An account stands for those below it too.
    pub only: Vec<(Key, Vec<String>)>,
    /// An account's group includes its descendants.
    pub tree: bool,
    /// An account further down than this counts as its ancestor at this depth. The root's children have depth 1.
    pub depth: Option<usize>,
    /// TRES beside CPUs, GPUs and billing.
    pub extra_tres: Vec<Text>,
}

impl Question {
    /// For all runs, each under its own account.
    pub fn new(window: Window, by: &[Key]) -> Self {
        Self { window, by: by.to_vec(), only: Vec::new(), tree: false, depth: None, extra_tres: Vec::new() }
    }

    /// The TRES that `UsageGroup::seconds` counts, in its order.
    pub fn tres(&self) -> Vec<&str> {
        ALWAYS_SUMMED.into_iter().chain(self.extra_tres.iter().map(Text::as_str)).collect()
    }
}

pub const ALWAYS_SUMMED: [&str; 3] = [CPU, GPU, BILLING];

#[derive(Debug, Clone, PartialEq)]
pub struct UsageGroup {
    /// In the order of the question's keys.
    pub names: Vec<Text>,
    pub runs: u64,
    /// CPU, GPU and billing seconds, then those of the extra TRES.
    pub seconds: Vec<f64>,
    /// The question's window, or the part of it in the group's day, week, month or year.
    pub window: Window,
}

/// The groups with any run, in order of their names.
pub fn usage(data: &ClusterData, question: &Question) -> Result<Vec<UsageGroup>> {
    usage_in_tree_at(data, question, question.window.to)
}

/// As `usage`, with each account where it stood in the tree at `at`.
pub fn usage_in_tree_at(data: &ClusterData, question: &Question, at: Time) -> Result<Vec<UsageGroup>> {
    let tres = question.tres();
    let groups = group_by(data, question, at, |sums: &mut Vec<f64>, run, stretch| {
        let seconds = run.active_seconds(stretch);
        sums.resize(tres.len(), 0.0);
        sums.iter_mut().zip(&tres).for_each(|(sum, tres)| *sum += run.tres_seconds(tres, stretch, seconds));
    })?;
    let named = |Group { names, window, runs, sums }| UsageGroup { names, runs, seconds: sums, window };
    Ok(groups.into_iter().map(named).collect())
}

/// A day and a week are named by their first date.
pub fn label(data: &ClusterData, key: Key, time: Time) -> Text {
    let zone = data.cluster.zone;
    match key.period().map(|period| period.around(time, zone).from.date(zone)) {
        Some(first) if key == Key::Month => format!("{}-{:02}", first.year(), first.month()).into(),
        Some(first) if key == Key::Year => first.year().to_string().into(),
        Some(first) => first.to_string().into(),
        None => data.cluster.name.as_str().into(),
    }
}
