//! What slurmctld compares limits with. Verdicts, replays and past waits all count with these.

use foldhash::HashMap;

use crate::model::Text;
use crate::model::limits::Limit;
use crate::model::time::{MINUTE, Time};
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
    /// Every job. Licences are counted here.
    Cluster,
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
    /// The waiting jobs that gain age. A limit on them holds no job back.
    AccruingJobs,
    /// Slurm ignores `MaxTRESRunMins`.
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
            GrpJobsAccrue | MaxJobsAccrue | MaxJobsAccruePerAccount | MaxJobsAccruePerUser => Self::AccruingJobs,
            MaxTRESRunMins => Self::Nothing,
        }
    }

    /// Whether other jobs' use counts against it.
    pub fn has_counter(self) -> bool {
        matches!(self, Self::RunningJobs | Self::SubmittedJobs | Self::Held | Self::RunMinutes) || self.is_cumulative()
    }

    /// Whether it counts the past, and so falls only by decay or a reset.
    pub fn is_cumulative(self) -> bool {
        matches!(self, Self::Spent | Self::Wall)
    }
}

/// One count within one scope, as a place in `Counters`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counter {
    pub scope: usize,
    pub quantity: Quantity,
    /// A place in `ScopeCounters::amounts`.
    amount: usize,
    /// It counts the nodes that running jobs hold.
    pub is_of_nodes: bool,
}

/// What a running job adds to the counters.
#[derive(Debug, Clone, Default)]
pub struct LimitUse {
    pub scopes: Box<[usize]>,
    /// In the order of `ScopeCounters::amounts`.
    counts: Box<[f64]>,
    usage_factor: f64,
}

impl LimitUse {
    pub fn counts_against(&self, counter: Counter) -> bool {
        self.scopes.contains(&counter.scope) && self.counts[counter.amount] > 0.0
    }
}

/// One limit as one job meets it. The job may start while the counter reads no more than `room`.
#[derive(Debug, Clone)]
pub struct LimitGate {
    pub counter: Counter,
    /// Under `safe`, what running jobs may still use counts as spent.
    pub sets_aside: bool,
    pub room: i64,
    pub limit: i64,
    /// squeue's word for a job that it holds back.
    pub reason: Text,
}

/// The counts of one TRES.
#[derive(Debug, Clone, Copy, Default)]
struct Amount {
    held: f64,
    /// What the running jobs are charged in a second.
    rate: f64,
    run_seconds: f64,
    spent_seconds: f64,
}

/// The place among a scope's amounts where each job counts 1. It gives the running jobs and their wall time.
const JOBS: usize = 0;

#[derive(Debug, Clone)]
struct ScopeCounters {
    /// The time to which `amounts` have been brought.
    at: Time,
    /// In seconds; 0 for no decay.
    half_life: i64,
    pending: i64,
    /// `JOBS`, and then one for each of `Counters::tres`.
    amounts: Vec<Amount>,
    /// How many of the jobs are on each node. A node that two jobs share counts once.
    nodes: HashMap<usize, i64>,
    /// Limits that were set during a replay. Each holds in place of any higher one on its counter.
    caps: Vec<(Counter, i64)>,
}

impl ScopeCounters {
    /// The amount at `now`, if no job starts or ends until then.
    fn amount_at(&self, place: usize, now: Time, resets: &[Time]) -> Amount {
        let mut amount = self.amounts[place];
        amount.run_seconds -= amount.rate * (now - self.at) as f64;
        let reset = resets.iter().rfind(|&&reset| self.at < reset && reset <= now);
        let (seconds, before) = reset.map_or((now - self.at, amount.spent_seconds), |&reset| (now - reset, 0.0));
        amount.spent_seconds = if self.half_life > 0 {
            let mean_life = self.half_life as f64 / std::f64::consts::LN_2;
            let kept = (-seconds as f64 / mean_life).exp();
            before * kept + amount.rate * mean_life * (1.0 - kept)
        } else {
            before + amount.rate * seconds as f64
        };
        amount
    }
}

#[derive(Debug, Clone, Default)]
pub struct Counters {
    /// The instant from which they count. No time before it may be asked about.
    at: Time,
    /// The TRES that are counted.
    pub tres: Vec<Text>,
    /// When past use is cleared after `at`, in order.
    pub resets: Vec<Time>,
    places: HashMap<Scope, usize>,
    scopes: Vec<ScopeCounters>,
}

impl Counters {
    pub fn new(at: Time, tres: Vec<Text>) -> Self {
        Self { at, tres, ..Self::default() }
    }

    /// Sets every count to nothing at `at`, and keeps the places.
    pub fn restart(&mut self, at: Time) {
        self.at = at;
        for scope in &mut self.scopes {
            (scope.at, scope.pending) = (at, 0);
            scope.amounts.fill(Amount::default());
            scope.nodes.clear();
        }
    }

    /// Only what has been spent by `at`.
    pub fn without_jobs(&self, at: Time) -> Self {
        let mut emptied = self.clone();
        emptied.restart(at);
        for (scope, full) in emptied.scopes.iter_mut().zip(&self.scopes) {
            for (place, amount) in scope.amounts.iter_mut().enumerate() {
                amount.spent_seconds = full.amount_at(place, at, &self.resets).spent_seconds;
            }
        }
        emptied
    }

    /// The scope's place, if anything has been counted for it.
    pub fn find(&self, scope: &Scope) -> Option<usize> {
        self.places.get(scope).copied()
    }

    /// The scope's place, which is made if it has none.
    pub fn place(&mut self, scope: Scope) -> usize {
        *self.places.entry(scope).or_insert_with(|| {
            let amounts = vec![Amount::default(); 1 + self.tres.len()];
            self.scopes.push(ScopeCounters {
                at: self.at,
                half_life: 0,
                pending: 0,
                amounts,
                nodes: HashMap::default(),
                caps: Vec::new(),
            });
            self.scopes.len() - 1
        })
    }

    /// `tres` is empty for limits on jobs and on time. `None` for a TRES that is not counted.
    pub fn counter(&self, scope: usize, quantity: Quantity, tres: &str) -> Option<Counter> {
        let amount = if tres.is_empty() { JOBS } else { 1 + self.tres.iter().position(|name| name == tres)? };
        Some(Counter { scope, quantity, amount, is_of_nodes: quantity == Quantity::Held && tres == NODE })
    }

    /// For a job that holds `tres`, and counts in `scopes`.
    pub fn limit_use(&mut self, scopes: Vec<Scope>, tres: &Tres, usage_factor: f64) -> LimitUse {
        let counts = [1.0].into_iter().chain(self.tres.iter().map(|name| tres.count(name) as f64)).collect();
        LimitUse { scopes: scopes.into_iter().map(|scope| self.place(scope)).collect(), counts, usage_factor }
    }

    /// Counts a job that runs from `now` on, with a time limit that ends at `deadline`. `nodes` number its nodes, and
    /// are empty where those are not known.
    pub fn add(&mut self, job: &LimitUse, now: Time, deadline: Time, nodes: &[usize]) {
        self.count(job, now, deadline, nodes, 1);
    }

    /// Undoes `add` for a job that ends `now`. What it has used stays spent.
    pub fn remove(&mut self, job: &LimitUse, now: Time, deadline: Time, nodes: &[usize]) {
        self.count(job, now, deadline, nodes, -1);
    }

    fn count(&mut self, job: &LimitUse, now: Time, deadline: Time, nodes: &[usize], sign: i64) {
        let by_name = self.tres.iter().position(|name| name == NODE && !nodes.is_empty()).map(|place| place + 1);
        let seconds_left = (deadline - now) as f64 * job.usage_factor;
        for &place in &job.scopes {
            let scope = &mut self.scopes[place];
            for (index, &count) in job.counts.iter().enumerate() {
                let (mut amount, count) = (scope.amount_at(index, now, &self.resets), sign as f64 * count);
                amount.held += if by_name == Some(index) { 0.0 } else { count };
                amount.rate += count * job.usage_factor;
                amount.run_seconds += count * seconds_left;
                scope.amounts[index] = amount;
            }
            scope.at = now;
            for &node in nodes.iter().filter(|_| by_name.is_some()) {
                let jobs = scope.nodes.entry(node).or_default();
                *jobs += sign;
                if *jobs == 0 {
                    scope.nodes.remove(&node);
                }
            }
        }
    }

    pub fn add_pending(&mut self, scope: Scope, jobs: i64) {
        let place = self.place(scope);
        self.scopes[place].pending += jobs;
    }

    /// Sets what has been used of a TRES or, for the empty name, of wall time. It decays with `half_life`, unless that is 0.
    pub fn set_spent(&mut self, scope: Scope, tres: &str, seconds: f64, half_life: i64) {
        let place = self.place(scope);
        self.scopes[place].half_life = half_life;
        if let Some(counter) = self.counter(place, Quantity::Spent, tres) {
            self.scopes[place].amounts[counter.amount].spent_seconds = seconds;
        }
    }

    /// The count in the limit's own unit, cut to a whole number as Slurm cuts it.
    pub fn value(&self, counter: Counter, now: Time) -> i64 {
        let scope = &self.scopes[counter.scope];
        let (held, amount) =
            (scope.amounts[counter.amount].held, || scope.amount_at(counter.amount, now, &self.resets));
        let minutes = |seconds: f64| (seconds.max(0.0) / MINUTE as f64) as i64;
        match counter.quantity {
            Quantity::SubmittedJobs => held as i64 + scope.pending,
            Quantity::RunMinutes => minutes(amount().run_seconds),
            Quantity::Spent | Quantity::Wall => minutes(amount().spent_seconds),
            _ if counter.is_of_nodes => held as i64 + scope.nodes.len() as i64,
            _ => held as i64,
        }
    }

    /// As `value`, at the counters' own instant. `None` for limits that have no counter, such as those on a single job.
    pub fn read(&self, scope: &Scope, quantity: Quantity, tres: &str) -> Option<i64> {
        let counter = self.find(scope).and_then(|place| self.counter(place, quantity, tres));
        quantity.has_counter().then(|| counter.map_or(0, |counter| self.value(counter, self.at)))
    }

    pub fn has_room(&self, gate: &LimitGate, now: Time) -> bool {
        let running = Counter { quantity: Quantity::RunMinutes, ..gate.counter };
        let set_aside = if gate.sets_aside { self.value(running, now) } else { 0 };
        self.value(gate.counter, now).saturating_add(set_aside) <= self.room(gate)
    }

    /// The gate's `room`, under any cap.
    pub fn room(&self, gate: &LimitGate) -> i64 {
        let caps = self.scopes[gate.counter.scope].caps.iter().filter(|(counter, _)| *counter == gate.counter);
        gate.room - caps.map(|(_, most)| gate.limit - most).fold(0, i64::max)
    }

    /// Lowers the limits on these counters, and takes back all earlier caps.
    pub fn set_caps(&mut self, caps: Vec<(Counter, i64)>) {
        self.scopes.iter_mut().for_each(|scope| scope.caps.clear());
        caps.into_iter().for_each(|cap| self.scopes[cap.0.scope].caps.push(cap));
    }

    /// Whether time alone will give room at a gate that has none.
    pub fn opens_by_decay(&self, gate: &LimitGate, now: Time) -> bool {
        gate.counter.quantity.is_cumulative()
            && self.scopes[gate.counter.scope].half_life > 0
            && self.room(gate) >= 0
            && !self.has_room(gate, now)
    }

    pub fn scope_of(&self, counter: Counter) -> Option<&Scope> {
        self.places.iter().find(|(_, place)| **place == counter.scope).map(|(scope, _)| scope)
    }

    /// Whether a running job of the counter's scope is on the node.
    pub fn holds_node(&self, counter: Counter, node: usize) -> bool {
        self.scopes[counter.scope].nodes.contains_key(&node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::HOUR;
    use crate::model::tres::CPU;

    fn with_job(half_life: i64) -> (Counters, LimitUse) {
        let mut counters = Counters::new(Time(0), vec![CPU.into(), NODE.into()]);
        counters.set_spent(Scope::Cluster, CPU, 1000.0 * 60.0, half_life);
        let job = counters.limit_use(vec![Scope::Cluster], &Tres::from_stored("cpu=4,node=2"), 0.5);
        (counters, job)
    }

    fn value(counters: &Counters, quantity: Quantity, tres: &str, hours: i64) -> i64 {
        counters.value(counters.counter(0, quantity, tres).unwrap(), Time(hours * HOUR))
    }

    #[test]
    fn a_shared_node_counts_once_and_stays_until_its_last_job_ends() {
        let (mut counters, job) = with_job(0);
        counters.add(&job, Time(0), Time(HOUR), &[1, 2]);
        counters.add(&job, Time(0), Time(HOUR), &[2, 3]);
        assert_eq!([NODE, CPU].map(|tres| value(&counters, Quantity::Held, tres, 0)), [3, 8]);
        counters.remove(&job, Time(0), Time(HOUR), &[1, 2]);
        assert_eq!([NODE, CPU].map(|tres| value(&counters, Quantity::Held, tres, 0)), [2, 4]);
    }

    #[test]
    fn run_minutes_turn_into_spent_minutes_which_a_reset_clears() {
        let (mut counters, job) = with_job(0);
        counters.resets = vec![Time(5 * HOUR)];
        counters.add(&job, Time(0), Time(10 * HOUR), &[]);
        // 4 CPUs at half price are 120 minutes in each hour.
        assert_eq!([Quantity::RunMinutes, Quantity::Spent].map(|what| value(&counters, what, CPU, 2)), [960, 1240]);
        counters.remove(&job, Time(6 * HOUR), Time(10 * HOUR), &[]);
        assert_eq!([Quantity::RunMinutes, Quantity::Spent].map(|what| value(&counters, what, CPU, 9)), [0, 120]);
    }

    #[test]
    fn spent_minutes_decay() {
        assert_eq!(value(&with_job(HOUR).0, Quantity::Spent, CPU, 4), 62);
    }
}
