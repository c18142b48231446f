//! A formula as the nightly export puts it in force: as association priorities that change once a day.

use chrono::NaiveTime;
use chrono_tz::Tz;

use super::fairshare::Stepped;
use crate::engine::budgets::{BudgetScan, BudgetUsage};
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::time::{Period, Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::formula::Formula;
use crate::policy::formula::levels::inherited;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::priority::exported_weight;
use crate::policy::scheduler::input::{Choice, Fairshare};

/// When the cron line and the timer that come with sfair start a night.
const NIGHT: NaiveTime = NaiveTime::from_hms_opt(2, 15, 0).expect("a time of day");

#[derive(Clone)]
pub struct ExportedFormula {
    pub formula: Formula,
    /// The factor for those who get none.
    pub default: Option<f64>,
}

impl ExportedFormula {
    /// By association.
    pub fn factors(&self, snapshot: &Snapshot) -> Result<Vec<Option<f64>>> {
        let own: Vec<_> = self.formula.results(snapshot)?.iter().map(|result| result.fairshare).collect();
        Ok(snapshot.tree.indexes().map(|assoc| inherited(&snapshot.tree, &own, assoc).or(self.default)).collect())
    }
}

/// The start of `window`, and each night within it.
fn nights(window: Window, zone: Tz) -> Vec<Time> {
    let after_midnight = (NIGHT - NaiveTime::MIN).num_seconds();
    let each = Period::Day.covering(window, zone).map(|day| day.from + after_midnight);
    [window.from].into_iter().chain(each.filter(|&night| night > window.from)).collect()
}

pub struct Exporting<'a> {
    export: &'a ExportedFormula,
    stepped: Stepped<'a>,
    /// Those that are yet to come, the next one last.
    nights: Vec<Time>,
    /// It has the real runs up to the replay's start, and the replay's own from then on.
    budgets: Option<BudgetUsage<'a>>,
    points: Vec<f64>,
}

impl<'a> Exporting<'a> {
    /// The factors stay as they are after `until`.
    pub fn new(data: &'a ClusterData, export: &'a ExportedFormula, stepped: Stepped<'a>, until: Time) -> Result<Self> {
        let from = stepped.snapshot.at;
        let (mut nights, mut budgets) = (nights(Window::new(from, until), data.cluster.zone), None);
        if export.formula.needs().budgets {
            let (mut usage, (), _) = BudgetScan::for_formulas(data, &nights)?.scan(&())?;
            usage.own_use().forget_after(from);
            budgets = Some(usage);
        }
        nights.reverse();
        let mut exporting = Self { export, points: vec![0.0; stepped.snapshot.tree.size()], stepped, nights, budgets };
        exporting.recalculate(from);
        Ok(exporting)
    }
}

impl Fairshare for Exporting<'_> {
    fn charge(&mut self, choice: &Choice, span: Window) {
        self.stepped.charge(choice, span);
    }

    fn cut_short(&mut self, choice: &Choice, span: Window, at: Time) {
        self.stepped.cut_short(choice, span, at);
    }

    fn recalculate(&mut self, now: Time) {
        let Some(night) = std::iter::from_fn(|| self.nights.pop_if(|night| *night <= now)).last() else { return };
        let (since_last, units) = (Window::new(self.stepped.snapshot.at, night), &self.stepped.snapshot.cluster.units);
        let charged = self.budgets.as_mut().map(|it| it.own_use().add_more(units, &self.stepped.uncharged, since_last));
        self.stepped.advance(night);
        let snapshot = &mut self.stepped.snapshot;
        if let Some(budgets) = &self.budgets {
            snapshot.spending = budgets.spending(&snapshot.tree, night);
        }
        // A night on which the formula fails exports nothing.
        if let Ok(factors) = charged.transpose().and_then(|_| self.export.factors(snapshot)) {
            let weight = exported_weight(snapshot.settings);
            self.points = factors.into_iter().map(|factor| weight * factor.unwrap_or(0.0)).collect();
        }
    }

    fn points(&self, assoc: AssocIndex) -> f64 {
        self.points[assoc]
    }
}
