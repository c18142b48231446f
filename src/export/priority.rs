//! Factors as association priorities, which Slurm never recalculates.

use super::draft::{Base, ConfLine, DraftPlan, DraftRow, Move, plugin_line, same_order_note};
use super::wanted::{STAGES_SOURCE, Wanted};
use crate::model::association::{AssocKey, ROOT};
use crate::model::error::Result;
use crate::model::plan::{FULL_PRIORITY, PlanKind, Setting, Value, spoken};
use crate::model::settings::Settings;
use crate::model::tree::{AssocIndex, Tree};
use crate::output::prose::some_of;
use crate::policy::formula::levels::inherited;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::priority;

pub fn plan(base: &Base, snapshot: &Snapshot, wanted: &Wanted) -> Result<DraftPlan> {
    let tree = &snapshot.tree;
    let pin = snapshot.cluster.roster.find(&AssocKey::new(ROOT, ROOT, "")).filter(|&assoc| base.exists(assoc));
    let current: Vec<_> = tree.indexes().map(|assoc| base.current(assoc, &Setting::Priority).number()).collect();
    let (planned, scale) = priorities(base, tree, wanted, &current, pin);
    let factors = priority::factors(tree, &planned);
    let current_factors: Vec<_> = priority::factors(tree, &current).into_iter().map(Some).collect();
    let now = if priority::replaces_fairshare(base.settings()) || wanted.source == STAGES_SOURCE {
        current_factors.clone()
    } else {
        base.slurm_now(snapshot)?.iter().map(|result| result.fairshare).collect()
    };
    let row = |assoc: AssocIndex| DraftRow {
        spending: snapshot.spending[assoc],
        fairshare_now: now[assoc].filter(|_| Some(assoc) != pin),
        wanted: wanted.factors[assoc].filter(|_| Some(assoc) != pin),
        fairshare: Some(factors[assoc]),
        ..base.row(assoc, Setting::Priority, planned[assoc].into())
    };
    let is_shown = |&assoc: &AssocIndex| {
        let is_set = planned[assoc].is_some() && wanted.factors[assoc].is_some();
        Some(assoc) != pin && base.exists(assoc) && (is_set || planned[assoc] != current[assoc])
    };
    let rows = tree.walk().filter(is_shown).chain(pin).map(row).collect();
    let mut draft = base.draft(PlanKind::Priority, wanted.source.clone(), wanted.reads_usage, rows)?;
    draft.conf = conf_lines(base.settings(), &wanted.source);
    let users: Vec<AssocIndex> =
        tree.walk().filter(|&assoc| tree.association(assoc).is_user() && Some(assoc) != pin).collect();
    draft.warnings = warnings(tree, &users, wanted, &planned, &factors);
    // Once there are priorities, a plan moves users from those. Until then it moves them from Slurm's fairshare.
    let has_priorities = base.has_exported_priorities()
        || (base.settings().weight("assoc") > 0.0 && current.iter().any(Option::is_some));
    let before = if has_priorities { &current_factors } else { &now };
    let submitters = users.iter().filter(|&&assoc| base.exists(assoc) && tree.association(assoc).user != ROOT);
    draft.set_moves(submitters.filter_map(|&assoc| {
        Some(Move { key: tree.association(assoc).key(), before: before[assoc]?, after: factors[assoc] })
    }));
    if pin.is_none() {
        draft.warnings.push("Without a user root to pin the scale, Slurm stretches the largest priority to 1.".into());
    } else if scale != FULL_PRIORITY {
        draft.notes.push(format!("Slurm divides by the largest priority, so {scale}, set by hand, stands for 1."));
    }
    let pairs = users.iter().filter_map(|&assoc| Some((now[assoc]?, factors[assoc]))).collect();
    draft.notes.extend(same_order_note(pairs, base.settings()).filter(|_| wanted.source != STAGES_SOURCE));
    let past =
        base.next_reset().map(|reset| format!(", even past the reset on {}", reset.local(draft.zone).format("%-d %B")));
    draft.notes.push(format!("These values stay until the next apply{}.", past.unwrap_or_default()));
    draft.notes.push("sshare will still show Slurm's factor; sprio shows these under ASSOC.".into());
    Ok(draft)
}

/// Each association's own priority after the plan, and the one that stands for a factor of 1.
fn priorities(
    base: &Base,
    tree: &Tree,
    wanted: &Wanted,
    current: &[Option<i64>],
    pin: Option<AssocIndex>,
) -> (Vec<Option<i64>>, i64) {
    let mut planned = current.to_vec();
    // What an earlier plan left below an account would hide the account's new value.
    for assoc in tree.walk().filter(|&assoc| inherited(tree, &wanted.factors, assoc).is_some() || Some(assoc) == pin) {
        planned[assoc] = base.original(assoc, &Setting::Priority).map_or(current[assoc], Value::number);
    }
    let is_set = |assoc: AssocIndex| {
        let above = tree[assoc].parent.and_then(|up| inherited(tree, &wanted.factors, up));
        let inherits = tree.association(assoc).is_user() && !wanted.named[assoc] && above == wanted.factors[assoc];
        wanted.factors[assoc].is_some() && !inherits && base.exists(assoc) && Some(assoc) != pin
    };
    let kept = tree.walk().filter(|&assoc| !is_set(assoc)).filter_map(|assoc| planned[assoc]);
    let scale = kept.fold(FULL_PRIORITY, i64::max);
    for assoc in tree.walk().filter(|&assoc| is_set(assoc)) {
        planned[assoc] = wanted.factors[assoc].map(|factor| (factor * scale as f64).round() as i64);
    }
    if let Some(pin) = pin {
        planned[pin] = Some(scale);
    }
    (planned, scale)
}

fn warnings(
    tree: &Tree,
    users: &[AssocIndex],
    wanted: &Wanted,
    planned: &[Option<i64>],
    factors: &[f64],
) -> Vec<String> {
    let (mut hidden, mut without) = (Vec::new(), Vec::new());
    for &assoc in users {
        let holder = tree.path_up(assoc).find(|&up| planned[up].is_some());
        match (holder, inherited(tree, &wanted.factors, assoc)) {
            (None, _) => without.push(tree.association(assoc).account.to_string()),
            (Some(holder), Some(factor)) if (factor - factors[assoc]).abs() > 1e-5 => {
                let is_planned = wanted.factors[holder].is_some_and(|own| (own - factors[holder]).abs() <= 1e-5);
                let name = spoken(&tree.association(holder).key());
                let is_hand_set = !is_planned && (holder == assoc || wanted.factors[holder].is_none());
                hidden.extend(is_hand_set.then(|| format!("{name} ({})", Value::from(planned[holder]))));
            }
            _ => {}
        }
    }
    hidden.dedup();
    without.dedup();
    let hidden = (!hidden.is_empty()).then(|| {
        format!("A priority of their own will hide the account's: {}. priority=-1 clears one.", some_of(&hidden, ", "))
    });
    let without = (!without.is_empty()).then(|| {
        format!("Users of {} get no priority, which counts as 0; --default gives them one.", some_of(&without, ", "))
    });
    hidden.into_iter().chain(without).collect()
}

/// What is still needed for priorities from `source` to take the place of fairshare, or for stages to outweigh the rest.
pub fn conf_lines(settings: &Settings, source: &str) -> Vec<ConfLine> {
    let mut lines = Vec::from_iter(plugin_line(settings));
    let (assoc, fairshare) = (settings.weight("assoc"), settings.weight("fairshare"));
    let is_beside = source == STAGES_SOURCE;
    if assoc == 0.0 {
        let weight = if is_beside { priority::outweighing(settings) } else { priority::exported_weight(settings) };
        lines.push(ConfLine::new("PriorityWeightAssoc", weight, 0));
    }
    if fairshare > 0.0 && !is_beside {
        lines.push(ConfLine::new("PriorityWeightFairshare", 0, fairshare));
    }
    if let Some(flag) = ["NO_NORMAL_ASSOC", "NO_NORMAL_ALL"].into_iter().find(|flag| settings.has_flag(flag)) {
        let rest =
            if flag == "NO_NORMAL_ALL" { &["NO_NORMAL_PART", "NO_NORMAL_QOS", "NO_NORMAL_TRES"][..] } else { &[] };
        let now: Vec<&str> = settings.flags.iter().map(String::as_str).collect();
        let needed: Vec<&str> = now.iter().chain(rest).copied().filter(|other| *other != flag).collect();
        lines.push(ConfLine::new("PriorityFlags", needed.join(","), now.join(",")));
    }
    lines
}
