//! Factors as association priorities, which Slurm never recalculates.

use super::draft::{Base, ConfLine, Draft, Row, plugin_line, same_order_note};
use super::some_of;
use super::wanted::Wanted;
use crate::analysis::shares::Snapshot;
use crate::model::association::{AssocKey, ROOT};
use crate::model::error::Result;
use crate::model::plan::{FULL_PRIORITY, Kind, Setting, Value, spoken};
use crate::model::settings::Settings;
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::inherited;
use crate::policy::priority::{self, DEFAULT_WEIGHT};

pub fn plan(base: &Base, snapshot: &Snapshot, wanted: &Wanted) -> Result<Draft> {
    let tree = &snapshot.tree;
    let pin = snapshot.cluster.roster.find(&AssocKey::new(ROOT, ROOT, "")).filter(|&node| base.exists(node));
    let current: Vec<_> = (0..tree.size()).map(|node| base.current(node, &Setting::Priority).number()).collect();
    let (planned, scale) = priorities(base, tree, wanted, &current, pin);
    let factors = priority::factors(tree, &planned);
    let now = if priority::replaces_fairshare(base.settings()) {
        priority::factors(tree, &current).into_iter().map(Some).collect()
    } else {
        base.slurm_now(snapshot)?.iter().map(|standing| standing.fairshare).collect::<Vec<_>>()
    };
    let row = |node: NodeId| Row {
        spending: snapshot.spending[node],
        fairshare_now: now[node].filter(|_| Some(node) != pin),
        wanted: wanted.factors[node].filter(|_| Some(node) != pin),
        fairshare: Some(factors[node]),
        ..base.row(node, Setting::Priority, planned[node].into())
    };
    let is_shown = |&node: &NodeId| {
        let is_set = planned[node].is_some() && wanted.factors[node].is_some();
        Some(node) != pin && base.exists(node) && (is_set || planned[node] != current[node])
    };
    let rows = tree.walk().filter(is_shown).chain(pin).map(row).collect();
    let mut draft = base.draft(Kind::Priority, wanted.source.clone(), wanted.reads_usage, rows)?;
    draft.conf = conf_lines(base.settings());
    let users: Vec<NodeId> =
        tree.walk().filter(|&node| tree.association(node).is_user() && Some(node) != pin).collect();
    draft.warnings = warnings(tree, &users, wanted, &planned, &factors);
    if pin.is_none() {
        draft.warnings.push("Without a user root to pin the scale, Slurm stretches the largest priority to 1.".into());
    } else if scale != FULL_PRIORITY {
        draft.notes.push(format!("Slurm divides by the largest priority, so {scale}, set by hand, stands for 1."));
    }
    let pairs = users.iter().filter_map(|&node| Some((now[node]?, factors[node]))).collect();
    draft.notes.extend(same_order_note(pairs, base.settings()));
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
    pin: Option<NodeId>,
) -> (Vec<Option<i64>>, i64) {
    let mut planned = current.to_vec();
    // What an earlier plan left below an account would hide the account's new value.
    for node in tree.walk().filter(|&node| inherited(tree, &wanted.factors, node).is_some() || Some(node) == pin) {
        planned[node] = base.original(node, &Setting::Priority).map_or(current[node], Value::number);
    }
    let is_set = |node: NodeId| {
        let above = tree[node].parent.and_then(|up| inherited(tree, &wanted.factors, up));
        let inherits = tree.association(node).is_user() && !wanted.named[node] && above == wanted.factors[node];
        wanted.factors[node].is_some() && !inherits && base.exists(node) && Some(node) != pin
    };
    let kept = tree.walk().filter(|&node| !is_set(node)).filter_map(|node| planned[node]);
    let scale = kept.fold(FULL_PRIORITY, i64::max);
    for node in tree.walk().filter(|&node| is_set(node)) {
        planned[node] = wanted.factors[node].map(|factor| (factor * scale as f64).round() as i64);
    }
    if let Some(pin) = pin {
        planned[pin] = Some(scale);
    }
    (planned, scale)
}

fn warnings(tree: &Tree, users: &[NodeId], wanted: &Wanted, planned: &[Option<i64>], factors: &[f64]) -> Vec<String> {
    let (mut hidden, mut without) = (Vec::new(), Vec::new());
    for &node in users {
        let holder = tree.path_up(node).find(|&up| planned[up].is_some());
        match (holder, inherited(tree, &wanted.factors, node)) {
            (None, _) => without.push(tree.association(node).account.to_string()),
            (Some(holder), Some(factor)) if (factor - factors[node]).abs() > 1e-5 => {
                let is_planned = wanted.factors[holder].is_some_and(|own| (own - factors[holder]).abs() <= 1e-5);
                let name = spoken(&tree.association(holder).key());
                let is_hand_set = !is_planned && (holder == node || wanted.factors[holder].is_none());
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

/// What is still needed for priorities to take the place of fairshare.
pub fn conf_lines(settings: &Settings) -> Vec<ConfLine> {
    let mut lines = Vec::from_iter(plugin_line(settings));
    let (assoc, fairshare) = (settings.weight("assoc"), settings.weight("fairshare"));
    if assoc == 0.0 {
        lines.push(ConfLine::new("PriorityWeightAssoc", if fairshare > 0.0 { fairshare } else { DEFAULT_WEIGHT }, 0));
    }
    if fairshare > 0.0 {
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
