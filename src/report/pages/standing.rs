//! What a leader asks first: can we run, how much is left, until when, and what can we do?

use super::limits::AccountLimits;
use super::page::{Block, Section};
use crate::budgets::balances::{Balance, Status};
use crate::budgets::stages;
use crate::budgets::words::{cycle_name, day, renewal, scope_words, unit};
use crate::engine::budgets::Gap;
use crate::model::budget::Renewal;
use crate::model::time::{DAY, Time};
use crate::model::tree::AssocIndex;
use crate::model::tres::CPU;
use crate::model::units::Hours;
use crate::output::number::amount;
use crate::output::table::{Style, Table};
use crate::report::origin::Origin;
use crate::report::{Report, me};

/// With more budgets than this for single users, partitions or QOS, a table takes the place of their paragraphs.
const MOST_NARROWED: usize = 3;

/// The budgets that an account's jobs draw on.
struct OwnBudgets<'a> {
    report: &'a Report<'a>,
    account: AssocIndex,
    /// Its own, then for each other TRES the tightest budget of the nearest account above that has one.
    rows: Vec<&'a Balance>,
}

pub fn sections(report: &Report, account: AssocIndex, limits: &AccountLimits) -> Vec<Section> {
    let budgets = OwnBudgets::new(report, account);
    let (running, is_held) = can_we_run(&budgets, limits);
    [Some(running), Some(budgets.what_is_left()), budgets.what_to_do(is_held)].into_iter().flatten().collect()
}

/// With whether Slurm is known to hold any of the jobs.
fn can_we_run(budgets: &OwnBudgets, limits: &AccountLimits) -> (Section, bool) {
    let (report, section) = (budgets.report, |answer: &str| Section::new("Can we run?", answer));
    let (settings, shortages) = (report.snapshot.settings, budgets.shortages().into_iter().map(Block::Paragraph));
    let cluster = report.snapshot.cluster;
    if report.origin != Origin::Slurm || settings.assumed || cluster.has_flat_tree {
        let why = "The scheduler's limits, or whether it enforces them, are not on record.";
        return (section("This page cannot tell").with([Block::Paragraph(why.into())]).with(shortages), false);
    }
    let holds = Some(limits.holds()).filter(|holds| settings.enforces("limits") && !holds.reasons.is_empty());
    let crowding = if settings.enforces("limits") { limits.crowding() } else { Vec::new() };
    let doubts = [
        (cluster.qos.is_empty(), "The limits of the QOS are not on record, and were not checked."),
        (
            limits.counts_use() && budgets.rows.iter().any(|row| row.gap.is_some_and(|gap| gap != Gap::Size)),
            "Some past jobs are not on record, so Slurm may count more hours than this page does.",
        ),
    ];
    let doubts: Vec<Block> =
        doubts.into_iter().filter(|(holds, _)| *holds).map(|(_, doubt)| Block::Aside(doubt.into())).collect();
    let answer = match &holds {
        Some(holds) if holds.is_total => "No: Slurm is holding your jobs",
        Some(_) => "In part: Slurm is holding some of your jobs",
        None if !doubts.is_empty() => "No limit that is on record holds your jobs",
        None if budgets.is_out_of_hours() => "Slurm is not holding your jobs, but you have no hours to spend",
        None if budgets.rows.iter().any(|row| is_restricted(row)) => {
            "Yes, though your budget has reached a stage that restricts jobs"
        }
        None if !crowding.is_empty() => "Yes, though a limit can make some of your jobs wait",
        None => "Yes: Slurm is not holding your jobs",
    };
    let (is_held, reasons) = (holds.is_some(), holds.map_or(crowding, |holds| holds.reasons));
    (section(answer).with(shortages).with(reasons.into_iter().map(Block::Paragraph)).with(doubts), is_held)
}

fn is_restricted(row: &Balance) -> bool {
    row.stage.as_ref().is_some_and(|stage| stage.current.is_some() && !stages::effect(stage.restrictions).is_empty())
}

/// Its stages let jobs run on, although its own hours are gone.
fn may_borrow(row: &Balance) -> bool {
    let goes_on = row.has_stages() && row.stage.as_ref().is_some_and(|stage| !stage.restrictions.stop);
    goes_on && row.limited_by.is_none()
}

fn has_nothing(row: &Balance) -> bool {
    row.available_hours.is_some_and(|hours| hours <= Hours::ZERO) && !may_borrow(row)
}

impl<'a> OwnBudgets<'a> {
    fn new(report: &'a Report<'a>, account: AssocIndex) -> Self {
        let mut rows: Vec<&Balance> = report.balances_of(account).collect();
        for above in report.snapshot.tree.path_up(account).skip(1) {
            let mut theirs: Vec<&Balance> = report.balances_of(above).filter(|row| !row.scope.is_narrowed()).collect();
            theirs
                .sort_by(|a, b| a.remaining_hours.partial_cmp(&b.remaining_hours).unwrap_or(std::cmp::Ordering::Equal));
            for row in theirs {
                if !rows.iter().any(|nearer| nearer.tres == row.tres && !nearer.scope.is_narrowed()) {
                    rows.push(row);
                }
            }
        }
        Self { report, account, rows }
    }

    fn day(&self, time: Time) -> String {
        day(time, self.report.balances.zone)
    }

    fn is_out_of_hours(&self) -> bool {
        self.rows.iter().any(|row| has_nothing(row) && !row.scope.is_narrowed())
    }

    /// `your budget`, `your budget (month, user ann)`, `the budget of an account above you`
    fn name(&self, row: &Balance) -> String {
        match scope_words(&row.scope) {
            _ if row.assoc != self.account => "the budget of an account above you".into(),
            words if words.is_empty() => "your budget".into(),
            words => format!("your budget ({words})"),
        }
    }

    /// The budget that leaves `row` less than it has itself.
    fn limiter(&self, row: &Balance) -> Option<&'a Balance> {
        let (name, tree) = (row.limited_by.as_ref()?, &self.report.snapshot.tree);
        let holder = tree.path_up(row.assoc).find(|&up| self.report.name(up) == name)?;
        self.report.balances_of(holder).find(|other| other.tres == row.tres && other.scope == row.limiting_scope)
    }

    /// The budgets that are used up, each once.
    fn spent(&self) -> Vec<&'a Balance> {
        let mut spent: Vec<&Balance> = Vec::new();
        for &row in self.rows.iter().filter(|row| has_nothing(row)) {
            let own = Some(row).filter(|row| row.remaining_hours <= Some(Hours::ZERO) && !row.has_stages());
            for cause in own.into_iter().chain([self.limiter(row).unwrap_or(row)]) {
                if !spent.iter().any(|&known| std::ptr::eq(known, cause)) {
                    spent.push(cause);
                }
            }
        }
        spent
    }

    fn shortages(&self) -> Vec<String> {
        let used_up = |row: &Balance| format!("No {} are left of {}.", unit(&row.tres), self.name(row));
        let mut sentences: Vec<String> = self.spent().into_iter().map(used_up).collect();
        for row in self.rows.iter().filter(|row| is_restricted(row)) {
            let effect = row.stage.as_ref().map(|stage| stages::effect(stage.restrictions)).unwrap_or_default();
            sentences.push(format!(
                "By the site's rules, {} is in the stage '{}', in which {effect}.",
                self.name(row),
                row.stage_name()
            ));
        }
        sentences
    }

    fn what_is_left(&self) -> Section {
        let question = "How much is left, and until when?";
        let whole: Vec<&Balance> = self.rows.iter().copied().filter(|row| !row.scope.is_narrowed()).collect();
        let is_cpu = |row: &Balance| row.tres == CPU;
        let urgency = |row: &&Balance| (row.status, row.limited_by.is_none(), is_cpu(row));
        let Some(first) = whole.iter().copied().rev().max_by_key(urgency).or(self.rows.first().copied()) else {
            return match self.report.sheet_fault {
                Some(_) => {
                    Section::new(question, "That is not known").with([Block::Paragraph(me::words::FAULTY_SHEET.into())])
                }
                None => Section::new(question, "You have no budget"),
            };
        };
        let (narrowed, mut told): (Vec<&Balance>, Vec<_>) = self.rows.iter().partition(|row| row.scope.is_narrowed());
        let mut table = None;
        if narrowed.len() > MOST_NARROWED {
            table = Some(self.table(narrowed).into());
        } else {
            told.extend(narrowed);
        }
        let figures = told.iter().filter_map(|row| self.figure(row)).collect();
        let paragraphs = told.iter().map(|row| Block::Paragraph(self.paragraph(row)));
        Section::new(question, self.answer(first)).with([Block::Figures(figures)]).with(paragraphs).with(table)
    }

    fn table<'b>(&'b self, rows: Vec<&'b Balance>) -> Table<'b> {
        Table::of(rows)
            .for_people("Budget", |row| scope_words(&row.scope))
            .number("", "Available", Style::Amount, |row| row.available_hours.map(|hours| hours.max(Hours::ZERO)))
            .number("", "Of", Style::Amount, |row| row.budget_hours)
            .for_people("Unit", |row| unit(&row.tres))
            .for_people("Renewed every", |row| row.renewal.cycle().map(cycle_name))
            .for_people("Last day", |row| {
                row.period_end.map(|end| (end - 1).date(self.report.balances.zone).to_string())
            })
            .for_people("Stage", |&row| row.stage_name())
            .build()
    }

    fn answer(&self, row: &Balance) -> String {
        let unit = unit(&row.tres);
        let Some(hours) = row.available_hours else { return format!("How many {unit} are left is not known") };
        let ends = self.limiter(row).filter(|_| hours <= Hours::ZERO).unwrap_or(row);
        let until = match (row.runs_out, ends.period_end, ends.renewal) {
            (Some(time), ..) => format!("; at the recent pace they last until {}", self.day(time)),
            (_, Some(end), Renewal::Every(_)) => format!("; the next period begins on {}", self.day(end)),
            (_, Some(end), _) if hours > Hours::ZERO => format!(", to be used by {}", self.day(end - 1)),
            _ => String::new(),
        };
        let until = if row.scope.is_narrowed() { format!(" in {}{until}", self.name(row)) } else { until };
        match hours {
            _ if hours < Hours::ZERO && may_borrow(row) => format!("{} {unit} are overdrawn{until}", amount(-hours)),
            _ if hours <= Hours::ZERO => format!("No {unit} are left to spend{until}"),
            _ => format!("{} {unit} are left{until}", amount(hours)),
        }
    }

    /// What can still be spent, which is never less than nothing, with what lies behind that.
    fn figure(&self, row: &Balance) -> Option<(String, String, String)> {
        let why = match (row.remaining_hours?, self.limiter(row)) {
            _ if row.assoc != self.account => "shared with other accounts".into(),
            (own, _) if own < Hours::ZERO => format!("{} over your own budget", amount(-own)),
            (own, Some(limiter)) => format!("{} left of your own, but capped by {}", amount(own), self.name(limiter)),
            (_, None) => format!("of {}", amount(row.budget_hours?)),
        };
        let scope = Some(scope_words(&row.scope)).filter(|words| !words.is_empty() && row.assoc == self.account);
        let label =
            format!("{} available{}", unit(&row.tres), scope.map(|words| format!(" ({words})")).unwrap_or_default());
        Some((label, amount(row.available_hours?.max(Hours::ZERO)), why))
    }

    fn paragraph(&self, row: &Balance) -> String {
        let (name, unit) = (self.name(row), unit(&row.tres));
        let mut sentences = vec![match row.budget_hours.zip(row.used_hours) {
            _ if row.assoc != self.account => format!("For {unit}, your jobs draw on {name}."),
            Some((granted, used)) => {
                let since = if row.period_start > Time::DAWN {
                    format!(" since {}", self.day(row.period_start))
                } else {
                    String::new()
                };
                format!("Of the {} {unit} in {name}, {} have been used{since}.", amount(granted), amount(used))
            }
            None => format!("How many {unit} are left of {name} is not known, because the records are incomplete."),
        }];
        sentences.push(renewal(row, self.report.balances.zone));
        if !row.shared_with.is_empty() {
            sentences.push(format!("Jobs on {} count too.", row.shared_with.join(", ")));
        }
        sentences.extend(
            row.stage.as_ref().filter(|stage| stage.has_stages()).map(|stage| stages::sentences(stage, &row.tres)),
        );
        sentences.join(" ")
    }

    /// Left out if nothing needs doing.
    fn what_to_do(&self, is_held: bool) -> Option<Section> {
        let mut steps = Vec::new();
        for row in self.spent() {
            let ask = match row.assoc == self.account {
                true => format!("Ask the cluster's administrators for more {} in {}.", unit(&row.tres), self.name(row)),
                false => format!(
                    "Ask the cluster's administrators, or whoever leads the account above you, to add {} to its budget.",
                    unit(&row.tres)
                ),
            };
            let renewal = row.renewal.cycle().and(row.period_end);
            steps.push(
                ask + &renewal
                    .map(|end| format!(" Or wait for its next period, which begins on {}.", self.day(end)))
                    .unwrap_or_default(),
            );
        }
        if steps.is_empty() && is_held {
            steps.push("Ask the cluster's administrators to raise the limit that is reached.".into());
        }
        let answer = if steps.is_empty() { "Slow down, or ask for more hours" } else { "Ask the administrators" };
        let is_tight = |row: &&&Balance| !has_nothing(row) && (row.status >= Status::Warning || is_restricted(row));
        steps.extend(self.rows.iter().filter(is_tight).map(|row| self.pacing(row)));
        steps.dedup();
        (!steps.is_empty())
            .then(|| Section::new("What can we do?", answer).with(steps.into_iter().map(Block::Paragraph)))
    }

    fn pacing(&self, row: &Balance) -> String {
        let (unit, at) = (unit(&row.tres), self.report.balances.at);
        let is_shared =
            row.assoc != self.account || row.runs_out_with.as_ref().is_some_and(|other| *other != row.account);
        let left = row.available_hours.filter(|&hours| hours > Hours::ZERO);
        match (left, row.period_end, row.pace, row.runs_out) {
            _ if is_shared => format!(
                "Other accounts draw on the same {unit}. Agree with whoever leads the account above you on how to share the rest."
            ),
            (Some(left), Some(end), Some(pace), Some(_)) if end - at >= DAY => format!(
                "To last until {}, use at most {} {unit} a day. You have lately used {}.",
                self.day(end),
                amount(left / ((end - at) as f64 / DAY as f64)),
                amount(pace.hours_per_day)
            ),
            _ => format!("If you need more {unit} than {} has, ask the cluster's administrators now.", self.name(row)),
        }
    }
}
