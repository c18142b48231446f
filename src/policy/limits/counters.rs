//! What slurmctld compares limits with.

use foldhash::{HashMap, HashSet};

use crate::model::Text;
use crate::model::limits::Limit;
use crate::model::time::MINUTE;
use crate::model::tree::AssocIndex;
use crate::model::tres::{NODE, Tres};

/// Whose jobs count against a limit.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    /// An association and all below it.
    Association(AssocIndex),
    Qos(Text),
    /// One account's jobs in a QOS, without those of the accounts below it.
    QosAccount(Text, Text),
    /// One user's jobs in a QOS, whatever their account.
    QosUser(Text, Text),
}

/// What a limit is a limit on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    RunningJobs,
    /// Pending and running.
    SubmittedJobs,
    /// The TRES of running jobs.
    Held,
    /// Those TRES times the minutes left to each job's time limit.
    RunMinutes,
    /// TRES-minutes used, which decay.
    Spent,
    /// Minutes that jobs have run, which decay.
    Wall,
    JobTime,
    JobTres,
    JobTresPerNode,
    JobTresMinutes,
    /// It never holds a job: accrual limits only slow a job's ageing, and Slurm ignores `MaxTRESRunMins`.
    Nothing,
}

impl Quantity {
    pub fn of(limit: Limit) -> Self {
        use Limit::*;
        match limit {
            GrpJobs | MaxJobs | MaxJobsPerAccount | MaxJobsPerUser => Self::RunningJobs,
            GrpSubmitJobs | MaxSubmitJobs | MaxSubmitJobsPerAccount | MaxSubmitJobsPerUser => Self::SubmittedJobs,
            GrpTRES | MaxTRESPerAccount | MaxTRESPerUser => Self::Held,
            GrpTRESRunMins | MaxTRESRunMinsPerAccount | MaxTRESRunMinsPerUser => Self::RunMinutes,
            GrpTRESMins => Self::Spent,
            GrpWall => Self::Wall,
            MaxWallDurationPerJob => Self::JobTime,
            MaxTRESPerJob | MinTRESPerJob => Self::JobTres,
            MaxTRESPerNode => Self::JobTresPerNode,
            MaxTRESMinsPerJob => Self::JobTresMinutes,
            GrpJobsAccrue | MaxJobsAccrue | MaxTRESRunMins => Self::Nothing,
        }
    }

    /// Whether it counts the past, and so falls only by decay or a reset.
    pub fn is_cumulative(self) -> bool {
        matches!(self, Self::Spent | Self::Wall)
    }
}

/// One scope's counters. Vectors follow `Counters::tres`, and are empty while all is zero.
#[derive(Debug, Clone, Default)]
pub struct ScopeCounters {
    /// Places in `Counters::running`.
    running: Vec<usize>,
    pub submitted: i64,
    held: Vec<f64>,
    /// A node that two of the jobs share counts once.
    named_nodes: HashSet<usize>,
    run_seconds: Vec<f64>,
    spent_seconds: Vec<f64>,
    wall_seconds: f64,
}

#[derive(Debug, Clone, Default)]
pub struct Counters {
    /// The TRES that were counted.
    pub tres: Vec<Text>,
    pub tallies: HashMap<Scope, ScopeCounters>,
    /// The ids of the running jobs.
    pub running: Vec<Text>,
}

impl Counters {
    /// Counts a running job. `nodes` number its nodes, where they are known by name.
    pub fn add_running(&mut self, scopes: &[Scope], label: &Text, tres: &Tres, nodes: &[usize], seconds_left: f64) {
        let counts: Vec<f64> = self.tres.iter().map(|name| tres.count(name) as f64).collect();
        for scope in scopes {
            let tally = self.tallies.entry(scope.clone()).or_default();
            tally.submitted += 1;
            tally.running.push(self.running.len());
            tally.named_nodes.extend(nodes);
            tally.held.resize(counts.len(), 0.0);
            tally.run_seconds.resize(counts.len(), 0.0);
            for (index, (name, count)) in self.tres.iter().zip(&counts).enumerate() {
                tally.held[index] += if name == NODE && !nodes.is_empty() { 0.0 } else { *count };
                tally.run_seconds[index] += count * seconds_left;
            }
        }
        self.running.push(label.clone());
    }

    /// Sets what has been used of a TRES or, without one, of wall time.
    pub fn set_spent(&mut self, scope: Scope, tres: Option<&str>, seconds: f64) {
        let tally = self.tallies.entry(scope).or_default();
        match self.tres.iter().position(|name| Some(name.as_str()) == tres) {
            Some(index) => {
                tally.spent_seconds.resize(self.tres.len(), 0.0);
                tally.spent_seconds[index] = seconds;
            }
            None => tally.wall_seconds = seconds,
        }
    }

    /// The count in the limit's own unit, cut to a whole number as Slurm cuts it. `None` for limits on a single job.
    pub fn read(&self, scope: &Scope, quantity: Quantity, tres: &str) -> Option<i64> {
        let untouched = ScopeCounters::default();
        let tally = self.tallies.get(scope).unwrap_or(&untouched);
        let index = self.tres.iter().position(|name| name == tres);
        let of = |values: &[f64]| index.and_then(|index| values.get(index).copied()).unwrap_or(0.0);
        let minutes = |seconds: f64| (seconds / MINUTE as f64) as i64;
        match quantity {
            Quantity::RunningJobs => Some(tally.running.len() as i64),
            Quantity::SubmittedJobs => Some(tally.submitted),
            Quantity::Held if tres == NODE => Some(of(&tally.held) as i64 + tally.named_nodes.len() as i64),
            Quantity::Held => Some(of(&tally.held) as i64),
            Quantity::RunMinutes => Some(minutes(of(&tally.run_seconds))),
            Quantity::Spent => Some(minutes(of(&tally.spent_seconds))),
            Quantity::Wall => Some(minutes(tally.wall_seconds)),
            _ => None,
        }
    }

    pub fn running_in(&self, scope: &Scope) -> Vec<&str> {
        let places = self.tallies.get(scope).into_iter().flat_map(|tally| &tally.running);
        places.map(|&place| self.running[place].as_str()).collect()
    }
}
