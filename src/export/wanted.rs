//! The factors that a plan is to give, from a formula or a sheet.

use std::path::{Path, PathBuf};

use super::draft::Base;
use crate::budgets::balances::Balances;
use crate::budgets::stages::AssocRestrictions;
use crate::engine::subject::Name;
use crate::model::association::{AssocKey, ROOT};
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::plan::{PlanKind, spoken};
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::Hours;
use crate::output::prose::some_of;
use crate::policy::formula::Formula;
use crate::policy::formula::levels::inherited;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::priority;
use crate::source::values::{self, GivenValues};

pub enum ValueSource {
    Formula(Formula),
    Sheet(PathBuf),
    /// Everyone has a factor of 1 until a stage lowers it, and Slurm's own fairshare stays in force beside that.
    Stages,
}

/// What `ValueSource::Stages` is called where a formula is named, and in a plan.
pub const STAGES: &str = "stages";
pub const STAGES_SOURCE: &str = "the stages alone";

/// What to plan priorities or shares from.
pub struct ExportRequest<'a> {
    pub source: ValueSource,
    /// The factor for those who get none.
    pub default: Option<f64>,
    pub boost: f64,
    /// A site's own formula, as the config file has it.
    pub expression: Option<&'a String>,
    /// An account that the formula gives no factor is left as it is, and does not stop the plan.
    pub is_unattended: bool,
    /// Accounts whose `once` hours, and those below them, were not bought.
    pub funds: &'a [String],
}

/// Vectors are indexed by `AssocIndex`.
pub struct Wanted {
    pub factors: Vec<Option<f64>>,
    /// A row of the sheet names it.
    pub named: Vec<bool>,
    /// Those who got the default factor.
    pub defaulted: Vec<AssocIndex>,
    pub source: String,
    pub reads_usage: bool,
}

fn is_user_root(tree: &Tree, assoc: AssocIndex) -> bool {
    tree.association(assoc).user == ROOT && tree[assoc].parent == Some(Tree::ROOT)
}

pub fn of_formula(snapshot: &Snapshot, formula: &Formula, request: &ExportRequest) -> Result<Wanted> {
    let default = request.default;
    let (tree, formula) = (&snapshot.tree, formula.resolved(snapshot.settings));
    let results = formula.results(snapshot)?;
    let mut factors = vec![None; tree.size()];
    for assoc in tree.walk().skip(1).filter(|&assoc| !is_user_root(tree, assoc)) {
        factors[assoc] = results[assoc].fairshare;
    }
    let lacking = if formula == Formula::FAIR_TREE { Vec::new() } else { fill(tree, &mut factors, default) };
    if !lacking.is_empty() && default.is_none() && !request.is_unattended {
        let names: Vec<String> = lacking.iter().map(|&assoc| spoken(&tree.association(assoc).key())).collect();
        return Err(Error::new(format!("the {} formula gives no factor to {}", formula.name(), some_of(&names, ", ")))
            .hint("give them a budget, or a factor with --default 0.5"));
    }
    let source = format!("the {} formula", formula.name());
    Ok(Wanted {
        factors,
        named: vec![false; tree.size()],
        defaulted: if default.is_some() { lacking } else { Vec::new() },
        source,
        reads_usage: true,
    })
}

/// Returns those who would run jobs with no factor, and gives them `default`.
fn fill(tree: &Tree, factors: &mut [Option<f64>], default: Option<f64>) -> Vec<AssocIndex> {
    let lacks = |&assoc: &AssocIndex| {
        let children = &tree[assoc].children;
        let runs_jobs = match tree.association(assoc).is_user() {
            true => tree[assoc].parent == Some(Tree::ROOT) && !is_user_root(tree, assoc),
            false => children.is_empty() || children.iter().any(|&child| tree.association(child).is_user()),
        };
        runs_jobs && inherited(tree, factors, assoc).is_none()
    };
    let lacking: Vec<AssocIndex> = tree.walk().skip(1).filter(lacks).collect();
    lacking.iter().for_each(|&assoc| factors[assoc] = default);
    lacking
}

pub fn read_sheet(
    base: &Base,
    snapshot: &Snapshot,
    path: &Path,
    notes: &mut Vec<String>,
) -> Result<GivenValues<AssocIndex>> {
    let (cluster, tree) = (snapshot.cluster, &snapshot.tree);
    let find = |key: &AssocKey| {
        let [account, user, partition] =
            [&key.account, &key.user, &key.partition].map(|name| Some(name.as_str()).filter(|name| !name.is_empty()));
        let exact =
            cluster.roster.find(key).filter(|&assoc| tree[assoc].live && (user.is_none() || partition.is_some()));
        let name = Name { account, user, partition };
        let mut assocs = exact.map_or_else(|| name.find(cluster, tree, base.at), |assoc| Ok(vec![assoc]))?;
        let is_meant = |assoc| partition.is_none_or(|it| tree.association(assoc).partition.eq_ignore_ascii_case(it));
        assocs.retain(|&assoc| base.exists(assoc) && is_meant(assoc));
        match assocs.first() {
            None => Err(Error::new(format!("{} has no association for {}", cluster.name, spoken(key)))),
            Some(&Tree::ROOT) => Err(Error::new("the root account competes with no one")
                .hint("--default gives a factor to all that the sheet leaves out")),
            Some(_) => Ok(assocs),
        }
    };
    let (values, sheet_notes) = values::read(path, find)?;
    notes.extend(sheet_notes);
    if matches!(&values, GivenValues::Factors(factors) if factors.iter().any(|&(assoc, _)| is_user_root(tree, assoc))) {
        return Err(
            Error::new("the user root can be given no factor: plans use it to fix the scale").at(path.display())
        );
    }
    Ok(values)
}

pub fn of_sheet(tree: &Tree, given: &[(AssocIndex, f64)], default: Option<f64>, path: &Path) -> Wanted {
    let (mut factors, mut named) = (vec![None; tree.size()], vec![false; tree.size()]);
    for &(assoc, factor) in given {
        (factors[assoc], named[assoc]) = (Some(factor), true);
    }
    let lacking = fill(tree, &mut factors, default);
    let defaulted = if default.is_some() { lacking } else { Vec::new() };
    Wanted { factors, named, defaulted, source: path.display().to_string(), reads_usage: false }
}

/// The factor is on the root account, so that an account has it from the moment when it is added.
pub fn of_stages(base: &Base, tree: &Tree, kind: PlanKind) -> Result<Wanted> {
    if kind != PlanKind::Priority {
        return Err(Error::new("stages alone can be exported only as priorities"));
    } else if base.own.cluster.stages.iter().all(|stage| stage.factor.is_none()) {
        return Err(Error::new("no [[stage]] in the config file has a factor, so there is nothing to export"));
    }
    let (mut factors, named) = (vec![None; tree.size()], vec![false; tree.size()]);
    factors[Tree::ROOT] = Some(1.0);
    Ok(Wanted { factors, named, defaulted: Vec::new(), source: STAGES_SOURCE.into(), reads_usage: true })
}

/// Lowers the factors of those whom a stage caps, and says who they are.
pub fn cap_by_stages(statement: &Balances, tree: &Tree, wanted: &mut Wanted) -> Option<String> {
    let (restrictions, uncapped, mut capped) = (statement.restrictions(tree), wanted.factors.clone(), Vec::new());
    for assoc in tree.walk().filter(|&assoc| !is_user_root(tree, assoc)) {
        let AssocRestrictions { own, in_force, .. } = restrictions[assoc];
        if own.factor.is_some() || uncapped[assoc].is_some() {
            wanted.factors[assoc] = inherited(tree, &uncapped, assoc).map(|factor| in_force.capped(factor));
        }
        capped.extend(own.factor.map(|_| spoken(&tree.association(assoc).key())));
    }
    wanted.reads_usage = true;
    (!capped.is_empty()).then(|| format!("A stage caps the factor of {}.", some_of(&capped, ", ")))
}

/// The accounts that `funds` names in the config file.
pub fn find_funds(names: &[String], cluster: &Cluster, tree: &Tree, at: Time) -> Result<Vec<AssocIndex>> {
    let fund = |name: &String| Name { account: Some(name), ..Name::default() }.find(cluster, tree, at);
    Ok(names.iter().map(fund).collect::<Result<Vec<_>>>().map_err(|error| error.at("export.funds"))?.concat())
}

/// Lifts those whose nearest budget has bought hours left, and says who they are.
pub fn boost(
    base: &Base,
    statement: &Balances,
    tree: &Tree,
    wanted: &mut Wanted,
    request: &ExportRequest,
) -> Result<String> {
    let funds = find_funds(request.funds, &base.own.cluster, tree, base.at)?;
    if statement.sheet.is_none() {
        return Err(Error::new("a boost needs a budget sheet, whose `once` rows are the bought hours")
            .hint("name one with --budgets, or plan with --boost 0"));
    }
    let budgets = statement.balances.iter().filter(|balance| !balance.scope.is_narrowed()).map(|balance| {
        let can_spend = balance.available_hours.is_none_or(|hours| hours > Hours::ZERO);
        (balance.assoc, balance.bought_hours > Hours::ZERO && can_spend)
    });
    let buyers = priority::boost(tree, &mut wanted.factors, budgets, &funds, request.boost);
    wanted.reads_usage = true;
    if buyers.is_empty() {
        return Ok("No account has bought hours left, so none is boosted.".into());
    }
    let names: Vec<String> = buyers.iter().map(|&assoc| tree.association(assoc).account.to_string()).collect();
    Ok(format!(
        "Boosted by {} for bought hours: {}. Every factor is then divided by {}.",
        request.boost,
        some_of(&names, ", "),
        1.0 + request.boost
    ))
}
