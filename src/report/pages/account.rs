//! An account's own page. It is sent to the account's leader, so it names no account but those below it.

use foldhash::{HashMap, HashSet};

use super::limits::AccountLimits;
use super::page::{Block, Section};
use super::{budgets, factor_text, ledger, members, since, standing, usage};
use crate::budgets::words::day;
use crate::fairshare::explain::{self, Explanation};
use crate::model::Text;
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::time::{DAY, HOUR, Time};
use crate::model::tree::AssocIndex;
use crate::model::units::Seconds;
use crate::output::chart::{self, Axis, GREY, INK, NameRows, PALETTE, Series, SeriesShape};
use crate::output::number::{amount, counted, percent};
use crate::output::prose::Voice;
use crate::output::table::{Cell, Style, Table};
use crate::policy::formula::definition::Basis;
use crate::report::trend::IN_FORCE;
use crate::report::{Report, me};

const MOST_USERS: usize = 10;
const MOST_BURN_DOWNS: usize = 6;
/// Of the factor, within one step or over the whole window.
const NOTABLE_FALL: f64 = 0.02;
/// Each forecast runs the formula over the whole tree, so only this many pages have one.
const MOST_FORECASTS: usize = 600;

/// What is looked up once for all the pages.
pub struct Shared {
    /// The accounts furthest over their share.
    with_forecast: HashSet<AssocIndex>,
    share_changes: HashMap<Text, Vec<Time>>,
    runaways: HashMap<Text, Vec<i64>>,
}

impl Shared {
    pub fn new(report: &Report) -> Self {
        let mut accounts: Vec<AssocIndex> = report.accounts().collect();
        let excess = |assoc: AssocIndex| report.usage_part(assoc) - report.targets[assoc];
        accounts.sort_by(|&a, &b| excess(b).total_cmp(&excess(a)));
        let with_forecast = accounts.into_iter().take(MOST_FORECASTS).collect();
        let mut shared = Self { with_forecast, share_changes: HashMap::default(), runaways: HashMap::default() };
        for change in report.changes.iter().filter(|change| change.field == "Shares") {
            shared.share_changes.entry(change.association.account.clone()).or_default().push(change.time);
        }
        for run in &report.runaways {
            shared.runaways.entry(run.account.clone()).or_default().push(run.job_id);
        }
        shared
    }
}

pub fn sections(report: &Report, shared: &Shared, assoc: AssocIndex) -> Result<Vec<Section>> {
    let explanation = match shared.with_forecast.contains(&assoc) {
        true => report.explainer.explain(assoc)?,
        false => report.explainer.explain_present(assoc),
    };
    let limits = AccountLimits::new(report, assoc);
    let mut sections = standing::sections(report, assoc, &limits);
    sections.push(fairshare(report, shared, &explanation));
    let mut balances: Vec<_> = report.balances_of(assoc).collect();
    balances.sort_by_key(|balance| (balance.scope.is_narrowed(), std::cmp::Reverse(balance.status)));
    for balance in balances.into_iter().take(MOST_BURN_DOWNS) {
        sections.extend(budgets::burn_down(&report.balances, balance, Voice::Private));
    }
    sections.extend(ledger::section(&report.statements, report.name(assoc)));
    sections.extend(
        [
            factor(report, shared, assoc),
            levels(&explanation),
            users(report, assoc),
            members::projects(report, assoc),
            members::members(report, assoc),
            jobs(report, &explanation),
            limits.section(report),
        ]
        .into_iter()
        .flatten(),
    );
    Ok(sections)
}

fn fairshare(report: &Report, shared: &Shared, explanation: &Explanation) -> Section {
    let factor = report.trend.now(IN_FORCE, explanation.assoc).map(factor_text);
    let answer = factor.map_or("This account has no users, and so no fairshare".into(), |factor| {
        format!("Fairshare {factor}, where 1 is best and 0 worst")
    });
    let paragraphs = explain::words::paragraphs(explanation, Voice::Private).into_iter().map(Block::Paragraph);
    let asides = [
        shared.runaways.get(report.name(explanation.assoc)).map(|lost| me::words::runaways(lost)),
        (!shared.with_forecast.contains(&explanation.assoc)).then(|| "For a forecast, ask for sfair explain.".into()),
    ];
    Section::new("Where do we stand in the queue?", answer)
        .with(paragraphs)
        .with(asides.into_iter().flatten().map(Block::Aside))
}

/// It names the level that the text above it does. Left out on a flat tree, where the text says it all, and under a
/// formula that does not weigh shares.
fn levels(explanation: &Explanation) -> Option<Section> {
    let named: Vec<_> =
        explain::words::level_names(explanation, Voice::Private).into_iter().zip(&explanation.levels).collect();
    let (names, parts): (Vec<String>, Vec<(f64, f64)>) =
        named.iter().filter_map(|(name, level)| Some((name.clone(), (level.share?, level.usage)))).unzip();
    let basis = explanation.explainer.basis;
    let deciding = named.iter().find(|(_, level)| Some(*level) == explanation.deciding());
    let (name, level) = deciding.filter(|_| parts.len() > 1 && basis.weighs_shares())?;
    let share = level.share.map(|share| format!(" on a share of {}", percent(share))).unwrap_or_default();
    let standing = format!("{} of its level's usage{share}", percent(level.usage));
    let answer = match basis {
        Basis::Rank if explanation.places.is_none() => "None: the account has no users to rank".into(),
        Basis::Rank if level.ahead == 0 => "None: no one is ahead".into(),
        Basis::Rank => format!("Most of all {name}, which costs {}: {standing}", counted(level.ahead, "place")),
        _ if level.multiple().is_some_and(|multiple| multiple > 1.0) => format!("Most of all {name}: {standing}"),
        _ => format!("What counts most is {name}, which is within its share: {standing}"),
    };
    let chart = usage::paired_bars(NameRows::all(&names), &parts, "Percent of its level, from the top down");
    Some(Section::new("Which level holds us back?", answer).half().with([chart]))
}

fn jobs(report: &Report, explanation: &Explanation) -> Option<Section> {
    let jobs = Some(explanation.jobs).filter(|jobs| !jobs.is_empty())?;
    let table = Table::of(jobs)
        .for_people("Job", |job| match job.is_array {
            true => format!("array {} ({})", job.id, counted(job.runs, "run")),
            false => job.id.to_string(),
        })
        .for_people("User", |job| &report.snapshot.tree.association(job.assoc).user)
        .for_people("Started", |job| Cell::time(job.first_start, report.snapshot.cluster.zone))
        .number("", "CPUs", Style::Amount, |job| job.cpus)
        .number("", "GPUs", Style::Amount, |job| (job.gpus > 0).then_some(job.gpus))
        .number("", "Hours run", Style::SecondsAsHours, |job| job.seconds)
        .for_people("QOS", |job| &job.qos)
        .number("", "Billing-hours still counted", Style::SecondsAsHours, |job| job.left);
    let part = jobs.iter().map(|job| job.left).sum::<f64>() / report.snapshot.raw_usage[explanation.assoc];
    let these = if jobs.len() == 1 { "One job makes".into() } else { format!("These {} make", jobs.len()) };
    let answer = format!("{these} up {} of the usage that counts", percent(part.min(1.0)));
    Some(Section::new("Which jobs weigh most?", answer).with([table.build().into()]))
}

fn factor(report: &Report, shared: &Shared, assoc: AssocIndex) -> Option<Section> {
    let now = report.trend.now(IN_FORCE, assoc)?;
    let (zone, name) = (report.snapshot.cluster.zone, report.name(assoc));
    let days: Vec<_> = report.trend.series(IN_FORCE, assoc).collect();
    let fall = |pair: &[(_, Spread)]| pair[0].1.middle() - pair[1].1.middle();
    let answer =
        match days.windows(2).max_by(|a, b| fall(a).total_cmp(&fall(b))).filter(|pair| fall(pair) >= NOTABLE_FALL) {
            Some(pair) => format!(
                "By {} it had lost {:.2} in {}; it is now {}",
                day(pair[1].0, zone),
                fall(pair),
                counted(((pair[1].0 - pair[0].0 + HOUR) / DAY).max(1) as usize, "day"),
                factor_text(now)
            ),
            None => match days.iter().max_by(|a, b| a.1.middle().total_cmp(&b.1.middle())) {
                Some(&(time, peak)) if peak.middle() - now.middle() >= NOTABLE_FALL => {
                    format!(
                        "Little by little, from {} on {} to {} now",
                        factor_text(peak),
                        day(time, zone),
                        factor_text(now)
                    )
                }
                _ => format!("It has not fallen much {}, and is now {}", since(report), factor_text(now)),
            },
        };
    let periods =
        report.snapshot.settings.reset_period.into_iter().flat_map(|period| period.covering(report.window, zone));
    let resets = periods.map(|period| (period.from, 0.0)).filter(|(reset, _)| *reset > report.window.from);
    let changes = shared.share_changes.get(name).into_iter().flatten();
    let line = |label, shape, end: fn(Spread) -> f64| {
        Series::new(label, PALETTE[0], shape, days.iter().map(|&(day, factor)| (day, end(factor))))
    };
    let mut series = if days.iter().any(|(_, factor)| factor.lowest != factor.highest) {
        vec![
            line("highest user", SeriesShape::Line, |it| it.highest),
            line("lowest user", SeriesShape::Dashed, |it| it.lowest),
        ]
    } else {
        vec![line("factor", SeriesShape::Line, Spread::middle)]
    };
    series.extend([
        Series::new("usage reset", GREY, SeriesShape::Mark, resets),
        Series::new("shares changed", INK, SeriesShape::Mark, changes.map(|&time| (time, 0.0))),
    ]);
    let chart = chart::over_time(report.window, zone, Axis::FACTOR, &series);
    Some(Section::new("When did our factor fall?", answer).half().with([chart.into()]))
}

fn users(report: &Report, assoc: AssocIndex) -> Option<Section> {
    let total = report.cpu_seconds(assoc);
    let users = report.users.get(report.name(assoc)).filter(|_| total > 0.0)?;
    let (heaviest, seconds) = users.first()?;
    let hours = amount(Seconds(total).hours());
    let answer = format!("{heaviest} used {} of {hours} CPU-hours {}", percent(seconds / total), since(report));
    let names: Vec<String> = users.iter().map(|(user, _)| user.to_string()).collect();
    let hours = users.iter().map(|(_, seconds)| Seconds(*seconds).hours().0);
    let bars = Series::new("", PALETTE[0], SeriesShape::Bar, hours.enumerate());
    let chart = chart::by_name(NameRows::first(MOST_USERS, &names), Axis::of("CPU-hours"), &[bars]);
    Some(Section::new("Who used it?", answer).half().with([chart.into()]))
}
