//! Words for exported values: the factor that is in force, and values that have gone stale.

use chrono_tz::Tz;

use super::{InForce, Stale, Staleness, Way};
use crate::model::finding::{Finding, Severity};
use crate::model::plan::PlanKind;
use crate::model::tree::AssocIndex;
use crate::output::prose::duration;

/// What a reader must know before being told of the fairshare that `sshare` shows.
pub fn in_force(it: &InForce, assoc: AssocIndex, zone: Tz) -> String {
    let factor = it.factors[assoc].unwrap_or(0.0);
    let origin = it.export.map_or("set by an administrator".into(), |entry| {
        let usage = entry.plan.usage_time().map(|time| format!(" and usage up to {}", time.spoken(zone)));
        format!("exported from {}{}", entry.plan.source, usage.unwrap_or_default())
    });
    match it.way {
        Way::Instead => format!(
            "The factor in force for your jobs is {factor:.6}: an association priority, {origin}. It stays until it \
             is set again. The fairshare that sshare shows has no weight."
        ),
        Way::Beside => format!(
            "Beside fairshare, your jobs get an association priority of {factor:.6}, {origin}. It stays until it is \
             set again."
        ),
        Way::Unweighted => format!(
            "An association priority of {factor:.6} was {origin}, but it has no effect while PriorityWeightAssoc is 0."
        ),
        Way::Shares(Some(dampening)) if it.factors[assoc].is_some() => format!(
            "The factor in force for your jobs is {factor:.6}. The shares were {origin}, with a dampening of \
             {dampening} that sshare leaves out, and that a reconfigure drops."
        ),
        Way::Shares(_) => format!("The shares here were {origin}."),
    }
}

/// Who goes first, where fairshare alone does not tell.
pub fn versus(it: &InForce, [own, other]: [AssocIndex; 2], name: &str) -> Option<String> {
    let (own, theirs) = it.factor(own).zip(it.factor(other))?;
    let verdict = if theirs > own { "goes before you" } else { "does not go before you" };
    match it.way {
        Way::Instead => Some(format!("{name} has {theirs:.6}, and so {verdict} on that count.")),
        Way::Beside => Some(format!("That of {name} is {theirs:.6}.")),
        Way::Unweighted | Way::Shares(_) => None,
    }
}

pub fn finding(stale: &Stale) -> Finding {
    let what = if stale.kind == PlanKind::Priority { "priorities" } else { stale.kind.name() };
    let (state, evidence) = match stale.why {
        Staleness::Unfinished => ("only partly in place", "their apply was cut short".into()),
        Staleness::Old(age) => ("stale", format!("the usage behind them is {} old", duration(age.into()))),
        Staleness::PeriodEnded(since) => ("stale", format!("their period ended {} ago", duration(since.into()))),
    };
    Finding {
        key: format!("stale-export/{}", stale.kind.name()),
        severity: Severity::Warning,
        account: None,
        summary: format!("The exported {what} are {state}."),
        evidence: format!("They come from {}, and {evidence}.", stale.source),
        remedy: "Plan and apply again, have the nightly job do so with [export] in the config file, or roll back."
            .into(),
        command: Some(format!("sfair plan {}", stale.kind.name())),
    }
}
