//! Plans that put factors in force, as priorities or as shares.

use foldhash::HashSet;

use super::draft::{Base, DraftPlan, checksum};
use super::suspect::Suspect;
use super::wanted::{ExportRequest, ValueSource, boost, cap_by_stages, of_formula, of_sheet, of_stages, read_sheet};
use super::{priority, shares};
use crate::budgets::balances::{self, Detail};
use crate::engine::timeline::Timeline;
use crate::model::association::AssocKey;
use crate::model::error::{Error, Result};
use crate::model::plan::{Change, MoveCause, PlanKind, Setting, spoken};
use crate::model::settings::Need;
use crate::model::tree::{AssocIndex, Tree};
use crate::source::values::GivenValues;

/// A plan of priorities, or else of shares.
pub fn plan(base: &Base, kind: PlanKind, request: &ExportRequest) -> Result<DraftPlan> {
    base.settings().require(Need::Priority)?;
    let formulas =
        if let ValueSource::Formula(formula) = &request.source { std::slice::from_ref(formula) } else { &[] };
    let timeline = Timeline::new(&base.own, &[base.at], formulas)?;
    timeline.require_known()?;
    let (snapshot, mut notes) = (timeline.snapshot(base.at), timeline.notes.clone());
    let mut wanted = match &request.source {
        ValueSource::Formula(formula) => of_formula(&snapshot, formula, request)?,
        ValueSource::Stages => of_stages(base, &snapshot.tree, kind)?,
        ValueSource::Sheet(path) => match read_sheet(base, &snapshot, path, &mut notes)? {
            GivenValues::Factors(factors) => of_sheet(&snapshot.tree, &factors, request.default, path),
            GivenValues::Shares(given) if kind == PlanKind::Shares => {
                let draft = shares::given(base, &snapshot, path.display().to_string(), &given)?;
                let values: Vec<_> =
                    given.iter().map(|&(assoc, shares)| (snapshot.tree.association(assoc).key(), shares)).collect();
                return Ok(with_recipe(base, DraftPlan { doubts: notes, ..draft }, &format!("{values:?}")));
            }
            GivenValues::Shares(_) => {
                return Err(Error::new(format!("{} gives shares, and a priority needs a fairshare", path.display()))
                    .hint("give factors from 0 to 1 in a column named fairshare, or use `sfair plan shares`"));
            }
        },
    };
    let by_hand = snapshot.tree.walk().filter(|&assoc| wanted.named[assoc]);
    let by_hand: Vec<_> =
        by_hand.map(|assoc| (snapshot.tree.association(assoc).key(), wanted.factors[assoc])).collect();
    let recipe = format!("{:?}", (by_hand, request.expression, request.default, request.boost, request.funds))
        + &base.policy_checksum();
    let has_caps = base.own.cluster.stages.iter().any(|stage| stage.factor.is_some());
    let reads_budgets = has_caps || request.boost > 0.0 || formulas.iter().any(|formula| formula.needs().budgets);
    let statement = reads_budgets.then(|| balances::statement(&base.own, base.at, Detail::Balances)).transpose()?;
    let boosted = statement.as_ref().filter(|_| request.boost > 0.0);
    let boost_note =
        boosted.map(|statement| boost(base, statement, &snapshot.tree, &mut wanted, request)).transpose()?;
    let stage_note = statement
        .as_ref()
        .filter(|_| has_caps)
        .and_then(|statement| cap_by_stages(statement, &snapshot.tree, &mut wanted));
    let plan = if kind == PlanKind::Priority { priority::plan } else { shares::solved };
    let mut draft = plan(base, &snapshot, &wanted)?;
    draft.notes.splice(..0, boost_note.into_iter().chain(stage_note));
    draft.reads_raw_usage =
        kind == PlanKind::Shares || formulas.iter().any(|formula| !formula.basis(snapshot.settings).is_budget());
    let defaulted = wanted.defaulted.iter().filter(|&&assoc| base.exists(assoc));
    let accounts = defaulted.map(|&assoc| snapshot.tree.association(assoc)).filter(|it| !it.is_user());
    draft.set_defaulted(accounts.map(|it| it.account.to_string()).collect());
    if let Some(statement) = &statement {
        base.rest_on(statement, &mut draft);
        let unknown = std::mem::take(&mut draft.unknown);
        draft.unknown = with_those_below(&snapshot.tree, &unknown);
    }
    let mut draft = with_recipe(base, DraftPlan { doubts: notes, ..draft }, &recipe);
    if draft.plan.effects.is_some_and(|effects| effects.cause != MoveCause::First) {
        draft.doubtful = lost_values(base, &snapshot.tree, &wanted.defaulted, &draft);
    }
    Ok(draft)
}

/// Tells, from the plan in force, why the values differ.
fn with_recipe(base: &Base, mut draft: DraftPlan, recipe: &str) -> DraftPlan {
    draft.plan.recipe = checksum(recipe);
    draft.plan.effects.get_or_insert_default().cause = match base.last_plan(draft.plan.kind) {
        Some(last) if last.source != draft.plan.source => MoveCause::First,
        // Earlier versions kept no recipe. What they exported from a formula has since been moved by usage.
        Some(last) if last.recipe == draft.plan.recipe || (last.recipe.is_empty() && last.usage_at.is_some()) => {
            MoveCause::Usage
        }
        Some(_) => MoveCause::Edit,
        None => MoveCause::First,
    };
    draft
}

/// An account's factor can be that of a budget above it.
fn with_those_below(tree: &Tree, suspects: &[Suspect]) -> Vec<Suspect> {
    let mut all = Vec::new();
    for assoc in tree.accounts().filter(|_| !suspects.is_empty()) {
        let above =
            tree.path_up(assoc).find_map(|up| suspects.iter().find(|it| it.account == tree.association(up).account));
        all.extend(
            above.map(|above| Suspect { account: tree.association(assoc).account.clone(), why: above.why.clone() }),
        );
    }
    all
}

/// The `defaulted` accounts in which the default replaces a priority that sfair wrote. Solved shares change every night.
fn lost_values(base: &Base, tree: &Tree, defaulted: &[AssocIndex], draft: &DraftPlan) -> Vec<Suspect> {
    let changed: HashSet<AssocKey> =
        draft.plan.changes.iter().filter(|it| it.setting == Setting::Priority).map(Change::key).collect();
    let mut lost = Vec::new();
    for &assoc in defaulted {
        let key = tree.association(assoc).key();
        if changed.contains(&key) && base.original(assoc, &Setting::Priority).is_some() {
            let why = format!(
                "{} gives {} no factor any more, so it would get the default.",
                draft.plan.source,
                spoken(&key)
            );
            lost.push(Suspect { account: key.account, why });
        }
    }
    lost
}
