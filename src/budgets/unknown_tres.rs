//! A misspelt type of GPU matches no job, so that its rate or its budget would silently count for nothing.

use std::collections::BTreeSet;

use foldhash::HashSet;

use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run_fields::RunFields;
use crate::model::time::Window;
use crate::model::tres::{GPU, Tres};

/// For each type of GPU, licence or the like among `names` that no job has had: the nearest names that jobs had.
pub fn unknown_tres<'a>(names: impl Iterator<Item = &'a Text>, clusters: &[&ClusterData]) -> Result<Vec<Error>> {
    let mut unseen: BTreeSet<&Text> = names.filter(|tres| tres.contains('/') && *tres != GPU).collect();
    let mut known = BTreeSet::<Text>::new();
    for data in clusters {
        if unseen.is_empty() {
            break;
        }
        let parts = data.fold_rows(Window::ALWAYS, HashSet::<String>::default, |allocations, run| {
            if run.tres_alloc().contains('/') && !allocations.contains(run.tres_alloc()) {
                allocations.insert(run.tres_alloc().into());
            }
        })?;
        let names = parts.iter().flatten().flat_map(|allocation| Tres::from_stored(allocation).0.into_keys());
        known.extend(names.filter(|name| name.contains('/')));
        unseen.retain(|tres| !known.contains(*tres));
    }
    let unknown = |tres: &Text| {
        let error = Error::unknown("TRES", tres, &known);
        Error { cause: format!("{}, which no job has had", error.cause), ..error }
    };
    Ok(unseen.into_iter().map(unknown).collect())
}
