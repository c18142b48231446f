//! Runs the site's command, once, when a budget crosses a threshold.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::analysis::budgets::{Balance, Statement};
use crate::config::Nightly;
use crate::model::error::{Error, Result};
use crate::render::mail::Event;
use crate::render::report::account_path;
use crate::slurm;

/// What is remembered of one budget's period; one that several clusters share has one key.
fn key(statement: &Statement, balance: &Balance) -> String {
    let mut clusters: Vec<&str> = balance.shared_with.iter().chain([&statement.cluster]).map(String::as_str).collect();
    clusters.sort_unstable();
    format!("{}/{}/{}/{}", clusters.join(","), balance.account, balance.tres, balance.period_start.0)
}

/// The thresholds that owners have been told of, by `key`.
pub struct Memory<'a> {
    before: &'a mut BTreeMap<String, f64>,
    /// The budgets that were looked at tonight, with what is to be remembered of each.
    tonight: BTreeMap<String, Option<f64>>,
    clusters: Vec<String>,
}

impl<'a> Memory<'a> {
    pub fn new(before: &'a mut BTreeMap<String, f64>) -> Self {
        Self { before, tonight: BTreeMap::new(), clusters: Vec::new() }
    }

    /// Tells the owners of the budgets that are past a higher threshold than before, and gives an event for each.
    pub fn tell(&mut self, config: &Nightly, statement: &Statement, report: &Path) -> Vec<Event> {
        self.clusters.push(statement.cluster.clone());
        let mut events = Vec::new();
        for balance in statement.balances.iter().filter(|_| !config.on_threshold.is_empty()) {
            let (key, percent) = (key(statement, balance), 100.0 * balance.used_fraction().unwrap_or(0.0));
            if self.tonight.contains_key(&key) {
                continue;
            }
            let known = self.before.get(&key).copied();
            let mut reached = config.thresholds.iter().copied().filter(|&least| percent >= least).reduce(f64::max);
            if let Some(threshold) = reached.filter(|_| reached > known) {
                let what = format!("{}'s {} budget has reached {threshold}%", balance.account, balance.tres);
                events.push(match run(&config.on_threshold, statement, balance, threshold, report) {
                    Ok(()) => Event { tag: "TOLD", text: format!("{what}; its owner has been told.") },
                    Err(error) => {
                        reached = known;
                        Event { tag: "FAILED", text: format!("{what}, but {}. It will be tried again.", error.cause) }
                    }
                });
            }
            self.tonight.insert(key, reached);
        }
        events
    }

    /// Replaces all that was known of tonight's clusters, so that a budget that was topped up can cross again.
    pub fn finish(self) {
        let is_of_tonight = |key: &str| {
            let clusters = key.split('/').next().unwrap_or_default();
            clusters.split(',').any(|name| self.clusters.iter().any(|cluster| cluster == name))
        };
        self.before.retain(|key, _| !is_of_tonight(key));
        self.before.extend(self.tonight.into_iter().filter_map(|(key, reached)| Some((key, reached?))));
    }
}

/// Names and numbers go in the environment, where no shell reads them.
fn run(words: &[String], statement: &Statement, balance: &Balance, threshold: f64, report: &Path) -> Result<()> {
    let hours = |hours: Option<f64>| format!("{:.0}", hours.unwrap_or(0.0));
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("SFAIR_PAGE", report.join(account_path(&balance.account))).envs([
        ("SFAIR_CLUSTER", statement.cluster.clone()),
        ("SFAIR_ACCOUNT", balance.account.to_string()),
        ("SFAIR_TRES", balance.tres.to_string()),
        ("SFAIR_THRESHOLD", threshold.to_string()),
        ("SFAIR_USED_HOURS", hours(balance.used_hours.map(f64::from))),
        ("SFAIR_BUDGET_HOURS", hours(balance.budget_hours.map(f64::from))),
    ]);
    let reply = slurm::finish(command, &words[0])?;
    if reply.succeeded { Ok(()) } else { Err(Error::new(format!("{} failed: {}", words[0], reply.stderr.trim()))) }
}
