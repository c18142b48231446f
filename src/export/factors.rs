//! Plans that put factors in force, as priorities or as shares.

use super::draft::{Base, DraftPlan};
use super::wanted::{ExportRequest, ValueSource, boost, of_formula, of_sheet, read_sheet};
use super::{priority, shares};
use crate::engine::timeline::Timeline;
use crate::model::error::{Error, Result};
use crate::model::plan::PlanKind;
use crate::model::settings::Need;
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
        ValueSource::Formula(formula) => of_formula(&snapshot, formula, request.default)?,
        ValueSource::Sheet(path) => match read_sheet(base, &snapshot, path, &mut notes)? {
            GivenValues::Factors(factors) => of_sheet(&snapshot.tree, &factors, request.default, path),
            GivenValues::Shares(given) if kind == PlanKind::Shares => {
                let draft = shares::given(base, &snapshot, path.display().to_string(), &given)?;
                return Ok(DraftPlan { doubts: notes, ..draft });
            }
            GivenValues::Shares(_) => {
                return Err(Error::new(format!("{} gives shares, and a priority needs a fairshare", path.display()))
                    .hint("give factors from 0 to 1 in a column named fairshare, or use `sfair plan shares`"));
            }
        },
    };
    let boost_note = (request.boost > 0.0).then(|| boost(base, &snapshot.tree, &mut wanted, request)).transpose()?;
    let plan = if kind == PlanKind::Priority { priority::plan } else { shares::solved };
    let mut draft = plan(base, &snapshot, &wanted)?;
    draft.notes.splice(..0, boost_note);
    draft.reads_raw_usage =
        kind == PlanKind::Shares || formulas.iter().any(|formula| !formula.basis(snapshot.settings).is_budget());
    let defaulted = wanted.defaulted.iter().filter(|&&assoc| base.exists(assoc));
    let accounts = defaulted.map(|&assoc| snapshot.tree.association(assoc)).filter(|it| !it.is_user());
    draft.set_defaulted(accounts.map(|it| it.account.to_string()).collect());
    Ok(DraftPlan { doubts: notes, ..draft })
}
