//! What would make the factor recover. Each forecast names its assumption.

use super::phrases::{Words, halves, hours, sentences, span, unit};
use crate::fairshare::explain::forecast::Milestone;
use crate::fairshare::explain::levels::TreeLevel;
use crate::model::spread::Spread;
use crate::model::tree::AssocIndex;
use crate::model::units::Seconds;
use crate::output::prose::{duration, listed};
use crate::policy::formula::definition::Basis;

pub(super) fn paragraph(words: &Words) -> String {
    let it = words.it;
    let can_rise = factors_now(words).is_some_and(|factors| factors.lowest < 0.9995);
    let Some(level) = it.deciding().filter(|_| can_rise) else {
        return String::new();
    };
    match words.explainer.basis {
        Basis::Other => String::new(),
        Basis::Budget { .. } => match it.budget.as_ref().and_then(|budget| budget.renews) {
            Some(renewal) => format!(
                "The factor rises when the budget's period ends on {}, or if the budget is raised.",
                words.date(renewal)
            ),
            None => "The budget is not renewed, so the factor rises only if the budget is raised.".into(),
        },
        _ if level.share == Some(0.0) => format!(
            "Waiting will not change that, and nor will running less: {} shares, which an administrator can set.",
            words.does(level.assoc, ["need", "needs"])
        ),
        _ => sentences([reset(words), decay(words), milestones(words), steps(words), within_share(words, level)]),
    }
}

fn factors_now(words: &Words) -> Option<Spread> {
    words.explainer.spread(&words.explainer.results, words.it.assoc)
}

fn reset(words: &Words) -> String {
    let Some(reset) = words.it.forecast.reset else { return String::new() };
    let when =
        format!("{} at {}", words.date(reset), reset.local(words.explainer.snapshot.cluster.zone).format("%H:%M"));
    match words.explainer.basis {
        Basis::Rank => format!("All usage is reset on {when}, after which past jobs no longer count."),
        _ => format!("The factor returns to 1 on {when}, when all usage is reset."),
    }
}

fn decay(words: &Words) -> String {
    let (half_life, resets) = (words.settings.half_life, words.it.forecast.reset.is_some());
    let halves = halves(words.settings);
    let until = if resets { "Until then it" } else { "Usage neither decays nor is reset here, so the factor" };
    match (words.explainer.basis, half_life) {
        (Basis::Capacity { .. }, 1..) => format!("{halves}, so the factor rises whatever others run."),
        (Basis::Capacity { whole_period: true }, _) if resets => "Until then it cannot rise.".into(),
        (Basis::Capacity { .. }, _) => format!("{until} rises only as time adds to the cluster's capacity."),
        (_, 1..) => format!("{halves}, but so does everyone's: you move up only when others run."),
        _ => format!("{until} rises only as others run."),
    }
}

fn if_idle(words: &Words, assoc: AssocIndex) -> String {
    format!("If {} nothing more", words.does(assoc, ["run", "runs"]))
}

fn milestones(words: &Words) -> String {
    let forecast = &words.it.forecast;
    let Some((Milestone { factor, total }, later)) = forecast.milestones.split_first() else { return String::new() };
    let later: String =
        later.iter().map(|next| format!(", and {} at {}", next.factor, hours(Seconds(next.total)))).collect();
    let (idle, total, unit) = (if_idle(words, forecast.idle), hours(Seconds(*total)), unit(words.explainer));
    format!("{idle}, the factor reaches {factor} when the cluster's total usage is {total} {unit}{later}.")
}

fn steps(words: &Words) -> String {
    let (it, forecast) = (words.it, &words.it.forecast);
    let recent = duration(forecast.recent.seconds().into());
    if !forecast.others_run && !words.explainer.basis.is_capacity() {
        return format!("No one else has run in the last {recent}, so no date can be forecast.");
    }
    let cannot_rise = words.explainer.basis == (Basis::Capacity { whole_period: true })
        && words.settings.half_life == 0
        && forecast.reset.is_some();
    if forecast.steps.is_empty() || cannot_rise {
        return String::new();
    }
    let mut steps: Vec<(String, String)> =
        forecast.steps.iter().map(|step| (rounded(step.factors), words.date(step.at))).collect();
    let now = factors_now(words).map(rounded);
    let is_stuck = steps.iter().all(|(factor, _)| Some(factor) == now.as_ref());
    if is_stuck {
        steps.drain(..steps.len() - 1);
    }
    steps.dedup_by(|later, earlier| later.0 == earlier.0);
    let still = if is_stuck { "still " } else { "" };
    let steps: Vec<String> = steps.iter().map(|(factor, date)| format!("{factor} on {date}")).collect();
    let (whose, verb) = if it.fairshare.is_some() { ("your factor", "be") } else { ("your users", "have") };
    let assumption = match forecast.milestones.is_empty() {
        true => format!("{} and everyone else keeps their pace of the last {recent}", if_idle(words, forecast.idle)),
        false => format!("If the others also keep their pace of the last {recent}"),
    };
    format!("{assumption}, {whose} will {still}{verb} {}.", listed(&steps))
}

/// A forecast does not deserve six decimals.
fn rounded(factors: Spread) -> String {
    if factors.highest < 0.005 { "below 0.01".into() } else { format!("about {}", span(factors, 2)) }
}

fn within_share(words: &Words, level: &TreeLevel) -> String {
    let forecast = &words.it.forecast;
    let Some(date) = forecast.within_share.map(|time| words.date(time)) else { return String::new() };
    let its = words.its(level.assoc);
    if level.assoc == forecast.idle && !forecast.steps.is_empty() {
        return format!("{} then be back within {its} share on {date}.", words.does(level.assoc, ["will", "will"]));
    }
    let (pace, who) =
        (duration(forecast.recent.seconds().into()), if words.is_you(level.assoc) { "you" } else { "it" });
    let pace = if forecast.steps.is_empty() { format!("their pace of the last {pace}") } else { "that pace".into() };
    format!(
        "{} at all and the others keep {pace}, {who} will be back within {its} share on {date}.",
        if_idle(words, level.assoc)
    )
}
