//! Runs the site's command, once, when a budget crosses a threshold.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::analysis::budgets::{Balance, Statement};
use crate::config::Nightly;
use crate::model::error::{Error, Result};
use crate::render::report::account_path;
use crate::slurm;

/// What is remembered of one budget's period; one that several clusters share has one key.
fn key(statement: &Statement, balance: &Balance) -> String {
    let mut clusters: Vec<&str> = balance.shared_with.iter().chain([&statement.cluster]).map(String::as_str).collect();
    clusters.sort_unstable();
    format!("{}/{}/{}/{}", clusters.join(","), balance.account, balance.tres, balance.period_start.0)
}

/// Tells the owners of the budgets that are past a higher threshold than `told` has, and gives a line for each.
/// `kept` gets what is to be remembered: a budget that is topped up can cross its thresholds again.
pub fn tell(
    config: &Nightly,
    statement: &Statement,
    report: &Path,
    told: &BTreeMap<String, f64>,
    kept: &mut BTreeMap<String, f64>,
) -> Vec<(&'static str, String)> {
    let mut events = Vec::new();
    for balance in statement.balances.iter().filter(|_| !config.on_threshold.is_empty()) {
        let (key, percent) = (key(statement, balance), 100.0 * balance.used_fraction().unwrap_or(0.0));
        let crossed = config.thresholds.iter().copied().filter(|&threshold| percent >= threshold).reduce(f64::max);
        let Some(threshold) = crossed.filter(|_| !kept.contains_key(&key)) else { continue };
        let known = told.get(&key).copied();
        let what = format!("{}'s {} budget has reached {threshold}%", balance.account, balance.tres);
        if known.is_none_or(|known| threshold > known) {
            if let Err(error) = run(&config.on_threshold, statement, balance, threshold, report) {
                events.push(("FAILED", format!("{what}, but {}. It will be tried again.", error.cause)));
                kept.extend(known.map(|known| (key, known)));
                continue;
            }
            events.push(("TOLD", format!("{what}; its owner has been told.")));
        }
        kept.insert(key, threshold);
    }
    events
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
        ("SFAIR_USED_HOURS", hours(balance.used_hours)),
        ("SFAIR_BUDGET_HOURS", hours(balance.budget_hours)),
    ]);
    let reply = slurm::finish(command, &words[0])?;
    if reply.succeeded { Ok(()) } else { Err(Error::new(format!("{} failed: {}", words[0], reply.stderr.trim()))) }
}
