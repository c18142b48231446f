//! The part of `audit` that checks jobs' priorities.

use std::path::Path;

use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::listing::SprioRow;
use crate::model::time::Time;
use crate::output::table::Format;
use crate::queue::priority_audit::{self, Compared};
use crate::queue::{self, Queue};
use crate::slurm;
use crate::source::input::Input;
use crate::source::sprio;

/// `audit --priorities`, against the listing in `file` or else a live one.
pub fn run(context: &Context, data: &ClusterData, file: Option<&Path>, at: Time) -> Result<Outcome> {
    let (cluster, queue) = (&data.cluster, Queue::new(data, at)?);
    if let Some(why) = queue.gap().filter(|_| !queue.calculator.is_multifactor()) {
        return Err(Error::new(format!("there is nothing to compare: {why}")));
    }
    let compared = compare(context, data, &queue, file)?;
    terminal::notes(queue.usage_notes.iter().chain(&queue.notes));
    let (caption, is_for_people) =
        (format!("Priorities on {} at {}", cluster.name, at.spoken(cluster.zone)), context.format == Format::Table);
    if is_for_people && !compared.iter().any(Compared::differs) {
        terminal::print_text(&caption)?;
    } else {
        context.print(&caption, queue::words::audit_table(&compared, is_for_people).of_cluster(&cluster.name))?;
    }
    context.comment(&queue::words::audit_summary(&compared))?;
    // A stored priority can differ for a reason that the database does not show, so it decides nothing.
    Ok(Outcome::finding_if(compared.iter().any(|one| one.differs() && !one.is_stored)))
}

/// A paragraph for a live audit of fairshare, if the cluster has priorities to check.
pub fn summary(context: &Context, data: &ClusterData) -> Result<Option<String>> {
    let queue = Queue::new(data, data.cluster.as_of)?;
    let compared = if queue.calculator.is_multifactor() { compare(context, data, &queue, None)? } else { Vec::new() };
    let more = if compared.iter().any(Compared::differs) {
        "\n`sfair audit --priorities` lists those that differ."
    } else {
        ""
    };
    Ok((!compared.is_empty()).then(|| queue::words::audit_summary(&compared) + more))
}

fn compare(context: &Context, data: &ClusterData, queue: &Queue, file: Option<&Path>) -> Result<Vec<Compared>> {
    let at = queue.calculator.at;
    let (listing, taken) = match file {
        Some(path) => (Input::open(path).and_then(|input| sprio::parse(&input.name.clone(), &input.into_text()?))?, at),
        None => live_listing(context, data, queue)?.map_or((Vec::new(), at), |listing| (listing, context.now)),
    };
    let mut compared = priority_audit::against_sprio(queue, &listing, taken)?;
    compared.extend(priority_audit::against_stored(data, at)?);
    Ok(compared)
}

/// Priorities change in every calculation period, so sprio is run only if the queue is from the last one.
fn live_listing(context: &Context, data: &ClusterData, queue: &Queue) -> Result<Option<Vec<SprioRow>>> {
    let why_not = if !slurm::is_installed("sprio") {
        "sprio is not installed; --sprio takes a saved listing"
    } else if (context.now - queue.calculator.at).abs() > queue.calculator.settings.calc_period {
        "the store's queue is older than sprio's; pull first"
    } else {
        let text = slurm::output("sprio", &["-M", &data.cluster.name, "-o", sprio::FORMAT])?;
        return if text.trim().is_empty() { Ok(None) } else { sprio::parse("sprio's output", &text).map(Some) };
    };
    terminal::notes([format!("only stored priorities are checked, since {why_not}")]);
    Ok(None)
}
