//! The lines of a budget's ledger, from its opening balance to its closing one.

use std::borrow::Cow;

use super::document::{PostingKind, StatementLine};
use super::postings::{LedgerStyle, Posting};
use crate::engine::budgets::{BudgetScan, Gap, UsageAt};
use crate::model::budget::{Budget, GrantAmount};
use crate::model::time::{Time, Window};
use crate::model::units::Hours;
use crate::policy::budget::{BudgetState, FundsSoFar, Movement, MovementCause};
use crate::policy::ledger::{self, PartStart, PeriodPart, Turnover, is_noise};

/// A budget over the window, before any run is read.
pub struct BudgetOutline<'a> {
    pub budget: Cow<'a, Budget>,
    window: Window,
    /// In the second before the window, as the budget was then.
    previous: Option<BudgetState<'a>>,
    /// In that second too, but as the budget is at the window's end. Only a `GrpTRESMins` can differ.
    revised: Option<BudgetState<'a>>,
    parts: Vec<PeriodPart<'a>>,
}

/// The budgets' use, under the tree from just before the window and under that of its end.
pub struct UsageUnderTrees<'a> {
    pub budgets: &'a BudgetScan<'a>,
    pub before: UsageAt<'a>,
    pub after: UsageAt<'a>,
}

/// What the month before was closed with.
pub struct CarriedIn {
    pub balance: Option<Hours>,
    /// `None` for a ledger that has no amounts, since another of its TRES has them.
    pub corrections: Option<Vec<StatementLine>>,
}

impl<'a> BudgetOutline<'a> {
    /// `last` is the last instant whose grants count.
    pub fn new(
        budgets: &BudgetScan<'a>,
        budget: Cow<'a, Budget>,
        former: Option<Cow<'a, Budget>>,
        window: Window,
        last: Time,
    ) -> Self {
        let state = |budget: &Cow<'a, Budget>, at, later: Option<&BudgetState<'a>>| {
            // Hours without a date come in when stored history starts.
            let is_undated = budget.grants.iter().any(|grant| grant.from.is_none() && grant.renewal.cycle().is_none());
            let rewound = later.filter(|later| later.budget == *budget).and_then(|later| later.rewound(at));
            rewound.or_else(|| budgets.state(budget.clone(), at)).filter(|_| !is_undated || at >= budgets.dawn(budget))
        };
        let parts = ledger::parts(window, last, |at, later| state(&budget, at, later));
        let revised = state(&budget, window.from - 1, parts[0].state.as_ref());
        let previous = former.and_then(|former| state(&former, window.from - 1, revised.as_ref()));
        Self { budget, window, previous, revised, parts }
    }

    pub fn has_begun(&self) -> bool {
        self.previous.is_some() || self.parts.iter().any(|part| part.state.is_some())
    }

    pub fn cuts(&self) -> impl Iterator<Item = Time> {
        self.parts.iter().map(|part| part.window.from)
    }

    pub fn want(&self, budgets: &mut BudgetScan) {
        let before = self.previous.iter().chain(&self.revised).map(|state| (state, [self.window.from; 2]));
        let within =
            self.parts.iter().filter_map(|part| Some((part.state.as_ref()?, [part.window.from, part.window.to])));
        let mut later = None;
        for (state, instants) in before.chain(within).rev() {
            // A state that was rewound needs nothing of its earlier periods that the later one does not.
            match later.replace(state) {
                Some(later) if state.shares_periods_with(later) => budgets.want_instants(instants),
                _ => budgets.want(state, instants),
            }
        }
    }

    pub fn lines(
        &self,
        trees: &UsageUnderTrees,
        style: &LedgerStyle,
        postings: &[Posting],
        closed: Option<CarriedIn>,
    ) -> Vec<StatementLine> {
        let mut draft = LedgerDraft { style, lines: Vec::new(), date: self.window.from, balance: Some(Hours::ZERO) };
        let (mut under_former, mut so_far) = (FundsSoFar::default(), FundsSoFar::default());
        let balance = |state: &Option<BudgetState>, usage, so_far: &mut FundsSoFar| match state {
            Some(state) if trees.budgets.gap(state).is_some() => None,
            Some(state) => Some(state.funds_from(so_far, self.window.from, usage).remaining()),
            None => Some(Hours::ZERO),
        };
        let previous = balance(&self.previous, &trees.before, &mut under_former);
        let former_gap = self.previous.as_ref().and_then(|state| trees.budgets.gap(state));
        let opening = closed.as_ref().map_or(previous, |closed| closed.balance);
        draft.add(PostingKind::Opening, opening, if opening.is_some() { "" } else { why_unknown(former_gap) });
        if let Some(closed) = closed {
            let note = match closed.corrections {
                Some(_) => "the hours granted or expired in closed months have changed",
                None => "the use or the hours of closed months have changed",
            };
            draft.extend(closed.corrections.into_iter().flatten());
            if previous.is_some() {
                draft.settle(PostingKind::Correction, previous, note);
            }
        }

        let (mut is_first, mut gap) = (self.revised.is_none(), None);
        for (place, PeriodPart { window, state }) in self.parts.iter().enumerate() {
            draft.date = window.from;
            let Some(state) = state else {
                draft.without_budget(style.lines(postings, *window, false), *window);
                continue;
            };
            let revised = (place == 0).then(|| balance(&self.revised, &trees.before, &mut under_former)).flatten();
            let moved = (place == 0).then(|| balance(&self.revised, &trees.after, &mut so_far)).flatten();
            let funds = state.funds_from(&mut so_far, window.to, &trees.after);
            let turnover = ledger::turnover(state, funds, *window, is_first, &trees.after);
            gap = trees.budgets.gap(state);
            // Where all that was left lapses, it does not matter whose use or which limit had left it.
            let starts_afresh = turnover.start == PartStart::NewPeriod && state.counted_from() == window.from;
            let goes_on = !starts_afresh && turnover.start != PartStart::OpeningBalance;
            if let Some((revised, moved)) = revised.zip(moved).filter(|_| goes_on) {
                draft.settle(PostingKind::Grant, Some(revised), "GrpTRESMins was changed");
                draft.settle(PostingKind::Correction, Some(moved), "an account has moved in or out, with its past use");
            }
            let is_known = gap.is_none() || starts_afresh;
            draft.begin(turnover.start, is_known.then_some(turnover.brought_forward), is_first);
            let is_physical = state.current.is_physical();
            let elsewhere = trees.after.used_elsewhere(&self.budget, *window, is_physical);
            draft.run(&turnover, gap, style.lines(postings, *window, is_physical), *window);
            if elsewhere != Hours::ZERO {
                draft.add(PostingKind::Usage, Some(-elsewhere), &format!("on {}", self.budget.shared_with.join(", ")));
            }
            (draft.balance, is_first) = (gap.is_none().then_some(turnover.closing), false);
        }
        draft.add(PostingKind::Closing, draft.balance, if draft.balance.is_some() { "" } else { why_unknown(gap) });
        draft.lines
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
struct LedgerDraft<'a> {
    style: &'a LedgerStyle<'a>,
    lines: Vec<StatementLine>,
    date: Time,
    /// The sum of the lines so far, if that is known.
    balance: Option<Hours>,
}

impl LedgerDraft<'_> {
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
                    let note = grant
                        .line
                        .map_or("the limit on hours in Slurm, GrpTRESMins".into(), |line| self.style.note(line));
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
