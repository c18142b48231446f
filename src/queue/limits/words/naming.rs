//! Words for limits, their units and where they are set.

use crate::model::time::{DAY, HOUR, MINUTE};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::{BILLING, CPU, GPU, MEM, NODE};
use crate::output::number::grouped;
use crate::output::table::Cell;
use crate::policy::limits::Controller;
use crate::policy::limits::counters::Quantity;
use crate::policy::limits::rules::{LimitSource, Rule};

/// Names the places where limits are set.
#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub controller: &'a Controller<'a>,
    /// The one account that may be named, if not all may.
    only: Option<AssocIndex>,
}

impl<'a> Naming<'a> {
    pub fn all(controller: &'a Controller<'a>) -> Self {
        Self { controller, only: None }
    }

    pub fn only(controller: &'a Controller<'a>, account: AssocIndex) -> Self {
        Self { controller, only: Some(account) }
    }

    /// Whether other people's accounts and jobs are left unnamed.
    pub fn is_private(self) -> bool {
        self.only.is_some()
    }

    pub fn source(self, source: &LimitSource) -> String {
        let node = match source {
            LimitSource::Partition(name) => return format!("partition {name}"),
            LimitSource::PartitionQos(name) => return format!("partition QOS {name}"),
            LimitSource::JobQos(name) => return format!("QOS {name}"),
            LimitSource::Association(node) => *node,
        };
        let row = self.controller.tree.association(node);
        match self.only.filter(|&only| only != node) {
            _ if !row.partition.is_empty() => {
                format!("user {} in {}, partition {}", row.user, row.account, row.partition)
            }
            _ if row.is_user() => format!("user {} in {}", row.user, row.account),
            Some(_) if node == Tree::ROOT => "the whole cluster".into(),
            Some(only) if self.controller.tree[only].parent == Some(node) => "the parent account".into(),
            Some(_) => "an account further up".into(),
            None => format!("account {}", row.account),
        }
    }

    /// `110,000 on user u09 in exploratory`, for each limit that `rule` sets aside.
    pub fn replaced(self, rule: &Rule) -> String {
        let each = |(source, value): &(LimitSource, i64)| format!("{} on {}", plain(rule, *value), self.source(source));
        rule.replaces.iter().map(each).collect::<Vec<_>>().join(" and ")
    }
}

/// `3-18:00:00`, as Slurm writes a time limit.
pub fn clock(minutes: i64) -> String {
    let seconds = minutes.saturating_mul(MINUTE);
    let days = if seconds >= DAY { format!("{}-", seconds / DAY) } else { String::new() };
    format!("{days}{:02}:{:02}:00", seconds % DAY / HOUR, minutes % 60)
}

/// A number in the unit of `rule`, without the unit.
pub fn plain(rule: &Rule, number: i64) -> String {
    if rule.bound.quantity() == Quantity::JobTime { clock(number) } else { grouped(number as f64, 0) }
}

/// For a table's cell, where only a time limit is not left as a number.
pub fn shown(rule: &Rule, number: i64) -> Cell {
    if rule.bound.quantity() == Quantity::JobTime { clock(number).into() } else { number.into() }
}

fn noun(tres: &str) -> String {
    match tres {
        "" => "task".into(),
        CPU => "CPU".into(),
        GPU => "GPU".into(),
        MEM => "MiB".into(),
        NODE | BILLING => tres.into(),
        other => other.strip_prefix("gres/gpu:").map_or(other.into(), |kind| format!("{kind} GPU")),
    }
}

fn plural(tres: &str) -> String {
    match noun(tres) {
        noun if ["", NODE].contains(&tres) || noun.ends_with("PU") => noun + "s",
        _ if tres == BILLING => "billing units".into(),
        noun => noun,
    }
}

/// `30 CPUs`, `1 node`, `4,000 MiB`.
pub fn quantity(tres: &str, count: i64) -> String {
    format!("{} {}", grouped(count as f64, 0), if count == 1 { noun(tres) } else { plural(tres) })
}

pub fn unit(rule: &Rule) -> String {
    match rule.bound.quantity() {
        Quantity::RunningJobs => "running jobs".into(),
        Quantity::SubmittedJobs => "submitted jobs".into(),
        Quantity::Held | Quantity::JobTres => plural(&rule.tres),
        Quantity::JobTresPerNode => format!("{} per node", plural(&rule.tres)),
        Quantity::RunMinutes | Quantity::Spent | Quantity::JobTresMinutes => format!("{}-minutes", noun(&rule.tres)),
        Quantity::Wall => "minutes".into(),
        Quantity::JobTime => "time limit".into(),
        Quantity::Nothing => "(Slurm ignores it)".into(),
        Quantity::AccruingJobs => "jobs gaining age priority".into(),
    }
}

/// A number with the unit of `rule`.
pub fn measured(rule: &Rule, number: i64) -> String {
    match rule.bound.quantity() {
        Quantity::JobTime => format!("a time limit of {}", clock(number)),
        Quantity::Held | Quantity::JobTres => quantity(&rule.tres, number),
        _ if number == 1 => format!("1 {}", unit(rule).trim_end_matches('s')),
        _ => format!("{} {}", plain(rule, number), unit(rule)),
    }
}
