//! Runs the site's command, once, when a budget crosses a threshold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::budgets::balances::{Balance, Balances};
use crate::budgets::stages::effect;
use crate::budgets::words::title;
use crate::cli::Context;
use crate::cli::hook::{Hook, HookOutcome};
use crate::config::NightlyConfig;
use crate::model::error::Result;
use crate::model::units::Hours;
use crate::output::prose::some_of;
use crate::report::mail::MailEvent;
use crate::report::news::Summary;
use crate::report::pages::account_path;
use crate::source::contacts::Contacts;
use crate::store::lock::Lock;
use crate::store::nights::Nights;

/// What is remembered of one budget's period; one that several clusters share has one key.
fn key(statement: &Balances, balance: &Balance) -> String {
    let mut clusters: Vec<&str> = balance.shared_with.iter().chain([&statement.cluster]).map(String::as_str).collect();
    clusters.sort_unstable();
    format!("{}/{}/{}", clusters.join(","), balance.key_parts().join("/"), balance.period_start.0)
}

/// Whether `key` is that of a budget of `cluster`.
fn is_of(key: &str, cluster: &str) -> bool {
    key.split('/').next().unwrap_or_default().split(',').any(|name| name == cluster)
}

/// A key without its period.
fn budget_of(key: &str) -> &str {
    key.rsplit_once('/').map_or(key, |(budget, _)| budget)
}

/// The beginning of a stage counts as a threshold.
fn highest_reached(balance: &Balance, thresholds: &[f64]) -> Option<f64> {
    let reached =
        thresholds.iter().copied().filter(|&least| balance.used_fraction().is_some_and(|used| 100.0 * used >= least));
    reached.chain(balance.stage.iter().filter_map(|stage| Some(stage.current.as_ref()?.at))).reduce(f64::max)
}

/// The thresholds that owners have been told of.
pub struct Thresholds<'a> {
    nights: &'a mut Nights<Summary>,
    config: &'a NightlyConfig,
    hook: Hook<'a>,
    /// Without it, this is a dry run.
    lock: Option<&'a Lock>,
    is_silent: bool,
    has_hung: bool,
    /// The budgets that were looked at tonight, by `key`, with what is to be remembered of each.
    tonight: BTreeMap<String, Option<f64>>,
    clusters: Vec<String>,
}

impl<'a> Thresholds<'a> {
    pub fn new(context: &'a Context, lock: Option<&'a Lock>, nights: &'a mut Nights<Summary>, is_silent: bool) -> Self {
        let config = &context.config.nightly;
        let hook = Hook::new(context, &config.on_threshold);
        Self { nights, config, hook, lock, is_silent, has_hung: false, tonight: BTreeMap::new(), clusters: Vec::new() }
    }

    /// Tells the owners of the budgets that are past a higher threshold than before, and gives the events to mail.
    pub fn tell(&mut self, statement: &Balances, report: &Path, contacts: &Contacts) -> Result<Vec<MailEvent>> {
        let (config, cluster) = (self.config, &statement.cluster);
        if config.on_threshold.is_empty() {
            return Ok(Vec::new());
        }
        self.clusters.push(cluster.clone());
        // A store from before `watched` was kept shows its earlier nights only by the thresholds.
        let is_watched =
            self.nights.watched.contains(cluster) || self.nights.thresholds.keys().any(|key| is_of(key, cluster));
        let is_silent = self.is_silent || (config.silent_first_night && !is_watched);
        let (mut events, mut untold) = (Vec::new(), Vec::new());
        for balance in &statement.balances {
            let key = key(statement, balance);
            if self.tonight.contains_key(&key) {
                continue;
            }
            let known = self.nights.thresholds.get(&key).copied();
            let mut reached =
                if balance.remaining_hours.is_some() { highest_reached(balance, &config.thresholds) } else { known };
            if let Some(threshold) = reached.filter(|_| reached > known) {
                let stage = Some(balance.stage_name())
                    .filter(|name| !name.is_empty())
                    .map(|name| format!(", and the stage '{name}'"));
                let name = title(&balance.account, &balance.scope);
                let what =
                    format!("{name}'s {} budget has reached {threshold}%{}", balance.tres, stage.unwrap_or_default());
                let addresses = contacts.of(&balance.account);
                let owner = if addresses.is_empty() { "its owner".into() } else { format!("its owner ({addresses})") };
                if is_silent {
                    untold.push(format!("{} ({threshold}%)", balance.account));
                } else if self.has_hung {
                    reached = known;
                } else if let Some(lock) = self.lock {
                    // It is recorded first, so that neither a kill nor a full disk can have the owner told twice.
                    self.remember(lock, &key, reached)?;
                    let (tag, outcome) = match run(&self.hook, statement, balance, threshold, report, addresses) {
                        HookOutcome::Done => ("TOLD", format!("; {owner} has been told.")),
                        HookOutcome::Failed(cause) => {
                            reached = known;
                            self.remember(lock, &key, reached)?;
                            ("FAILED", format!(", but {cause}. It will be tried again."))
                        }
                        HookOutcome::Hung(cause) => {
                            self.has_hung = true;
                            (
                                "FAILED",
                                format!(
                                    ", but {cause}. See whether {owner} was told, since it is not tried again. Other owners wait for the next night."
                                ),
                            )
                        }
                    };
                    events.push(MailEvent { tag, text: what + &outcome });
                } else {
                    events.push(MailEvent { tag: "WOULD", text: format!("{what}; {owner} would be told.") });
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
        Ok(events)
    }

    fn remember(&mut self, lock: &Lock, key: &str, reached: Option<f64>) -> Result<()> {
        let before = self.nights.thresholds.remove_entry(key);
        self.nights.thresholds.extend(reached.map(|reached| (key.to_owned(), reached)));
        self.nights.write(lock).inspect_err(|_| {
            self.nights.thresholds.remove(key);
            self.nights.thresholds.extend(before);
        })
    }

    /// Replaces all that was known of tonight's budgets, so that one that was topped up can cross again. A budget that
    /// is missing tonight keeps its place, since a row that was lost may come back.
    pub fn finish(self) {
        let Nights { thresholds, watched, .. } = self.nights;
        let seen: BTreeSet<&str> = self.tonight.keys().map(|key| budget_of(key)).collect();
        thresholds.retain(|key, _| !seen.contains(budget_of(key)));
        thresholds.extend(self.tonight.into_iter().filter_map(|(key, reached)| Some((key, reached?))));
        watched.extend(self.clusters);
    }
}

fn run(
    hook: &Hook,
    statement: &Balances,
    balance: &Balance,
    threshold: f64,
    report: &Path,
    addresses: String,
) -> HookOutcome {
    let hours = |hours: Option<Hours>| format!("{:.0}", hours.unwrap_or_default().0);
    let (stage, scope) = (balance.stage.as_ref().filter(|stage| stage.has_stages()), &balance.scope);
    let next = stage.and_then(|stage| stage.next.as_ref());
    hook.call(&[
        ("SFAIR_BUDGET", scope.name.as_ref()),
        ("SFAIR_BUDGET_USER", scope.user.as_ref()),
        ("SFAIR_BUDGET_PARTITION", scope.partition.as_ref()),
        ("SFAIR_BUDGET_QOS", scope.qos.as_ref()),
        ("SFAIR_STAGE", balance.stage_name().as_ref()),
        ("SFAIR_STAGE_EFFECT", stage.map(|stage| effect(stage.restrictions)).unwrap_or_default().as_ref()),
        ("SFAIR_NEXT_STAGE", next.map_or("", |next| &next.name).as_ref()),
        ("SFAIR_HOURS_TO_NEXT_STAGE", next.map(|next| hours(Some(next.hours))).unwrap_or_default().as_ref()),
        ("SFAIR_PAGE", report.join(account_path(&balance.account)).as_ref()),
        ("SFAIR_CLUSTER", statement.cluster.as_ref()),
        ("SFAIR_ACCOUNT", balance.account.as_ref()),
        ("SFAIR_CONTACTS", addresses.as_ref()),
        ("SFAIR_TRES", balance.tres.as_ref()),
        ("SFAIR_THRESHOLD", threshold.to_string().as_ref()),
        ("SFAIR_USED_HOURS", hours(balance.used_hours).as_ref()),
        ("SFAIR_BUDGET_HOURS", hours(balance.budget_hours).as_ref()),
    ])
}
