//! Runs the site's command, once, when a budget crosses a threshold.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::budgets::balances::{Balance, Balances};
use crate::config::NightlyConfig;
use crate::model::error::{Error, Result};
use crate::output::prose::some_of;
use crate::report::mail::MailEvent;
use crate::report::news::Summary;
use crate::report::pages::account_path;
use crate::slurm;
use crate::source::contacts::Contacts;
use crate::store::nights::Nights;

/// What is remembered of one budget's period; one that several clusters share has one key.
fn key(statement: &Balances, balance: &Balance) -> String {
    let mut clusters: Vec<&str> = balance.shared_with.iter().chain([&statement.cluster]).map(String::as_str).collect();
    clusters.sort_unstable();
    format!("{}/{}/{}/{}", clusters.join(","), balance.account, balance.tres, balance.period_start.0)
}

/// Whether `key` is that of a budget of `cluster`.
fn is_of(key: &str, cluster: &str) -> bool {
    key.split('/').next().unwrap_or_default().split(',').any(|name| name == cluster)
}

/// The thresholds that owners have been told of.
pub struct Memory<'a> {
    nights: &'a mut Nights<Summary>,
    config: &'a NightlyConfig,
    flags: ThresholdFlags,
    /// The budgets that were looked at tonight, by `key`, with what is to be remembered of each.
    tonight: BTreeMap<String, Option<f64>>,
    clusters: Vec<String>,
}

/// What the command line says about running `on_threshold`.
#[derive(Clone, Copy)]
pub struct ThresholdFlags {
    pub is_dry_run: bool,
    pub is_silent: bool,
}

impl<'a> Memory<'a> {
    pub fn new(nights: &'a mut Nights<Summary>, config: &'a NightlyConfig, flags: ThresholdFlags) -> Self {
        Self { nights, config, flags, tonight: BTreeMap::new(), clusters: Vec::new() }
    }

    /// Tells the owners of the budgets that are past a higher threshold than before, and gives the events to mail.
    pub fn tell(&mut self, statement: &Balances, report: &Path, contacts: &Contacts) -> Vec<MailEvent> {
        let (config, cluster) = (self.config, &statement.cluster);
        if config.on_threshold.is_empty() {
            return Vec::new();
        }
        self.clusters.push(cluster.clone());
        // A store from before `watched` was kept shows its earlier nights only by the thresholds.
        let is_watched =
            self.nights.watched.contains(cluster) || self.nights.thresholds.keys().any(|key| is_of(key, cluster));
        let is_silent = self.flags.is_silent || (config.silent_first_night && !is_watched);
        let (mut events, mut untold) = (Vec::new(), Vec::new());
        for balance in &statement.balances {
            let key = key(statement, balance);
            if self.tonight.contains_key(&key) {
                continue;
            }
            let known = self.nights.thresholds.get(&key).copied();
            let mut reached = balance.used_fraction().map_or(known, |used| {
                config.thresholds.iter().copied().filter(|&least| 100.0 * used >= least).reduce(f64::max)
            });
            if let Some(threshold) = reached.filter(|_| reached > known) {
                let what = format!("{}'s {} budget has reached {threshold}%", balance.account, balance.tres);
                let addresses = contacts.of(&balance.account);
                let owner = if addresses.is_empty() { "its owner".into() } else { format!("its owner ({addresses})") };
                if is_silent {
                    untold.push(format!("{} ({threshold}%)", balance.account));
                } else if self.flags.is_dry_run {
                    events.push(MailEvent { tag: "WOULD", text: format!("{what}; {owner} would be told.") });
                } else if let Err(error) = run(&config.on_threshold, statement, balance, threshold, report, addresses) {
                    reached = known;
                    let text = format!("{what}, but {}. It will be tried again.", error.cause);
                    events.push(MailEvent { tag: "FAILED", text });
                } else {
                    events.push(MailEvent { tag: "TOLD", text: format!("{what}; {owner} has been told.") });
                }
            }
            self.tonight.insert(key, reached);
        }
        if !untold.is_empty() {
            events.push(MailEvent::note(format!(
                "This is a silent night, so no owner is told of the thresholds reached so far: {}.",
                some_of(&untold, ", ")
            )));
        }
        events
    }

    /// Replaces all that was known of tonight's clusters, so that a budget that was topped up can cross again.
    pub fn finish(self) {
        let Nights { thresholds, watched, .. } = self.nights;
        thresholds.retain(|key, _| !self.clusters.iter().any(|cluster| is_of(key, cluster)));
        thresholds.extend(self.tonight.into_iter().filter_map(|(key, reached)| Some((key, reached?))));
        watched.extend(self.clusters);
    }
}

/// Names and numbers go in the environment, where no shell reads them.
fn run(
    words: &[String],
    statement: &Balances,
    balance: &Balance,
    threshold: f64,
    report: &Path,
    addresses: String,
) -> Result<()> {
    let hours = |hours: Option<f64>| format!("{:.0}", hours.unwrap_or(0.0));
    // The site's own arguments are not logged, since they may hold a password.
    log::debug!("running {} for {} at {threshold}%", words[0], balance.account);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("SFAIR_PAGE", report.join(account_path(&balance.account))).envs([
        ("SFAIR_CLUSTER", statement.cluster.clone()),
        ("SFAIR_ACCOUNT", balance.account.to_string()),
        ("SFAIR_CONTACTS", addresses),
        ("SFAIR_TRES", balance.tres.to_string()),
        ("SFAIR_THRESHOLD", threshold.to_string()),
        ("SFAIR_USED_HOURS", hours(balance.used_hours.map(f64::from))),
        ("SFAIR_BUDGET_HOURS", hours(balance.budget_hours.map(f64::from))),
    ]);
    let reply = slurm::finish(command, &words[0])?;
    if reply.succeeded { Ok(()) } else { Err(Error::new(format!("{} failed: {}", words[0], reply.stderr.trim()))) }
}
