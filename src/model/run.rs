//! A run: one allocation of one job, or its wait for one.

use super::Text;
use super::time::{Time, Window};
use super::tres::{self, Tres};

/// Where a run was read from, poorest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Swf,
    Pbs,
    Sacct,
    SacctJson,
    #[default]
    Slurmdbd,
}

impl Source {
    pub const ALL: [Self; 5] = [Self::Swf, Self::Pbs, Self::Sacct, Self::SacctJson, Self::Slurmdbd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Swf => "swf",
            Self::Pbs => "pbs",
            Self::Sacct => "sacct",
            Self::SacctJson => "sacct-json",
            Self::Slurmdbd => "slurmdbd",
        }
    }
}

/// The state of a run that a resize ended.
pub const RESIZING: &str = "RESIZING";
pub const OUT_OF_MEMORY: &str = "OUT_OF_MEMORY";
/// The state of a run that slurmdbd dropped before sfair saw it end.
pub const VANISHED: &str = "VANISHED";

/// Hands the list of a run's fields to another macro, so that it is written once.
macro_rules! with_run_fields {
    ($then:ident) => {
        $then! { Run:
            job_id job_label account user partition qos state job_name submit eligible start end
            cpus gpus nodes mem_mib billing tres_alloc tres_req tres_used cpus_req time_limit_seconds
            suspended_seconds suspensions assoc_id qos_id reservation_id reservation array_job_id array_task_id
            array_pending het_job_id het_offset exit_code exit_signal reason priority backfilled wckey uid gid
            group project node_list job_db_inx source qos_req constraints array_throttle submit_options
            steps step_nodes used_cpu_ms peak_mem_kib node_mem_kib peak_gpu_percent peak_gpu_mem_kib
            step_tasks parallel_steps task_mem_kib oom_steps
            licenses exclusive seen_waiting seen_reason seen_partitions seen_priority seen_options
        }
    };
}
pub(crate) use with_run_fields;

/// One row of the store's `jobs`; `docs/store.md` describes each column.
/// Text that is not known is empty.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    pub job_id: i64,
    pub job_label: Text,
    pub account: Text,
    pub user: Text,
    pub partition: Text,
    pub qos: Text,
    pub state: Text,
    pub job_name: Text,
    pub submit: Option<Time>,
    pub eligible: Option<Time>,
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub cpus: Option<i64>,
    pub gpus: Option<i64>,
    pub nodes: Option<i64>,
    pub mem_mib: Option<i64>,
    pub billing: Option<i64>,
    pub tres_alloc: Text,
    pub tres_req: Text,
    pub tres_used: Text,
    pub cpus_req: Option<i64>,
    pub time_limit_seconds: Option<i64>,
    pub suspended_seconds: Option<i64>,
    /// `from-to` pairs in Unix seconds, joined by commas; `to` is empty while suspended.
    pub suspensions: Text,
    pub assoc_id: Option<i64>,
    pub qos_id: Option<i64>,
    pub reservation_id: Option<i64>,
    pub reservation: Text,
    pub array_job_id: Option<i64>,
    pub array_task_id: Option<i64>,
    pub array_pending: Option<i64>,
    pub het_job_id: Option<i64>,
    pub het_offset: Option<i64>,
    pub exit_code: Option<i64>,
    pub exit_signal: Option<i64>,
    pub reason: Text,
    pub priority: Option<i64>,
    pub backfilled: Option<bool>,
    pub wckey: Text,
    pub uid: Option<i64>,
    pub gid: Option<i64>,
    pub group: Text,
    pub project: Text,
    pub node_list: Text,
    pub job_db_inx: Option<u64>,
    pub source: Source,
    /// From 24.11: the QOS that the job asked for, which can be several names joined by commas.
    pub qos_req: Text,
    pub constraints: Text,
    /// The most tasks of its array that may run at once.
    pub array_throttle: Option<i64>,
    /// The options on the command line that bear on scheduling, such as `cpus-per-task=4 hold nice=100`.
    pub submit_options: Text,
    /// How many steps the fields below were summed from. All are blank until the run has ended.
    pub steps: Option<i64>,
    /// The most nodes of any step that srun started; 0 if the job ran only its script.
    pub step_nodes: Option<i64>,
    pub used_cpu_ms: Option<i64>,
    /// That of the largest step, over all its tasks.
    pub peak_mem_kib: Option<i64>,
    /// The most that the steps can have held on one node at one time.
    pub node_mem_kib: Option<i64>,
    /// The highest samples of the steps that ran at one time, added up over their GPUs.
    pub peak_gpu_percent: Option<i64>,
    pub peak_gpu_mem_kib: Option<i64>,
    /// The most tasks of any step that srun started, and the most such steps at one time; 0 without any.
    pub step_tasks: Option<i64>,
    pub parallel_steps: Option<i64>,
    /// The largest task, together with the script and the largest task of each step beside it.
    pub task_mem_kib: Option<i64>,
    /// How many steps ran out of memory.
    pub oom_steps: Option<i64>,
    /// The licences that the job asked for, as Slurm writes them: `matlab:2,ansys`.
    pub licenses: Text,
    /// From 26.05: `no`, `node`, `user`, `mcs` or `topo`.
    pub exclusive: Text,
    /// When `squeue` last showed the job waiting. The fields below are what it showed then.
    pub seen_waiting: Option<Time>,
    pub seen_reason: Text,
    pub seen_partitions: Text,
    /// With several partitions, the highest.
    pub seen_priority: Option<i64>,
    /// In the form of `submit_options`, whether they were in the script or on the command line. `nice` is always there.
    pub seen_options: Text,
}

/// The `seen_` fields of a run.
type SeenWaiting = (Option<Time>, Option<i64>, [Text; 3]);

/// A run's allocation, worked out once for the many runs that share it.
#[derive(Debug, Clone, Default)]
pub struct Allocation {
    pub text: Text,
    counts: [Option<i64>; 5],
}

impl Allocation {
    pub fn new(allocated: &Tres) -> Self {
        let counted = |name| (!allocated.is_empty()).then(|| allocated.count(name));
        let [nodes, mem, billing] = [tres::NODE, tres::MEM, tres::BILLING].map(|name| allocated.get(name));
        Self {
            text: allocated.to_string().into(),
            counts: [counted(tres::CPU), counted(tres::GPU), nodes, mem, billing],
        }
    }
}

macro_rules! step_sums {
    ($($name:ident)*) => {
        /// The columns of `jobs` that come from steps.
        #[derive(Debug, Clone, Copy, Default)]
        pub struct StepSums {
            $(pub $name: Option<i64>,)*
        }

        impl StepSums {
            pub const COUNT: usize = [$(stringify!($name)),*].len();

            pub fn of(run: &Run) -> Self {
                Self { $($name: run.$name,)* }
            }

            /// A run that has not ended takes none, since Slurm gives a step its figures only at its end.
            pub fn give_to(self, run: &mut Run) {
                if run.end.is_some() {
                    $(run.$name = self.$name;)*
                }
            }

            pub fn cells(self) -> [Option<i64>; Self::COUNT] {
                [$(self.$name),*]
            }

            pub fn from_cells([$($name),*]: [Option<i64>; Self::COUNT]) -> Self {
                Self { $($name),* }
            }
        }
    };
}
step_sums!(
    steps step_nodes used_cpu_ms peak_mem_kib node_mem_kib peak_gpu_percent peak_gpu_mem_kib step_tasks parallel_steps
    task_mem_kib oom_steps
);

impl Run {
    /// Sets `tres_alloc` and the columns that repeat its most used entries.
    pub fn allocate(&mut self, allocation: &Allocation) {
        self.tres_alloc = allocation.text.clone();
        [self.cpus, self.gpus, self.nodes, self.mem_mib, self.billing] = allocation.counts;
    }

    fn seen(&self) -> SeenWaiting {
        let texts = [&self.seen_reason, &self.seen_partitions, &self.seen_options].map(Text::clone);
        (self.seen_waiting, self.seen_priority, texts)
    }

    fn set_seen(&mut self, seen: SeenWaiting) {
        (self.seen_waiting, self.seen_priority, [self.seen_reason, self.seen_partitions, self.seen_options]) = seen;
    }

    /// The time that decides the run's folder in the store.
    pub fn filed_at(&self) -> Time {
        self.submit.or(self.start).or(self.end).unwrap_or_default()
    }

    /// PBS reruns and the parts of a job in a trace share a submit time, so label and start tell them apart.
    pub fn is_keyed_by_start(&self) -> bool {
        matches!(self.source, Source::Pbs | Source::Swf)
    }

    /// The array and the index, for one task of an array.
    pub fn task(&self) -> Option<(i64, i64)> {
        self.array_job_id.zip(self.array_task_id)
    }

    /// Whether two rows are of one job. A task read from sacct without JobIDRaw has its array's id, as the row of the
    /// tasks that still wait does.
    pub fn is_same_job(&self, other: &Self) -> bool {
        let is_left_out = |task: &Self, rest: &Self| {
            let never_ran = rest.start.is_none() || rest.start == rest.end;
            never_ran
                && task.source == Source::Sacct
                && task.array_task_id.is_some_and(|index| !may_list(&rest.job_label, index))
        };
        match self.task().zip(other.task()) {
            Some((mine, theirs)) => mine == theirs,
            None => self.job_id == other.job_id && !is_left_out(self, other) && !is_left_out(other, self),
        }
    }

    /// Whether two rows describe the same run.
    pub fn is_same(&self, other: &Self) -> bool {
        let waiting = |run: &Self| run.start.is_none() && run.end.is_none();
        let same_submit = self.submit.zip(other.submit).map(|(mine, theirs)| mine == theirs);
        let same_start = || match self.start.or(other.start) {
            Some(_) if self.start == other.start => true,
            Some(_) => same_submit != Some(false) && (waiting(self) || waiting(other)),
            None => same_submit != Some(false),
        };
        if self.is_keyed_by_start() {
            return self.job_label == other.job_label && same_start();
        }
        self.is_same_job(other) && same_submit.unwrap_or_else(same_start)
    }

    /// What is known from two sightings of one run. A run only moves forward, so the one that got
    /// further wins; then the richer source; then `self`. The other fills what the winner lacks.
    pub fn merged_with(self, other: &Self) -> Self {
        let rank = |run: &Self| {
            // A job ends as it starts where sacct's text does not say when it ended, and after a fix of runaway jobs.
            let is_timed = run.start != run.end;
            (run.end.is_some() && run.state != VANISHED, run.start.is_some(), is_timed, run.source)
        };
        let (mut winner, loser) = if rank(&self) >= rank(other) { (self, other) } else { (other.clone(), &self) };
        // Slurm purges steps before their jobs, and sacct can leave them out. So the fuller sums stay, and stay together.
        let fullness = |run: &Self| (run.used_cpu_ms.is_some(), run.peak_mem_kib.is_some(), run.steps);
        let sums = StepSums::of(if fullness(loser) > fullness(&winner) { loser } else { &winner });
        sums.give_to(&mut winner);
        // A blank in one sighting by squeue is a fact, so the later sighting stays whole.
        let seen = if loser.seen_waiting > winner.seen_waiting { loser.seen() } else { winner.seen() };
        winner.set_seen(seen.clone());
        if winner.source == Source::Slurmdbd && loser.source == Source::Slurmdbd {
            // A blank in slurmdbd's own row is a fact; only what is joined from other tables can be purged.
            winner.user.fill(&loser.user);
            winner.qos.fill(&loser.qos);
            winner.reservation.fill(&loser.reservation);
            winner.suspensions.fill(&loser.suspensions);
            // The command line never changes, so here a blank is from a store of format version 1.
            winner.submit_options.fill(&loser.submit_options);
            // Before 23.02, only squeue has them.
            winner.licenses.fill(&loser.licenses);
            return winner;
        }
        if winner.source == Source::Sacct {
            winner.make_up_for_missing_fields(loser);
        }
        let (reason, array_pending) = (winner.reason.clone(), winner.array_pending);
        macro_rules! fill {
            ($_:ident: $($field:ident)*) => { $(winner.$field.fill(&loser.$field);)* };
        }
        with_run_fields!(fill);
        winner.set_seen(seen);
        sums.give_to(&mut winner);
        if rank(&winner).1 != rank(loser).1 {
            // These describe the wait, which is over.
            (winner.reason, winner.array_pending) = (reason, array_pending);
        }
        winner
    }

    /// sacct prints only the fields that it is asked for, and what stands in for a missing one is not blank.
    fn make_up_for_missing_fields(&mut self, other: &Self) {
        if self.task().is_some() && Some(self.job_id) == self.array_job_id {
            self.job_id = other.job_id;
        }
        if self.array_job_id.or(self.het_job_id).is_none() && other.array_task_id.or(other.het_offset).is_some() {
            self.job_label.clone_from(&other.job_label);
        }
        let entries = |run: &Self| run.tres_alloc.split(',').count();
        if self.billing.is_none()
            && self.cpus == other.cpus
            && (other.billing.is_some() || entries(other) > entries(self))
        {
            self.allocate(&Allocation::new(&Tres::from_stored(&other.tres_alloc)));
        }
    }
}

/// Whether a label such as `12_[3-9:2%4]` can stand for the task `index`. One that lists none, or is cut short, can.
pub fn may_list(label: &str, index: i64) -> bool {
    let Some(list) = label.split_once('[').and_then(|(_, rest)| rest.strip_suffix(']')) else { return true };
    list.split('%').next().unwrap_or_default().split(',').any(|range| {
        let mut bounds = range.split(['-', ':']).map(|bound| bound.parse::<i64>().ok());
        match (bounds.next().flatten(), bounds.next(), bounds.next().flatten()) {
            (Some(only), None, _) => only == index,
            (Some(first), Some(Some(last)), step) => {
                (first..=last).contains(&index) && (index - first) % step.unwrap_or(1).max(1) == 0
            }
            _ => true,
        }
    })
}

/// The intervals in a run's `suspensions`.
pub fn suspensions(text: &str) -> impl Iterator<Item = Window> {
    text.split(',').filter_map(|pair| {
        let (from, to) = pair.split_once('-')?;
        Some(Window::new(Time(from.parse().ok()?), to.parse().map_or(Time::NEVER, Time)))
    })
}

/// The seconds of `span` within `window` in which a run with these `suspensions` was not suspended.
#[inline]
pub fn active_seconds(span: Window, window: Window, intervals: &str, suspended_seconds: Option<i64>) -> f64 {
    let part = span.clip(window);
    let suspended = if intervals.is_empty() {
        // sacct gives only the total, which is then spread evenly.
        suspended_seconds.unwrap_or(0) as f64 * part.seconds() as f64 / span.seconds() as f64
    } else {
        suspensions(intervals).map(|interval| interval.clip(part).seconds()).sum::<i64>() as f64
    };
    (part.seconds() as f64 - suspended).max(0.0)
}

/// The job id and end of each run that a resize ended.
pub type Resizes = foldhash::HashSet<(i64, Time)>;

trait Fill {
    fn fill(&mut self, _other: &Self) {}
}

impl Fill for i64 {}
impl Fill for Source {}

impl Fill for Text {
    fn fill(&mut self, other: &Self) {
        if self.is_empty() {
            self.clone_from(other);
        }
    }
}

impl<T: Copy> Fill for Option<T> {
    fn fill(&mut self, other: &Self) {
        *self = self.or(*other);
    }
}
