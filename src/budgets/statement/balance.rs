//! The lines of a budget's ledger, from its opening balance to its closing one.

use std::borrow::Cow;

use super::document::{PostingKind, StatementLine};
use super::postings::{LedgerStyle, Posting};
use crate::engine::budgets::{BudgetScan, Gap, UsageAt};
use crate::model::budget::{Budget, GrantAmount};
use crate::model::time::{Time, Window};
use crate::model::units::Hours;
use crate::policy::budget::{BudgetState, Movement, MovementCause};
use crate::policy::ledger::{self, PartStart, PeriodPart, Turnover, is_noise};

/// A budget over the window, before any run is read.
pub struct Outline<'a> {
    pub budget: Cow<'a, Budget>,
    window: Window,
    /// In the second before the window, as the budget was then.
    previous: Option<BudgetState<'a>>,
    /// In that second too, but as the budget is at the window's end. Only a `GrpTRESMins` can differ.
    revised: Option<BudgetState<'a>>,
    parts: Vec<PeriodPart<'a>>,
}

/// The budgets' use, under the tree from just before the window and under that of its end.
pub struct Trees<'a> {
    pub budgets: &'a BudgetScan<'a>,
    pub before: UsageAt<'a>,
    pub after: UsageAt<'a>,
}

/// What the month before was closed with.
pub struct Closed {
    pub balance: Option<Hours>,
    pub corrections: Vec<StatementLine>,
}

impl<'a> Outline<'a> {
    /// `last` is the last instant whose grants count.
    pub fn new(
        budgets: &BudgetScan<'a>,
        budget: Cow<'a, Budget>,
        former: Option<Cow<'a, Budget>>,
        window: Window,
        last: Time,
    ) -> Self {
        let state = |budget: &Cow<'a, Budget>, at| {
            // Hours without a date come in when stored history starts.
            let is_undated = budget.grants.iter().any(|grant| grant.from.is_none() && grant.renewal.cycle().is_none());
            budgets.state(budget.clone(), at).filter(|_| !is_undated || at >= budgets.dawn(budget))
        };
        let previous = former.and_then(|former| state(&former, window.from - 1));
        let (revised, parts) = (state(&budget, window.from - 1), ledger::parts(window, last, |at| state(&budget, at)));
        Self { budget, window, previous, revised, parts }
    }

    pub fn has_begun(&self) -> bool {
        self.previous.is_some() || self.parts.iter().any(|part| part.state.is_some())
    }

    pub fn cuts(&self) -> impl Iterator<Item = Time> {
        self.parts.iter().map(|part| part.window.from)
    }

    pub fn want(&self, budgets: &mut BudgetScan) {
        self.previous.iter().chain(&self.revised).for_each(|state| budgets.want(state, [self.window.from]));
        for PeriodPart { window, state } in &self.parts {
            state.iter().for_each(|state| budgets.want(state, [window.from, window.to]));
        }
    }

    pub fn lines(
        &self,
        trees: &Trees,
        style: &LedgerStyle,
        postings: &[Posting],
        closed: Option<Closed>,
    ) -> Vec<StatementLine> {
        let mut book = Book { style, lines: Vec::new(), date: self.window.from, balance: Some(Hours::ZERO) };
        let balance = |state: &Option<BudgetState>, usage| match state {
            Some(state) if trees.budgets.gap(state).is_some() => None,
            Some(state) => Some(state.funds(self.window.from, usage).remaining()),
            None => Some(Hours::ZERO),
        };
        let previous = balance(&self.previous, &trees.before);
        let former_gap = self.previous.as_ref().and_then(|state| trees.budgets.gap(state));
        let opening = closed.as_ref().map_or(previous, |closed| closed.balance);
        book.add(PostingKind::Opening, opening, if opening.is_some() { "" } else { why_unknown(former_gap) });
        if let Some(closed) = closed {
            book.extend(closed.corrections);
            if previous.is_some() {
                book.settle(
                    PostingKind::Correction,
                    previous,
                    "the hours granted or expired in closed months have changed",
                );
            }
        }

        let (mut is_first, mut gap) = (self.revised.is_none(), None);
        for (place, PeriodPart { window, state }) in self.parts.iter().enumerate() {
            book.date = window.from;
            let Some(state) = state else {
                book.without_budget(style.lines(postings, *window, false), *window);
                continue;
            };
            let turnover = ledger::turnover(state, *window, is_first, &trees.after);
            gap = trees.budgets.gap(state);
            // Where all that was left lapses, it does not matter whose use or which limit had left it.
            let starts_afresh = turnover.start == PartStart::NewPeriod && state.counted_from() == window.from;
            if place == 0 && !starts_afresh && turnover.start != PartStart::OpeningBalance {
                let [revised, moved] = [&trees.before, &trees.after].map(|usage| balance(&self.revised, usage));
                if let Some((revised, moved)) = revised.zip(moved) {
                    book.settle(PostingKind::Grant, Some(revised), "GrpTRESMins was changed");
                    book.settle(
                        PostingKind::Correction,
                        Some(moved),
                        "an account has moved in or out, with its past use",
                    );
                }
            }
            let is_known = gap.is_none() || starts_afresh;
            book.begin(turnover.start, is_known.then_some(turnover.brought_forward), is_first);
            let is_physical = state.current.is_physical();
            let elsewhere = trees.after.used_elsewhere(&self.budget, *window, is_physical);
            book.run(&turnover, gap, style.lines(postings, *window, is_physical), *window);
            if elsewhere != Hours::ZERO {
                book.add(PostingKind::Usage, Some(-elsewhere), &format!("on {}", self.budget.shared_with.join(", ")));
            }
            (book.balance, is_first) = (gap.is_none().then_some(turnover.closing), false);
        }
        book.add(PostingKind::Closing, book.balance, if book.balance.is_some() { "" } else { why_unknown(gap) });
        book.lines
    }
}

fn why_unknown(gap: Option<Gap>) -> &'static str {
    match gap {
        Some(Gap::History(_)) => "unknown: stored history is too short",
        Some(Gap::Hole(_)) => "unknown: stored history has a hole",
        Some(Gap::Size) => "unknown: the cluster's size is not known",
        None => "unknown",
    }
}

/// A ledger that is being written.
struct Book<'a> {
    style: &'a LedgerStyle<'a>,
    lines: Vec<StatementLine>,
    date: Time,
    /// The sum of the lines so far, if that is known.
    balance: Option<Hours>,
}

impl Book<'_> {
    fn line(&self, kind: PostingKind, hours: Option<Hours>, note: &str) -> StatementLine {
        // Adding 0 takes the sign off a zero.
        let hours = hours.map(|hours| hours + Hours::ZERO);
        StatementLine {
            date: self.date,
            kind,
            tres: self.style.tres.clone(),
            hours,
            note: note.into(),
            ..StatementLine::default()
        }
    }

    fn add(&mut self, kind: PostingKind, hours: Option<Hours>, note: &str) {
        self.extend([self.line(kind, hours, note)]);
    }

    fn extend(&mut self, lines: impl IntoIterator<Item = StatementLine>) {
        for line in lines {
            self.balance = self.balance.zip(line.hours).map(|(balance, hours)| balance + hours);
            self.lines.push(line);
        }
    }

    /// Adds the line that brings the balance to `wanted`, unless it is there already.
    fn settle(&mut self, kind: PostingKind, wanted: Option<Hours>, note: &str) {
        let change = self.balance.zip(wanted).map(|(balance, wanted)| (wanted - balance, wanted));
        if change.is_none_or(|(change, wanted)| !is_noise(change, wanted)) {
            self.add(kind, change.map(|(change, _)| change), note);
        }
        self.balance = wanted;
    }

    fn begin(&mut self, start: PartStart, brought_forward: Option<Hours>, is_first: bool) {
        let (kind, note) = match start {
            PartStart::OpeningBalance => (PostingKind::Correction, "to the opening balance in the sheet"),
            PartStart::NewPeriod if is_first => {
                (PostingKind::Correction, "counted from before the budget's first date")
            }
            PartStart::NewPeriod => match self.balance.zip(brought_forward) {
                Some((left, brought)) if left < brought => {
                    (PostingKind::Expiry, "the last period's overspend is cleared")
                }
                Some(_) => (PostingKind::Expiry, "left from the last period"),
                None => (PostingKind::Expiry, "whatever the last period left"),
            },
            PartStart::WithinPeriod if self.balance.is_none() && brought_forward.is_none() => return,
            PartStart::WithinPeriod => (PostingKind::Correction, "counted from before the budget's first date"),
        };
        self.settle(kind, brought_forward, note);
    }

    /// The movements and the use of one part. Usage is dated at its end, and so comes after the grants.
    fn run(&mut self, turnover: &Turnover, gap: Option<Gap>, used: Vec<StatementLine>, window: Window) {
        for &Movement { time, cause, hours } in &turnover.movements {
            self.date = time.max(window.from);
            let known = gap.is_none().then_some(hours);
            match cause {
                MovementCause::Granted(grant) => {
                    let kind = match grant.is_bought {
                        _ if hours < Hours::ZERO => PostingKind::Correction,
                        true => PostingKind::Purchase,
                        false => PostingKind::Grant,
                    };
                    let is_known = gap != Some(Gap::Size) || matches!(grant.amount, GrantAmount::Hours(_));
                    let note = grant.line.map_or("GrpTRESMins".into(), |line| self.style.note(line));
                    self.add(kind, is_known.then_some(hours), &note);
                }
                _ if known == Some(Hours::ZERO) => {}
                MovementCause::Carried if known.is_some() && hours < Hours::ZERO => {
                    self.add(PostingKind::CarryOver, known, "overspent in the last period");
                }
                MovementCause::Carried => self.add(PostingKind::CarryOver, known, "kept from the last period"),
                MovementCause::Expired => self.add(PostingKind::Expiry, known, "unspent on their last date"),
            }
        }
        self.extend(used);
        self.date = (window.to - 1).max(window.from);
    }

    /// Use outside a budget's dates is owed for like any other, but is not taken from the balance.
    fn without_budget(&mut self, used: Vec<StatementLine>, window: Window) {
        self.settle(PostingKind::Correction, Some(Hours::ZERO), "the budget was removed");
        self.extend(used);
        self.date = (window.to - 1).max(window.from);
        self.settle(PostingKind::Correction, Some(Hours::ZERO), "used while there was no budget");
    }
}
