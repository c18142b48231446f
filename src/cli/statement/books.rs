//! One cluster's months: working an open one out, and closing and reopening them in order.

use std::collections::BTreeSet;
use std::path::Path;

use crate::budgets::statement::closed::ClosedMonth;
use crate::budgets::statement::document::Money;
use crate::budgets::statement::{self, CheckedStatements, StatementRequest};
use crate::cli::Context;
use crate::engine::budgets::{BudgetScan, Gap};
use crate::engine::data::ClusterData;
use crate::model::cluster::Cluster;
use crate::model::coverage;
use crate::model::error::{Error, Result};
use crate::model::rates::Rates;
use crate::model::time::{Period, Time, Window};
use crate::source::rates;
use crate::source::sheet::Faults;
use crate::store::lock::Lock;
use crate::store::statements::{Action, Log, StatementEvent};
use crate::usage::Key;
use crate::usage::filters::unknown_names;

/// An amount must keep its digits as a float in JSON.
const MOST_DECIMALS: u8 = 4;

pub struct Books<'a> {
    context: &'a Context,
    data: &'a ClusterData,
    pub log: Log,
}

/// A rate sheet's sound rows, and what is wrong or doubtful about it so far.
#[derive(Default)]
struct RateSheet {
    rates: Rates,
    faults: Option<Faults>,
    notes: Vec<String>,
}

impl<'a> Books<'a> {
    pub fn open(context: &'a Context, data: &'a ClusterData) -> Result<Self> {
        Ok(Self { context, data, log: data.store.statement_log(&data.cluster.name)? })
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
        let first_day = format!("{}-01", self.log.closed().last()?.month);
        Some(self.month_of(self.month_of(Time::parse(&first_day, self.data.cluster.zone).ok()?).to))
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
    pub fn work_out(&self, window: Window, rates: Option<&Path>, is_closing: bool) -> Result<ClosedMonth> {
        let (cluster, config) = (&self.data.cluster, &self.context.config.statements);
        if window.from > cluster.as_of {
            let end = cluster.as_of.spoken(cluster.zone);
            return Err(Error::new(format!(
                "the data of {} ends on {end}, before this statement begins",
                cluster.name
            )));
        } else if is_closing {
            self.check_closable(window)?;
        }
        let money = Money { currency: config.currency.clone(), decimals: config.decimals.unwrap_or(2) };
        if money.decimals > MOST_DECIMALS {
            return Err(Error::new(format!(
                "decimals under [statements] in the config file is at most {MOST_DECIMALS}"
            )));
        }
        let mut errors: Vec<Error> = self.data.sheet_fault().cloned().into_iter().collect();
        let sheet = rates.or(config.rates.as_deref()).map(|path| self.rates(path)).transpose();
        let sheet = sheet.map_err(|error| errors.push(error)).ok().flatten().unwrap_or_default();
        let follows = self.first_open().is_some_and(|open| open.from == window.from);
        let closed = self.log.closed().last().filter(|_| follows).map(|last| self.log.month(last)).transpose()?;
        let request = StatementRequest {
            window,
            until: cluster.as_of,
            rates: &sheet.rates,
            money,
            closed: closed.as_ref(),
            has_consumers: true,
        };
        let CheckedStatements { mut month, ties } = statement::statements(&self.data.without_faulty_sheet(), &request)?;
        if let Some(mut faults) = sheet.faults {
            for ([first, second], example) in ties {
                let tie = Error::new(format!("this rate ties with that on line {first}, for {example}"));
                faults.add(second, tie.hint("add a row that names what both do"));
            }
            errors.extend(faults.finish().err());
        }
        if !errors.is_empty() {
            return Err(Error::new(errors.iter().map(Error::to_string).collect::<Vec<_>>().join("\n")));
        }
        month.statements.notes.extend(sheet.notes);
        if is_closing {
            self.check_has_data(&month)?;
            month.inputs = statement::inputs(self.data, &sheet.rates, window.to)?;
        }
        Ok(month)
    }

    fn rates(&self, path: &Path) -> Result<RateSheet> {
        let (sheet, data) = (rates::open(path)?, self.data);
        let others = data.store.cluster_names().filter(|name| *name != data.cluster.name);
        let others = others.map(|name| self.context.without_budgets(&data.store, name)).collect::<Result<Vec<_>>>()?;
        let all: Vec<&ClusterData> = [data].into_iter().chain(&others).collect();
        let (mut faults, mut notes) = (sheet.faults(), sheet.notes.clone());
        let rates = rates::read(&sheet, &all.iter().map(|data| &data.cluster).collect::<Vec<_>>(), &mut faults);
        for key in [Key::Partition, Key::Qos] {
            let names = rates.rows().map(|rate| if key == Key::Qos { &rate.qos } else { &rate.partition });
            let names: BTreeSet<String> = names.filter(|name| !name.is_empty()).map(ToString::to_string).collect();
            for Error { cause, hint } in unknown_names(&all, key, &Vec::from_iter(names))? {
                let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
                notes.push(format!("{} has a rate for the {cause}{hint}", sheet.name));
            }
        }
        if self.context.config.statements.currency.is_empty() {
            notes.push(
                "the amounts have no currency; name one with `currency` under [statements] in the config file".into(),
            );
        }
        Ok(RateSheet { rates, faults: Some(faults), notes })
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
        self.log.close(lock, self.event(Action::Close, month.statements.window, reason), month)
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
        StatementEvent { number, action, month, at: self.context.now, by, reason: reason.into() }
    }
}
