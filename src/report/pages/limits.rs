//! An account's limits in plain words, and which of them hold its jobs back. They name no other account.

use std::collections::BTreeSet;

use super::page::{Block, Section};
use super::since;
use crate::model::Text;
use crate::model::time::MINUTE;
use crate::model::tree::AssocIndex;
use crate::model::tres::{BILLING, CPU, MEM, NODE};
use crate::model::units::Minutes;
use crate::output::number::{amount, counted};
use crate::output::prose::{duration, hours_of, listed};
use crate::output::table::Table;
use crate::policy::limits::Controller;
use crate::policy::limits::counters::{Quantity, Scope};
use crate::policy::limits::rules::{Bound, LimitSource, Rule, is_group};
use crate::queue::limits::listing::{ListedLimit, UserLimits};
use crate::queue::limits::words::naming::{self, Naming};
use crate::report::Report;

pub struct AccountLimits<'a> {
    controller: &'a Controller<'a>,
    naming: Naming<'a>,
    /// The account's own, then those of its users who have limits to themselves.
    listings: Vec<UserLimits>,
}

/// The limits that are used up, and so start no job until someone changes them or their counter falls.
pub struct Holds {
    /// No job of the account gets past them.
    pub is_total: bool,
    /// A sentence for each.
    pub reasons: Vec<String>,
}

impl<'a> AccountLimits<'a> {
    pub fn new(report: &'a Report, account: AssocIndex) -> Self {
        let controller = &report.limits.controller;
        let used = report.used_qos.as_ref().map(|used| used.get(report.name(account)).map_or(&[][..], Vec::as_slice));
        let listings = UserLimits::of_account(controller, account, &|qos| used.is_none_or(|used| used.contains(qos)));
        Self { controller, naming: Naming::only(controller, account), listings }
    }

    fn lines(&self) -> impl Iterator<Item = (&UserLimits, &ListedLimit)> {
        self.listings.iter().flat_map(|listing| listing.lines.iter().map(move |line| (listing, line)))
    }

    /// Whether any of them is a limit on hours used.
    pub fn counts_use(&self) -> bool {
        self.lines().any(|(_, line)| line.rule.bound.quantity() == Quantity::Spent)
    }

    pub fn holds(&self) -> Holds {
        let (own, mut reasons, mut closed) = (&self.listings[0], Vec::new(), BTreeSet::<&Text>::new());
        for (listing, line) in self.lines().filter(|(_, line)| is_used_up(line)) {
            let rule = &line.rule;
            // A job that is charged nothing is not held by what others have been charged.
            let is_free = |qos: &Text| self.controller.qos(qos).is_some_and(|qos| qos.usage_factor == 0.0);
            let held: Vec<&Text> =
                line.qos.iter().filter(|qos| rule.bound.quantity() != Quantity::Spent || !is_free(qos)).collect();
            let is_any_job = ["", CPU, NODE, MEM, BILLING].contains(&rule.tres.as_str());
            if is_any_job && line.partition.is_empty() && listing.assoc == own.assoc {
                closed.extend(&held);
            }
            // A 0 on a QOS or a partition is how the site is laid out, and no news to the leader.
            let is_news = rule.value > 0 || matches!(rule.source, LimitSource::Association(_));
            if held.is_empty() || !(is_news || (is_any_job && line.qos.contains(&own.default_qos))) {
                continue;
            }
            let names: Vec<String> = held.iter().map(|qos| qos.to_string()).collect();
            let which = [
                (listing.assoc != own.assoc).then(|| " of that user".to_owned()),
                (!is_any_job).then(|| " that ask for it".to_owned()),
                (!line.partition.is_empty()).then(|| format!(" in partition {}", line.partition)),
                (held.len() < listing.qos.len()).then(|| format!(" under the QOS {}", listed(&names))),
            ];
            let (source, which) = (self.naming.source(&rule.source), which.into_iter().flatten().collect::<String>());
            reasons.push(match is_closed(rule) {
                true => format!("Jobs{which} cannot start, because {source} is set to run none."),
                false => {
                    format!("The limit that is set on {source} is reached: {}. Jobs{which} cannot start.", phrase(rule))
                }
            });
        }
        Holds { is_total: !reasons.is_empty() && own.qos.iter().all(|qos| closed.contains(qos)), reasons }
    }

    /// A sentence for each limit of the whole account that lets jobs start, but not all of them now.
    pub fn crowding(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for line in self.listings[0].lines.iter().filter(|line| !is_used_up(line)) {
            let (rule, Some(used)) = (&line.rule, line.used) else { continue };
            match rule.bound.quantity() {
                Quantity::RunningJobs | Quantity::Held if used >= rule.value => {
                    sentences.push(format!("Further jobs wait until one ends, at the limit of {}.", phrase(rule)));
                }
                Quantity::Spent
                    if self.controller.settings.enforces("safe") && used >= rule.value - rule.value / 10 =>
                {
                    let room = figure(rule, rule.value - used);
                    sentences.push(format!(
                        "A job starts only if its whole time limit fits into the {room} that Slurm still allows."
                    ));
                }
                _ => {}
            }
        }
        sentences
    }

    pub fn section(&self, report: &Report) -> Option<Section> {
        let rows: Vec<_> = self.lines().filter(|(_, line)| can_hold_a_job(&line.rule)).collect();
        if rows.is_empty() {
            return None;
        }
        let answer = match self.controller.settings.enforces("limits") {
            true => counted(rows.len(), "limit"),
            false => format!("{}, of which Slurm enforces only a partition's own", counted(rows.len(), "limit")),
        };
        let table = Table::of(rows)
            .for_people("Limit", |(_, line)| capitalised(&phrase(&line.rule)))
            .for_people("Slurm's count", |(_, line)| line.used.map(|used| figure(&line.rule, used)))
            .for_people("Partition", |(_, line)| &line.partition)
            .for_people("QOS", |(listing, line)| (line.qos != listing.qos).then(|| line.qos.join(", ")))
            .for_people("Set on", |(_, line)| self.naming.source(&line.rule.source))
            .for_people("Slurm's name for it", |(_, line)| line.rule.bound.name());
        let mut asides = Vec::new();
        if self.counts_use() && self.controller.settings.half_life > 0 {
            asides.push(
                "Slurm's count of hours can fade with time, and a budget's does not. So a budget can be used up while \
                 Slurm's limit is not reached."
                    .into(),
            );
        }
        if report.used_qos.is_some() {
            asides.push(format!(
                "These hold under the default QOS and those that were used {}: {}. `sfair limits --account {}` lists \
                 the limits under every QOS.",
                since(report),
                self.listings[0].qos.join(", "),
                report.name(self.listings[0].assoc)
            ));
        }
        let section = Section::new("What can stop a job?", answer).with([table.build().into()]);
        Some(section.with(asides.into_iter().map(Block::Aside)))
    }
}

fn can_hold_a_job(rule: &Rule) -> bool {
    !matches!(rule.bound.quantity(), Quantity::Nothing)
}

fn is_closed(rule: &Rule) -> bool {
    rule.value == 0 && rule.bound.quantity() == Quantity::RunningJobs
}

fn is_used_up(line: &ListedLimit) -> bool {
    let rule = &line.rule;
    match rule.bound.quantity() {
        Quantity::Spent | Quantity::Wall => line.used.unwrap_or(0) >= rule.value,
        Quantity::RunningJobs | Quantity::SubmittedJobs | Quantity::Held | Quantity::RunMinutes => rule.value == 0,
        _ => false,
    }
}

/// A number in the unit of `rule`, with hours for minutes and GiB for MiB.
fn figure(rule: &Rule, number: i64) -> String {
    let hours = Minutes(number).hours().0;
    match rule.bound.quantity() {
        Quantity::RunMinutes | Quantity::Spent | Quantity::JobTresMinutes if rule.tres == MEM => {
            format!("{} GiB-hours", amount(hours / 1024.0))
        }
        Quantity::RunMinutes | Quantity::Spent | Quantity::JobTresMinutes => {
            format!("{} {}", amount(hours), hours_of(&rule.tres))
        }
        Quantity::Wall => format!("{} hours", amount(hours)),
        Quantity::JobTime => duration(number.saturating_mul(MINUTE).into()),
        Quantity::RunningJobs | Quantity::SubmittedJobs => counted(number.max(0) as usize, "job"),
        _ if rule.tres == MEM => format!("{} GiB of memory", amount(number as f64 / 1024.0)),
        _ => naming::quantity(&rule.tres, number),
    }
}

/// `at most 2,000 CPU-hours used, for all its jobs together`
fn phrase(rule: &Rule) -> String {
    if is_closed(rule) {
        return "no job may run".into();
    }
    let (what, is_of_one_job) = match rule.bound.quantity() {
        Quantity::RunningJobs => (" running", false),
        Quantity::SubmittedJobs => (" running or waiting", false),
        Quantity::Held => (" in use at once", false),
        Quantity::RunMinutes => (" still ahead of the running jobs", false),
        Quantity::Spent => (" used", false),
        Quantity::Wall => (" of running time", false),
        Quantity::JobTime => (" of running time", true),
        Quantity::JobTresPerNode => (" on each node", true),
        _ => ("", true),
    };
    let whose = match (&rule.scope, rule.bound) {
        _ if is_of_one_job => "for each job",
        (Some(Scope::Qos(_)), _) => "for everyone in that QOS together",
        (Some(Scope::QosAccount(..)), _) => "for each account",
        (_, Bound::Accounting(limit)) if is_group(limit) => "for all its jobs together",
        _ => "for each user",
    };
    format!("at {} {}{what}, {whose}", if rule.bound.is_minimum() { "least" } else { "most" }, figure(rule, rule.value))
}

fn capitalised(phrase: &str) -> String {
    phrase[..1].to_uppercase() + &phrase[1..]
}
