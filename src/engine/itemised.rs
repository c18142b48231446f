//! The use that budgets count, item by item: by account, partition, QOS and time, and by job.

use std::ops::{AddAssign, Mul};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::charged::ChargedRun;
use super::data::ClusterData;
use super::refunds::Refunds;
use super::tally::{Tally, add_each};
use super::undecayed::{accounts_of, charged_seconds};
use crate::model::Text;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::{BILLING, CPU, GPU};

/// TRES-seconds, counted in the ways that lead from held to charged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counted {
    /// Without suspension, as `usage` counts.
    pub held: f64,
    pub suspended: f64,
    /// Both of those, times the usage factor, as Slurm's limits count.
    pub charged: f64,
}

impl Counted {
    #[inline]
    fn of(run: &ChargedRun, window: Window) -> Self {
        let held = run.active_seconds(window);
        Self { held, suspended: run.span.clip(window).seconds() as f64 - held, charged: charged_seconds(run, window) }
    }

    /// The run's TRES-seconds in `window`, given these as its seconds there.
    #[inline]
    fn times(self, run: &ChargedRun, tres: &str, window: Window) -> Self {
        let (mut counted, in_unit) = (self * run.priced.count(tres), run.unit_seconds(tres, window));
        counted += Self { held: in_unit, suspended: 0.0, charged: in_unit };
        counted
    }
}

impl AddAssign for Counted {
    fn add_assign(&mut self, other: Self) {
        self.held += other.held;
        self.suspended += other.suspended;
        self.charged += other.charged;
    }
}

impl Mul<f64> for Counted {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self { held: self.held * factor, suspended: self.suspended * factor, charged: self.charged * factor }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ChargedItem {
    pub account: AssocIndex,
    pub partition: Text,
    pub qos: Text,
    /// Empty unless some budget is for this user.
    pub user: Text,
    /// The start of the stretch between two cuts in which it was used.
    pub used: Time,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Refunded {
    pub job: Text,
    /// Its row in the sheet; none for a node failure.
    pub line: Option<usize>,
    /// When it comes back.
    pub booked: Time,
}

/// What one job used in the window. An array is one job.
#[derive(Debug, Clone)]
pub struct JobUse {
    pub user: Text,
    pub is_array: bool,
    /// CPU-seconds held, then CPU, GPU and billing seconds charged.
    pub seconds: [f64; 4],
}

/// Each list has a sum for each TRES.
#[derive(Default)]
pub struct Items {
    pub used: HashMap<ChargedItem, Vec<Counted>>,
    pub refunded: HashMap<(ChargedItem, Refunded), Vec<Counted>>,
    /// By account and id.
    pub jobs: HashMap<(AssocIndex, i64), JobUse>,
}

pub struct Itemiser<'a> {
    tres: &'a [Text],
    /// From the dawn of time to the end of `window`, since a refund can be for use of any age.
    cuts: Vec<Time>,
    window: Window,
    /// The part of `window` in which jobs are told apart.
    jobs_window: Window,
    accounts: Vec<AssocIndex>,
    /// Those that budgets are for, in lower case.
    users: HashSet<Text>,
    refunds: Refunds<'a>,
}

impl<'a> Itemiser<'a> {
    /// No item reaches over any of `cuts`.
    pub fn new(data: &'a ClusterData, tres: &'a [Text], window: Window, jobs_window: Window, cuts: Vec<Time>) -> Self {
        let mut cuts = [cuts, vec![Time::DAWN, window.from, window.to, jobs_window.from]].concat();
        cuts.retain(|&cut| cut <= window.to);
        cuts.sort();
        cuts.dedup();
        let (accounts, refunds) = (accounts_of(&data.cluster.roster), Refunds::new(data, &data.cluster.name));
        let budgets = data.budgets.sheet.iter().flatten().flat_map(|sheet| &sheet.budgets);
        let users = budgets.map(|budget| budget.scope.user.to_lowercase()).filter(|user| !user.is_empty()).collect();
        Self { tres, cuts, window, jobs_window, accounts, users, refunds }
    }

    /// The stretches between cuts that `span` meets.
    #[inline]
    fn stretches(&self, span: Window) -> impl Iterator<Item = Window> {
        let first = self.cuts.partition_point(|&cut| cut <= span.from).saturating_sub(1);
        let stretches = self.cuts[first..].windows(2).map(|pair| Window::new(pair[0], pair[1]));
        stretches.take_while(move |stretch| stretch.clip(span).seconds() > 0)
    }

    fn item(&self, run: &ChargedRun, account: AssocIndex, stretch: Window) -> ChargedItem {
        let user = (!self.users.is_empty()).then(|| Text::from(run.fields.user()).to_lowercase());
        ChargedItem {
            account,
            partition: run.fields.partition().into(),
            qos: run.fields.qos().into(),
            user: user.filter(|user| self.users.contains(user)).unwrap_or_default(),
            used: stretch.from,
        }
    }

    fn zeros(&self) -> Vec<Counted> {
        vec![Counted::default(); self.tres.len()]
    }

    #[cold]
    fn refund(&self, items: &mut Items, run: &ChargedRun, account: AssocIndex) {
        for (place, tres) in self.tres.iter().enumerate() {
            let Some(refund) = self.refunds.of(run, tres) else { continue };
            let job = refund.row.map_or_else(|| run.fields.job_label().into(), |row| row.job.clone());
            let (earlier, later) = refund.split(run.span);
            for span in [earlier, later] {
                for stretch in self.stretches(span) {
                    let booked = if span == earlier { refund.from } else { stretch.clip(span).to - 1 };
                    if (self.window.from..self.window.to).contains(&booked) {
                        let refunded = Refunded { job: job.clone(), line: refund.row.map(|row| row.line), booked };
                        let sums = items.refunded.entry((self.item(run, account, stretch), refunded));
                        sums.or_insert_with(|| self.zeros())[place] +=
                            Counted::of(run, stretch.clip(span)).times(run, tres, stretch.clip(span)) * refund.part;
                    }
                }
            }
        }
    }
}

impl Tally for Itemiser<'_> {
    type Sum = Items;

    fn window(&self) -> Option<Window> {
        Some(self.refunds.widened(self.window))
    }

    fn tres(&self) -> Vec<&str> {
        self.tres.iter().map(Text::as_str).collect()
    }

    fn begin(&self) -> Items {
        Items::default()
    }

    #[inline]
    fn add(&self, items: &mut Items, run: &ChargedRun) {
        let Some(account) = run.assoc.map(|assoc| self.accounts[assoc]) else { return };
        for stretch in self.stretches(run.span.clip(self.window)) {
            let counted = Counted::of(run, stretch);
            let sums = items.used.entry(self.item(run, account, stretch)).or_insert_with(|| self.zeros());
            for (tres, sum) in self.tres.iter().zip(sums) {
                *sum += counted.times(run, tres, stretch);
            }
        }
        if run.span.clip(self.jobs_window).seconds() > 0 {
            let (array, counted) = (run.fields.array_job_id(), Counted::of(run, self.jobs_window));
            let job = items.jobs.entry((account, array.unwrap_or_else(|| run.fields.job_id())));
            let new = || JobUse { user: run.fields.user().into(), is_array: array.is_some(), seconds: [0.0; 4] };
            let seconds = &mut job.or_insert_with(new).seconds;
            seconds[0] += counted.held * run.priced.count(CPU);
            for (tres, sum) in [CPU, GPU, BILLING].into_iter().zip(&mut seconds[1..]) {
                *sum += counted.charged * run.priced.count(tres);
            }
        }
        if self.refunds.has(run) {
            self.refund(items, run, account);
        }
    }

    fn merge(&self, items: &mut Items, others: Items) {
        for (item, sums) in others.used {
            add_each(items.used.entry(item).or_insert_with(|| self.zeros()), sums);
        }
        for (item, sums) in others.refunded {
            add_each(items.refunded.entry(item).or_insert_with(|| self.zeros()), sums);
        }
        for (id, other) in others.jobs {
            items.jobs.entry(id).and_modify(|job| add_each(&mut job.seconds, other.seconds.into())).or_insert(other);
        }
    }
}
