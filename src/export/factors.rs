//! Plans that put factors in force, as priorities or as shares.

use super::draft::{Base, Draft};
use super::wanted::{Request, Source, boost, of_formula, of_sheet, read_sheet};
use super::{priority, shares};
use crate::engine::timeline::Timeline;
use crate::model::error::{Error, Result};
use crate::model::plan::Kind;
use crate::model::settings::Need;
use crate::source::values::Values;

/// A plan of priorities, or else of shares.
pub fn plan(base: &Base, kind: Kind, request: &Request) -> Result<Draft> {
    base.settings().require(Need::Priority)?;
    let formulas = if let Source::Formula(formula) = &request.source { std::slice::from_ref(formula) } else { &[] };
    let timeline = Timeline::new(&base.own, &[base.at], formulas)?;
    timeline.require_known()?;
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
    draft.reads_raw_usage =
        kind == Kind::Shares || formulas.iter().any(|formula| !formula.basis(snapshot.settings).is_budget());
    let defaulted = wanted.defaulted.iter().filter(|&&assoc| base.exists(assoc));
    let accounts = defaulted.map(|&assoc| snapshot.tree.association(assoc)).filter(|it| !it.is_user());
    draft.set_defaulted(accounts.map(|it| it.account.to_string()).collect());
    Ok(Draft { doubts: notes, ..draft })
}
