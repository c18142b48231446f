//! The answer: the factor, what it means on this cluster, and how it relates to the budget.

use super::phrases::{Words, part, sentences, span};
use crate::budgets::stages;
use crate::budgets::words::{title, unit};
use crate::fairshare::explain::Place;
use crate::fairshare::explain::budget::{BudgetDoubt, StagedBudget, TightestBudget};
use crate::fairshare::exported;
use crate::model::spread::Spread;
use crate::model::tree::Tree;
use crate::model::units::Seconds;
use crate::output::number::{amount, grouped};
use crate::output::prose::{listed, ordinal, short};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::Basis;

pub(super) fn paragraph(words: &Words) -> String {
    sentences([factor(words), queue(words), in_use(words), budget(words), stages(words), effect(words)])
}

/// The factor that jobs really get, where exported values or priorities have a part in it.
pub(super) fn in_force(words: &Words) -> String {
    let in_force = words.explainer.in_force.as_ref().filter(|_| words.it.assoc != Tree::ROOT);
    in_force
        .map(|it| exported::words::in_force(it, words.it.assoc, words.explainer.snapshot.cluster.zone))
        .unwrap_or_default()
}

pub(super) fn factor(words: &Words) -> String {
    let Words { it, explainer, .. } = words;
    let (your, is) = match explainer.configured {
        Some(_) => (format!("Under the {} formula, your", explainer.formula.name()), "would be"),
        None => ("Your".into(), "is"),
    };
    let everyone = grouped(explainer.users_of(Tree::ROOT).len() as f64, 0);
    match (it.fairshare, it.places) {
        _ if it.assoc == Tree::ROOT => format!(
            "root is the whole cluster, which competes with no one. Its {} is {}.",
            words.usage(),
            words.hours(Seconds(explainer.snapshot.raw_usage[Tree::ROOT]))
        ),
        (Some(factor), Some([own, _])) if explainer.basis == Basis::Rank => {
            format!("{your} fairshare {is} {factor:.6}: {} of {everyone} in the ranking of users.", place(own))
        }
        (Some(factor), _) if is_low_despite_budget(words) => format!(
            "{your} fairshare {is} {factor:.6} because {} compares you with everyone's {}, not with your budget.",
            words.settings.scheduler(),
            words.usage()
        ),
        (Some(factor), _) if explainer.basis.weighs_shares() => format!(
            "{your} fairshare {is} {factor:.6}, on a scale where 1 means no usage and {} means exactly your share.",
            short((-1.0 / words.settings.dampening).exp2(), 2)
        ),
        (Some(factor), _) => format!("{your} fairshare {is} {factor:.6}, on a scale from 0 to 1."),
        (None, Some([best, worst])) if explainer.basis == Basis::Rank => {
            let places = if best == worst {
                place(best)
            } else {
                format!("{} to {}", ordinal(best.place), ordinal(worst.place))
            };
            let factors = span(Spread { highest: best.fairshare, lowest: worst.fairshare }, 6);
            format!(
                "{your} users' fairshare {is} {factors}: {places} of {everyone}. Fair Tree ranks users, not accounts."
            )
        }
        (None, _) if explainer.basis == Basis::Rank => {
            "You have no fairshare: Fair Tree ranks users, and you have none.".into()
        }
        (None, _) if explainer.lacks_capacity => unknown(words),
        (None, _) => format!("The {} formula gives you no fairshare.", explainer.formula.name()),
    }
}

pub(super) fn unknown(words: &Words) -> String {
    let snapshot = &words.explainer.snapshot;
    let (formula, why) = (words.explainer.formula.name(), snapshot.cluster.why_unsized(snapshot.at));
    format!("Under the {formula} formula, your fairshare is unknown, since {why}.")
}

/// `16th`, or `joint 1st`.
pub(super) fn place(place: Place) -> String {
    format!("{}{}", if place.equals > 0 { "joint " } else { "" }, ordinal(place.place))
}

/// The case that surprises people: well within the budget, and yet a low factor.
fn is_low_despite_budget(words: &Words) -> bool {
    let it = words.it;
    let has_shares = it.levels.iter().all(|level| level.share != Some(0.0));
    let is_within = it.budget.as_ref().is_some_and(|budget| budget.doubt.is_none() && budget.spending.fraction() < 1.0);
    words.explainer.basis == Basis::Delivered
        && has_shares
        && is_within
        && it.fairshare.is_some_and(|factor| factor < 0.25)
}

/// Where the factor that is explained is not the one that the scheduler uses.
pub(super) fn in_use(words: &Words) -> String {
    let Some(results) = &words.explainer.configured else { return String::new() };
    let own = results[words.it.assoc].fairshare.map(|factor| format!("you {factor:.6}"));
    let users =
        || words.explainer.spread(results, words.it.assoc).map(|users| format!("your users {}", span(users, 6)));
    let gives = own.or_else(users).map(|what| format!(", which gives {what}")).unwrap_or_default();
    format!("The cluster itself uses the {} formula{gives}.", Formula::configured(words.settings).name())
}

/// What fairshare does to a job's priority here.
pub(super) fn effect(words: &Words) -> String {
    let settings = words.settings;
    let others = settings.priority_weights.iter().filter(|(name, _)| *name != "fairshare");
    let others: Vec<String> =
        others.map(|(name, weight)| format!("{} ({})", factor_name(name), amount(*weight))).collect();
    let weight = settings.priority_weights.get("fairshare");
    match weight {
        _ if settings.assumed => "A low fairshare never blocks a job: it only puts it later in the queue.".into(),
        Some(_) if settings.pbs.is_some() => {
            "Fairshare orders the queue, after any job_sort_formula; by default, a job with no shares does not run."
                .into()
        }
        None if settings.pbs.is_some() => "fair_share is off here, so it has no effect.".into(),
        _ if settings.basic_priority => "Jobs here run first come, first served, so fairshare has no effect.".into(),
        None if others.is_empty() => "Fairshare has no weight in job priority here, so it has no effect.".into(),
        None => format!(
            "Fairshare has no weight in job priority here, so it has no effect: priority comes from {}.",
            listed(&others)
        ),
        Some(_) if others.is_empty() => {
            "Only fairshare sets job priority here; it orders the queue, and never blocks a job.".into()
        }
        Some(weight) => format!(
            "Fairshare orders the queue, and never blocks a job. It gives up to {} points of priority here, beside {}.",
            amount(*weight),
            listed(&others)
        ),
    }
}

/// A factor alone does not tell who goes first.
fn queue(words: &Words) -> String {
    let Some([own, _]) =
        words.it.places.filter(|_| words.it.association().is_user() && words.explainer.basis != Basis::Rank)
    else {
        return String::new();
    };
    let everyone = grouped(words.explainer.users_of(Tree::ROOT).len() as f64, 0);
    let you = if words.explainer.configured.is_some() { "You would be" } else { "You are" };
    format!("{you} {} of {everyone} users.", place(own))
}

fn factor_name(weight: &str) -> String {
    match weight {
        "age" => "time in the queue".into(),
        "assoc" => "association priority".into(),
        "jobsize" => "job size".into(),
        "qos" => "QOS".into(),
        other => other.strip_prefix("tres/").map_or(other.into(), |tres| format!("the job's {tres}")),
    }
}

fn budget(words: &Words) -> String {
    let Some(budget) = words.it.budget.as_ref().filter(|_| !words.explainer.basis.is_budget()) else {
        return String::new();
    };
    let too = if budget.spending.fraction() < 1.0 { ", though" } else { " too" };
    let above = budget.spent_above.map(|up| format!("the budget of {} is used up{too}.", words.name(up)));
    let would = budget.fairshare.map(|factor| {
        format!("A fairshare that followed the budget (the budget formula) would be {}.", short(factor, 3))
    });
    sentences([spent(words, budget), above.unwrap_or_default(), would.unwrap_or_default()])
}

/// For each budget with stages: the one that it is in, and the next.
fn stages(words: &Words) -> String {
    let said = |it: &StagedBudget| {
        let whose = title(&words.name(it.account), &it.scope);
        format!("The budget of {whose} has stages. {}", stages::sentences(&it.stage, &it.tres))
    };
    words.it.budget.iter().flat_map(|budget| &budget.staged).map(said).collect::<Vec<_>>().join(" ")
}

/// `You have used 50% of your budget: 1,800 of 3,600 CPU-hours remain.`
pub(super) fn spent(words: &Words, budget: &TightestBudget) -> String {
    let (spending, its) = (&budget.spending, format!("{} {}", words.its(budget.holder), budget.scope.name));
    let its = its.trim_end();
    let (has, unit) = (words.does(budget.holder, ["have", "has"]), unit(&budget.tres));
    let [used, whole] = [spending.used_hours, spending.budget_hours].map(amount);
    let at_least = format!("{has} used at least {used} of {its} budget of {whole} {unit}");
    match (budget.doubt, spending.fraction()) {
        (Some(BudgetDoubt::BeforeCluster(start)), _) => {
            format!("{at_least}; the budget is older than the cluster's records, which begin on {}.", words.date(start))
        }
        (Some(BudgetDoubt::BeforeStore(start)), _) => {
            format!("{at_least}; the stored jobs go back only to {}.", words.date(start))
        }
        (Some(BudgetDoubt::Hole(hole)), _) => {
            format!("{at_least}; the jobs from {} to {} are not stored.", words.date(hole.from), words.date(hole.to))
        }
        (Some(BudgetDoubt::Size), _) => {
            format!("{has} used {used} {unit}; {its} budget is a part of the cluster's size, which is not fully known.")
        }
        (None, ..1.0) => {
            let left = amount(spending.budget_hours - spending.used_hours);
            format!("{has} used {} of {its} budget: {left} of {whole} {unit} remain.", part(spending.fraction()))
        }
        (None, f64::INFINITY) => format!("{has} a budget of {whole} {unit}."),
        (None, _) => format!("{has} used up {its} budget: {used} of {whole} {unit}."),
    }
}
