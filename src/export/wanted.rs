//! The factors that a plan is to give, from a formula or a sheet.

use std::path::{Path, PathBuf};

use super::draft::{Base, Draft};
use super::{priority, shares, some_of};
use crate::analysis::budgets::{self, Detail};
use crate::analysis::shares::{Snapshot, Timeline};
use crate::analysis::subject::Name;
use crate::model::association::{AssocKey, ROOT};
use crate::model::error::{Error, Result};
use crate::model::plan::{Kind, spoken};
use crate::model::tree::{NodeId, Tree};
use crate::policy::formula::{Formula, inherited};
use crate::policy::priority::boosted;
use crate::source::values::{self, Values};

pub enum Source {
    Formula(Formula),
    Sheet(PathBuf),
}

/// What to plan priorities or shares from.
pub struct Request<'a> {
    pub source: Source,
    /// The factor for those who get none.
    pub default: Option<f64>,
    pub boost: f64,
    /// Accounts whose `once` hours, and those below them, were not bought.
    pub funds: &'a [String],
}

/// Vectors are indexed by `NodeId`.
pub struct Wanted {
    pub factors: Vec<Option<f64>>,
    /// A row of the sheet names it.
    pub named: Vec<bool>,
    pub source: String,
    pub reads_usage: bool,
}

/// A plan of priorities, or else of shares.
pub fn plan(base: &Base, kind: Kind, request: &Request) -> Result<Draft> {
    let formulas = if let Source::Formula(formula) = &request.source { std::slice::from_ref(formula) } else { &[] };
    let timeline = Timeline::new(&base.own, &[base.at], formulas)?;
    let (snapshot, mut notes) = (timeline.snapshot(base.at), timeline.notes.clone());
    let mut wanted = match &request.source {
        Source::Formula(formula) => of_formula(&snapshot, formula, request.default)?,
        Source::Sheet(path) => match read_sheet(base, &snapshot, path, &mut notes)? {
            Values::Factors(factors) => of_sheet(&snapshot.tree, &factors, request.default, path),
            Values::Shares(given) if kind == Kind::Shares => {
                let draft = shares::given(base, &snapshot, path.display().to_string(), &given)?;
                return Ok(Draft { doubts: notes, ..draft });
            }
            Values::Shares(_) => {
                return Err(Error::new(format!("{} gives shares, and a priority needs a fairshare", path.display()))
                    .hint("give factors from 0 to 1 in a column named fairshare, or use `sfair plan shares`"));
            }
        },
    };
    let boost_note = (request.boost > 0.0).then(|| boost(base, &snapshot.tree, &mut wanted, request)).transpose()?;
    let plan = if kind == Kind::Priority { priority::plan } else { shares::solved };
    let mut draft = plan(base, &snapshot, &wanted)?;
    draft.notes.splice(..0, boost_note);
    Ok(Draft { doubts: notes, ..draft })
}

fn is_user_root(tree: &Tree, node: NodeId) -> bool {
    tree.association(node).user == ROOT && tree[node].parent == Some(Tree::ROOT)
}

fn of_formula(snapshot: &Snapshot, formula: &Formula, default: Option<f64>) -> Result<Wanted> {
    let (tree, formula) = (&snapshot.tree, formula.resolved(snapshot.settings));
    let standings = snapshot.standings(&formula)?;
    let mut factors = vec![None; tree.size()];
    for node in tree.walk().skip(1).filter(|&node| !is_user_root(tree, node)) {
        factors[node] = standings[node].fairshare;
    }
    let lacking = if formula == Formula::FairTree { Vec::new() } else { fill(tree, &mut factors, default) };
    if !lacking.is_empty() {
        let names: Vec<String> = lacking.iter().map(|&node| spoken(&tree.association(node).key())).collect();
        return Err(Error::new(format!("the {} formula gives no factor to {}", formula.name(), some_of(&names, ", ")))
            .hint("give them a budget, or a factor with --default 0.5"));
    }
    let source = format!("the {} formula", formula.name());
    Ok(Wanted { factors, named: vec![false; tree.size()], source, reads_usage: true })
}

/// Gives `default` to those who would run jobs with no factor. Without one, it returns them.
fn fill(tree: &Tree, factors: &mut [Option<f64>], default: Option<f64>) -> Vec<NodeId> {
    let lacks = |&node: &NodeId| {
        let children = &tree[node].children;
        let runs_jobs = match tree.association(node).is_user() {
            true => tree[node].parent == Some(Tree::ROOT) && !is_user_root(tree, node),
            false => children.is_empty() || children.iter().any(|&child| tree.association(child).is_user()),
        };
        runs_jobs && inherited(tree, factors, node).is_none()
    };
    let mut lacking: Vec<NodeId> = tree.walk().skip(1).filter(lacks).collect();
    if default.is_some() {
        lacking.drain(..).for_each(|node| factors[node] = default);
    }
    lacking
}

fn read_sheet(base: &Base, snapshot: &Snapshot, path: &Path, notes: &mut Vec<String>) -> Result<Values<NodeId>> {
    let (cluster, tree) = (snapshot.cluster, &snapshot.tree);
    let find = |key: &AssocKey| {
        let [account, user, partition] =
            [&key.account, &key.user, &key.partition].map(|name| Some(name.as_str()).filter(|name| !name.is_empty()));
        let exact = cluster.roster.find(key).filter(|&node| tree[node].live && (user.is_none() || partition.is_some()));
        let name = Name { account, user, partition };
        let mut nodes = exact.map_or_else(|| name.find(cluster, tree, base.at), |node| Ok(vec![node]))?;
        let is_meant = |node| partition.is_none_or(|it| tree.association(node).partition.eq_ignore_ascii_case(it));
        nodes.retain(|&node| base.exists(node) && is_meant(node));
        match nodes.first() {
            None => Err(Error::new(format!("{} has no association for {}", cluster.name, spoken(key)))),
            Some(&Tree::ROOT) => Err(Error::new("the root account competes with no one")
                .hint("--default gives a factor to all that the sheet leaves out")),
            Some(_) => Ok(nodes),
        }
    };
    let (values, sheet_notes) = values::read(path, find)?;
    notes.extend(sheet_notes);
    if matches!(&values, Values::Factors(factors) if factors.iter().any(|&(node, _)| is_user_root(tree, node))) {
        return Err(
            Error::new("the user root can be given no factor: plans use it to fix the scale").at(path.display())
        );
    }
    Ok(values)
}

fn of_sheet(tree: &Tree, given: &[(NodeId, f64)], default: Option<f64>, path: &Path) -> Wanted {
    let (mut factors, mut named) = (vec![None; tree.size()], vec![false; tree.size()]);
    for &(node, factor) in given {
        (factors[node], named[node]) = (Some(factor), true);
    }
    fill(tree, &mut factors, default);
    Wanted { factors, named, source: path.display().to_string(), reads_usage: false }
}

/// Lifts those whose nearest budget has bought hours left, and says who they are.
fn boost(base: &Base, tree: &Tree, wanted: &mut Wanted, request: &Request) -> Result<String> {
    let fund = |name: &String| Name { account: Some(name), ..Name::default() }.find(&base.own.cluster, tree, base.at);
    let funds =
        request.funds.iter().map(fund).collect::<Result<Vec<_>>>().map_err(|error| error.at("export.funds"))?.concat();
    let statement = budgets::statement(&base.own, base.at, Detail::Balances)?;
    if statement.sheet.is_none() {
        return Err(Error::new("a boost needs a budget sheet, whose `once` rows are the bought hours")
            .hint("name one with --budgets, or plan with --boost 0"));
    }
    let mut has_bought = vec![None; tree.size()];
    for balance in &statement.balances {
        let is_fund = tree.path_up(balance.node).any(|up| funds.contains(&up));
        let can_spend = balance.once_hours > 0.0 && balance.available_hours.is_none_or(|hours| hours > 0.0);
        *has_bought[balance.node].get_or_insert(false) |= can_spend && !is_fund;
    }
    let buyers: Vec<NodeId> = tree.accounts().filter(|&node| has_bought[node] == Some(true)).collect();
    wanted.reads_usage = true;
    if buyers.is_empty() {
        return Ok("No account has bought hours left, so none is boosted.".into());
    }
    for node in tree.walk() {
        let has_bought = inherited(tree, &has_bought, node) == Some(true);
        wanted.factors[node] = wanted.factors[node].map(|factor| boosted(factor, has_bought, request.boost));
    }
    let names: Vec<String> = buyers.iter().map(|&node| tree.association(node).account.to_string()).collect();
    Ok(format!(
        "Boosted by {} for bought hours: {}. Every factor is then divided by {}.",
        request.boost,
        some_of(&names, ", "),
        1.0 + request.boost
    ))
}
