//! One cluster's months: working an open one out, and closing and reopening them in order.

use serde::Deserialize;

use super::closed::{Billed, ClosedMonth};
use super::rate_sheet::RateSheet;
use super::{CheckedStatements, StatementRequest};
use crate::engine::budgets::{BudgetScan, Gap};
use crate::engine::data::ClusterData;
use crate::model::cluster::Cluster;
use crate::model::coverage;
use crate::model::error::{Error, Result};
use crate::model::time::{Period, Time, Window};
use crate::store::lock::Lock;
use crate::store::statements::{Action, Log, StatementEvent};

pub struct Months<'a> {
    data: &'a ClusterData,
    /// The time that the log gives for a closing or a reopening.
    now: Time,
    pub log: Log,
}

/// The one part of a closed month that the months after it need.
#[derive(Deserialize)]
struct OnlyBilled {
    billed: Vec<Billed>,
}

impl<'a> Months<'a> {
    pub fn open(data: &'a ClusterData, now: Time) -> Result<Self> {
        Ok(Self { data, now, log: data.store.statement_log(&data.cluster.name)? })
    }

    /// A month as it was closed.
    pub fn closed(&self, closing: &StatementEvent) -> Result<ClosedMonth> {
        let mut month: ClosedMonth = self.log.month(closing)?;
        month.statements.divide_among_payers(&month.inputs.parents);
        Ok(month)
    }

    /// The last closed month, with all that has been billed up to it.
    fn last_closed(&self) -> Result<Option<ClosedMonth>> {
        let mut closings = self.log.closed();
        let Some(last) = closings.pop() else { return Ok(None) };
        let mut month: ClosedMonth = self.log.month(last)?;
        while let Some(earlier) = closings.pop().filter(|_| !month.unchanged.is_empty()) {
            month.restore_unchanged(self.log.month::<OnlyBilled>(earlier)?.billed);
        }
        Ok(Some(month))
    }

    fn month_of(&self, time: Time) -> Window {
        Period::Month.around(time, self.data.cluster.zone)
    }

    /// `2026-03`, for the month in which `window` starts.
    pub fn name(&self, window: Window) -> String {
        window.from.local(self.data.cluster.zone).format("%Y-%m").to_string()
    }

    /// If `window` is a closed month.
    pub fn closing_of(&self, window: Window) -> Option<&StatementEvent> {
        self.log.closing_of(&self.name(window)).filter(|_| self.month_of(window.from) == window)
    }

    /// The month after the last closed one.
    pub fn first_open(&self) -> Option<Window> {
        Some(self.month_of(self.log.closed().last()?.window(self.data.cluster.zone).ok()?.to))
    }

    /// What a reader of an open window should know about the closed months.
    pub fn note(&self, window: Window) -> Option<String> {
        let (name, zone) = (self.name(window), self.data.cluster.zone);
        let is_month = self.month_of(window.from) == window;
        if let Some(event) = self.log.events.iter().rfind(|event| is_month && event.month == name) {
            let reopened = || format!("{name} was closed, and {} reopened it on {}", event.by, event.at.spoken(zone));
            return (event.action == Action::Reopen).then(reopened);
        }
        let (first, open) = (self.log.closed().first().copied()?, self.first_open()?);
        (window.from < open.from && self.name(self.month_of(window.to - 1)) >= first.month).then(|| {
            "the window reaches into closed months, and is worked out afresh; --month shows each as it was closed"
                .into()
        })
    }

    /// An open window, from today's jobs and sheets. The faults of both sheets are reported together.
    pub fn work_out(&self, window: Window, rates: Result<RateSheet>, is_closing: bool) -> Result<ClosedMonth> {
        let cluster = &self.data.cluster;
        if window.from > cluster.as_of {
            let end = cluster.as_of.spoken(cluster.zone);
            return Err(Error::new(format!(
                "the data of {} ends on {end}, before this statement begins",
                cluster.name
            )));
        } else if is_closing {
            self.check_closable(window)?;
        }
        let mut errors: Vec<Error> = self.data.sheet_fault().cloned().into_iter().collect();
        let sheet = rates.map_err(|error| errors.push(error)).unwrap_or_default();
        let follows = self.first_open().is_some_and(|open| open.from == window.from);
        let closed = if follows { self.last_closed()? } else { None };
        let request = StatementRequest {
            window,
            until: cluster.as_of,
            rates: &sheet.rates,
            money: sheet.money.clone(),
            closed: closed.as_ref(),
            has_consumers: true,
        };
        let CheckedStatements { mut month, ties } = super::statements(&self.data.without_faulty_sheet(), &request)?;
        match sheet.finish(ties) {
            Ok(notes) => month.statements.notes.extend(notes),
            Err(faults) => errors.push(faults),
        }
        if !errors.is_empty() {
            return Err(Error::new(errors.iter().map(Error::to_string).collect::<Vec<_>>().join("\n")));
        }
        if is_closing {
            self.check_has_data(&month)?;
            month.drop_unchanged(closed.as_ref().map_or(&[], |closed| &closed.billed));
        }
        Ok(month)
    }

    fn check_closable(&self, window: Window) -> Result<()> {
        let name = self.name(window);
        let peers = self.data.budgets.sheet.iter().flatten().flat_map(|sheet| &sheet.peers);
        let mut clusters = [self.data].into_iter().chain(peers).map(|data| &data.cluster);
        if let Some(behind) = clusters.find(|cluster| cluster.as_of < window.to) {
            let end = behind.as_of.spoken(behind.zone);
            return Err(Error::new(format!(
                "{name} is unfinished, and cannot be closed: the data of {} ends on {end}",
                behind.name
            ))
            .hint("close it after a pull or import from beyond its end"));
        }
        if let Some((hole, cluster)) = self.hole_behind(window)? {
            return Err(Error::new(format!(
                "{name} cannot be closed: on {}, {}",
                cluster.name,
                coverage::spoken(hole, cluster.zone)
            ))
            .hint(coverage::remedy(hole, &cluster.name, cluster.zone)));
        }
        match self.first_open() {
            Some(open) if open != window => Err(Error::new(format!(
                "{name} cannot be closed on {}: months are closed in order, and the next is {}",
                self.data.cluster.name,
                self.name(open)
            ))),
            _ => Ok(()),
        }
    }

    /// A hole in history that reaches into the month, or that leaves one of its balances unknown.
    fn hole_behind(&self, month: Window) -> Result<Option<(Window, &Cluster)>> {
        let data = self.data.without_faulty_sheet();
        let budgets = BudgetScan::new(&data)?;
        let mut holes = Vec::from_iter(self.data.cluster.hole_in(month));
        let peers = self.data.budgets.sheet.iter().flatten().flat_map(|sheet| &sheet.peers);
        let clusters: Vec<&Cluster> = [self.data].into_iter().chain(peers).map(|data| &data.cluster).collect();
        if clusters.iter().any(|cluster| !cluster.holes.is_empty()) {
            for state in budgets.states(month.to - 1) {
                if let Some(Gap::Hole(hole)) = budgets.gap(&state) {
                    holes.push(hole);
                }
            }
        }
        Ok(holes
            .first()
            .and_then(|hole| Some((*hole, clusters.into_iter().find(|cluster| cluster.holes.contains(hole))?))))
    }

    fn check_has_data(&self, ClosedMonth { statements, .. }: &ClosedMonth) -> Result<()> {
        let Some(start) = statements.incomplete_before.filter(|&start| start >= statements.window.to) else {
            return Ok(());
        };
        let (name, start) = (self.name(statements.window), start.spoken(statements.zone));
        Err(Error::new(format!(
            "{name} cannot be closed: the stored history of {} starts on {start}",
            statements.cluster
        )))
    }

    /// `month` is from `work_out`, for closing.
    pub fn close(&mut self, lock: &Lock, month: &ClosedMonth, reason: &str) -> Result<()> {
        self.shrink_old(lock)?;
        self.log.close(lock, self.event(Action::Close, month.statements.window, reason), month)
    }

    /// Rewrites the months of format 1, which are not compressed, and each of which repeats what was billed before it.
    /// It goes from the last to the first, so that the month before is still whole, even after a crash.
    fn shrink_old(&self, lock: &Lock) -> Result<()> {
        let standing = self.log.closed();
        for closing in self.log.events.iter().rev().filter(|event| self.log.is_uncompressed(event)) {
            // A damaged month is left as it is, for `check` to report.
            let Ok(mut month) = self.log.month::<ClosedMonth>(closing) else { continue };
            let before = standing.windows(2).find(|pair| pair[1].number == closing.number).map(|pair| pair[0]);
            if let Some(Ok(OnlyBilled { billed })) = before.map(|before| self.log.month(before)) {
                month.drop_unchanged(&billed);
            }
            self.log.write_month(lock, closing, &month)?;
        }
        Ok(())
    }

    pub fn check_reopenable(&self, window: Window) -> Result<()> {
        let (name, cluster) = (self.name(window), &self.data.cluster.name);
        let Some(last) = self.log.closed().pop().filter(|last| last.month != name) else { return Ok(()) };
        Err(Error::new(format!("{name} cannot be reopened on {cluster}: later months rest on it"))
            .hint(format!("reopen {} first", last.month)))
    }

    pub fn reopen(&mut self, lock: &Lock, window: Window, reason: &str) -> Result<()> {
        self.log.add(lock, self.event(Action::Reopen, window, reason))
    }

    fn event(&self, action: Action, window: Window, reason: &str) -> StatementEvent {
        let name = uzers::get_current_username().map(|name| name.to_string_lossy().into_owned());
        let by = name.unwrap_or_else(|| format!("uid {}", uzers::get_current_uid()));
        let (number, month) = (self.log.events.len() + 1, self.name(window));
        let units = self.data.cluster.units.iter().filter(|_| action == Action::Close);
        let charges = units.filter_map(|unit| Some((unit.name.to_string(), unit.expression.clone()?))).collect();
        StatementEvent { number, action, month, at: self.now, by, reason: reason.into(), charges }
    }
}
