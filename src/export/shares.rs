//! Shares: as given, or solved so that Slurm's own formula yields the wanted factors.

use super::draft::{Base, ConfLine, DraftPlan, DraftRow, Move, plugin_line, same_order_note};
use super::wanted::Wanted;
use crate::fairshare::exported::slurm_with;
use crate::model::association::Shares;
use crate::model::error::Result;
use crate::model::plan::{PlanKind, Setting, spoken};
use crate::model::settings::Settings;
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::formula::Formula;
use crate::policy::formula::classic::Blend;
use crate::policy::formula::definition::FairshareResult;
use crate::policy::formula::levels::{inherited, user_means};
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::priority::DEFAULT_WEIGHT;
use crate::policy::solve;

/// An error in a factor that is worth a warning.
const NOTABLE_ERROR: f64 = 0.01;

/// Shares that are not given stay as Slurm has them.
pub fn given(base: &Base, snapshot: &Snapshot, source: String, shares: &[(AssocIndex, Shares)]) -> Result<DraftPlan> {
    let (mut tree, mut shown) = (Tree::clone(&snapshot.tree), vec![false; snapshot.tree.size()]);
    for assoc in tree.indexes() {
        Setting::Shares.write(tree.association_mut(assoc), base.current(assoc, &Setting::Shares));
    }
    for &(assoc, shares) in shares {
        (tree.association_mut(assoc).shares, shown[assoc]) = (shares, true);
    }
    let outcome = Outcome::new(base, snapshot, tree, base.running_dampening())?;
    let rows = outcome.rows(base, snapshot, &shown, &vec![None; shown.len()]);
    Ok(outcome.describe(base, base.draft(PlanKind::Shares, source, false, rows)?))
}

pub fn solved(base: &Base, snapshot: &Snapshot, wanted: &Wanted) -> Result<DraftPlan> {
    let (tree, formula) = (&snapshot.tree, Formula::configured(snapshot.settings));
    let configured = base.settings().dampening;
    // Under the classic formulas a user's shares only divide the account's, so the account is what is solved for.
    let is_goal = |assoc: AssocIndex| {
        let account_has_one = tree[assoc].parent.is_some_and(|up| wanted.factors[up].is_some());
        formula == Formula::FAIR_TREE || !tree.association(assoc).is_user() || wanted.named[assoc] || !account_has_one
    };
    let goals: Vec<_> = tree.indexes().map(|assoc| wanted.factors[assoc].filter(|_| is_goal(assoc))).collect();
    let (solved, dampening) = if formula == Formula::FAIR_TREE {
        (solve::fair_tree::solve(tree, &snapshot.raw_usage, &goals), configured)
    } else {
        let usage: Vec<f64> = formula.results(snapshot)?.iter().map(|it| it.norm_usage.unwrap_or(1.0)).collect();
        solve::classic::solve(tree, &usage, Blend::of(snapshot.settings), configured, &goals)
    };
    let outcome = Outcome::new(base, snapshot, solved, dampening)?;
    let differs = |assoc: AssocIndex| tree[assoc].parent.is_none_or(|up| goals[up] != goals[assoc]);
    let is_shown = |assoc: AssocIndex| goals[assoc].is_some() && (!tree.association(assoc).is_user() || differs(assoc));
    let shown: Vec<bool> = tree.indexes().map(is_shown).collect();
    let mut rows = outcome.rows(base, snapshot, &shown, &goals);
    rows.extend(base.dampening_row(dampening));
    let mut draft = outcome.describe(base, base.draft(PlanKind::Shares, wanted.source.clone(), true, rows)?);
    let (verdict, is_good) =
        if formula == Formula::FAIR_TREE { outcome.order_left(&goals) } else { outcome.error_left(&goals) };
    let remarks = if is_good { &mut draft.notes } else { &mut draft.warnings };
    remarks.insert(0, verdict);
    if dampening != configured {
        draft.notes.push(format!(
            "A reconfigure or restart drops the dampening, unless slurm.conf has FairShareDampeningFactor={dampening}. \
             Until then sshare ignores it, and only sprio shows the planned factors."
        ));
    }
    draft.notes.push("Slurm goes on calculating, so the factors drift as usage goes on.".into());
    Ok(draft)
}

/// The planned shares, and the factors before and after.
struct Outcome {
    tree: Tree,
    now: Vec<Option<f64>>,
    planned: Vec<Option<f64>>,
}

impl Outcome {
    fn new(base: &Base, snapshot: &Snapshot, tree: Tree, dampening: f64) -> Result<Self> {
        let now = factors(&tree, &base.slurm_now(snapshot)?);
        let planned = factors(&tree, &slurm_with(snapshot, tree.clone(), dampening)?);
        Ok(Self { tree, now, planned })
    }

    fn rows(&self, base: &Base, snapshot: &Snapshot, shown: &[bool], wanted: &[Option<f64>]) -> Vec<DraftRow> {
        let row = |assoc: AssocIndex| {
            let row = DraftRow {
                spending: snapshot.spending[assoc],
                fairshare_now: self.now[assoc],
                wanted: wanted[assoc],
                fairshare: self.planned[assoc],
                ..base.row(assoc, Setting::Shares, Setting::Shares.read(self.tree.association(assoc)))
            };
            (shown[assoc] || row.is_change()).then_some(row)
        };
        self.tree.walk().filter(|&assoc| base.exists(assoc)).filter_map(row).collect()
    }

    /// Those who submit jobs: not the user root.
    fn users(&self) -> impl Iterator<Item = AssocIndex> {
        self.tree.walk().filter(|&assoc| !["", "root"].contains(&self.tree.association(assoc).user.as_str()))
    }

    fn describe(&self, base: &Base, mut draft: DraftPlan) -> DraftPlan {
        draft.conf = conf_lines(base.settings());
        let pairs = self.users().filter_map(|assoc| self.now[assoc].zip(self.planned[assoc])).collect();
        draft.notes.extend(same_order_note(pairs, base.settings()));
        draft.set_moves(self.users().filter(|&assoc| base.exists(assoc)).filter_map(|assoc| {
            let (before, after) = self.now[assoc].zip(self.planned[assoc])?;
            Some(Move { key: self.tree.association(assoc).key(), before, after })
        }));
        draft
    }

    /// The largest error in a factor that jobs get, and whether it is small.
    fn error_left(&self, goals: &[Option<f64>]) -> (String, bool) {
        let tree = &self.tree;
        let error = |assoc: AssocIndex| Some((assoc, (inherited(tree, goals, assoc)? - self.planned[assoc]?).abs()));
        let worst =
            |assocs: &mut dyn Iterator<Item = AssocIndex>| assocs.filter_map(error).max_by(|a, b| a.1.total_cmp(&b.1));
        let only_groups = |assoc: AssocIndex| {
            let children = &tree[assoc].children;
            !children.is_empty() && children.iter().all(|&child| !tree.association(child).is_user())
        };
        let mut solved_for = tree.walk().filter(|&assoc| goals[assoc].is_some() && !only_groups(assoc));
        let (assoc, largest) = worst(&mut solved_for).unwrap_or((Tree::ROOT, 0.0));
        let name = |assoc| spoken(&tree.association(assoc).key());
        let whose = if largest < 5e-7 { String::new() } else { format!(" ({})", name(assoc)) };
        let mut text = format!("The largest error left is {largest:.6}{whose}.");
        if largest > NOTABLE_ERROR {
            text += " Shares cannot lower the factor of an account without usage, nor free one from its parent's; \
                     `sfair plan priority` is exact.";
        }
        let user = worst(&mut self.users()).filter(|&(_, error)| error > largest + NOTABLE_ERROR);
        if let Some((assoc, error)) = user {
            text += &format!(" Users with shares of their own differ by up to {error:.6} ({}).", name(assoc));
        }
        (text, largest <= NOTABLE_ERROR && user.is_none())
    }

    fn order_left(&self, goals: &[Option<f64>]) -> (String, bool) {
        let pairs: Vec<_> =
            self.users().filter_map(|assoc| inherited(&self.tree, goals, assoc).zip(self.planned[assoc])).collect();
        let (all, wrong) = (pairs.len(), solve::out_of_order(pairs));
        let mut text = format!(
            "Fair Tree gives ranks, so only the order is solved for. The error left: {wrong} of {all} users are \
             behind someone whom they should precede."
        );
        if wrong > 0 {
            text += " An account's users stay together, and one without usage goes first or last; \
                     `sfair plan priority` is exact.";
        }
        (text, wrong == 0)
    }
}

/// Under Fair Tree, an account has the mean of its users' factors.
fn factors(tree: &Tree, results: &[FairshareResult]) -> Vec<Option<f64>> {
    let means = user_means(tree, |assoc| results[assoc].fairshare.unwrap_or(0.0));
    results.iter().zip(means).map(|(result, mean)| result.fairshare.or(mean)).collect()
}

/// What is still needed for shares to count.
pub fn conf_lines(settings: &Settings) -> Vec<ConfLine> {
    let weight =
        (settings.weight("fairshare") == 0.0).then(|| ConfLine::new("PriorityWeightFairshare", DEFAULT_WEIGHT, 0));
    plugin_line(settings).into_iter().chain(weight).collect()
}
