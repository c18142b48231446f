//! Closes the months that are due, and writes and sends their statements.

use crate::budgets::statement;
use crate::budgets::statement::closed::ClosedMonth;
use crate::budgets::statement::months::Months;
use crate::cli::Context;
use crate::cli::report::folder_of;
use crate::cli::statement::delivery::{Sender, write_pages};
use crate::cli::statement::rate_sheet;
use crate::engine::data::ClusterData;
use crate::engine::stored_history::StoredHistory;
use crate::model::error::{Error, Result};
use crate::model::time::{DAY, Period};
use crate::report::mail::MailEvent;
use crate::store::lock::Lock;
use crate::store::statements::Action;

/// Adds what it does for one of `clusters` to `events`. Without the lock, it is a dry run.
pub fn run(
    context: &Context,
    lock: Option<&Lock>,
    clusters: &[ClusterData],
    data: &ClusterData,
    events: &mut Vec<MailEvent>,
) -> Result<()> {
    let (config, cluster) = (&context.config.statements, &data.cluster);
    let Some(days) = config.close_after_days else { return Ok(()) };
    let mut months = Months::open(data, context.now)?;
    // Whoever reopened a month is still at work on it.
    if months.log.events.last().is_some_and(|last| last.action == Action::Reopen) {
        return Ok(());
    }
    let month_of = |time| Period::Month.around(time, cluster.zone);
    let latest = month_of(month_of(cluster.as_of - i64::from(days) * DAY).from - 1);
    let mut month = months.first_open().unwrap_or(latest);
    // A night whose budget sheet cannot be used has failed for that already.
    let is_possible = data.sheet_fault().is_none() && StoredHistory::of(data)?.start < month.to;
    while is_possible && month.from <= latest.from {
        let name = months.name(month);
        let not_closed = |error: Error| error.at(format!("{name} was not closed on {}", cluster.name));
        let draft = months.work_out(month, rate_sheet(context, data, None), true).map_err(not_closed)?;
        if let Some(note) = statement::words::unpriced_note(&draft.statements) {
            return Err(not_closed(
                Error::new(note).hint(format!("or close it as it is: sfair statement --month {name} --close")),
            ));
        }
        let Some(lock) = lock else {
            events.push(MailEvent { tag: "WOULD", text: format!("{name} would be closed.") });
            return Ok(());
        };
        months.close(lock, &draft, "by the nightly job")?;
        events.push(MailEvent {
            tag: "CLOSED",
            text: format!("{name} is closed. To see it: sfair statement --month {name}"),
        });
        deliver(context, lock, clusters, &months, true, events)?;
        month = month_of(month.to);
    }
    lock.map_or(Ok(()), |lock| deliver(context, lock, clusters, &months, false, events))
}

/// Writes the last closed month's pages where they are lacking, and sends those that have not gone out.
fn deliver(
    context: &Context,
    lock: &Lock,
    clusters: &[ClusterData],
    months: &Months,
    is_new: bool,
    events: &mut Vec<MailEvent>,
) -> Result<()> {
    let config = &context.config.statements;
    let Some(&closing) = months.log.closed().last() else { return Ok(()) };
    let Some(out) = &config.out else {
        let error = Error::new("on_statement needs `out` under [statements] in the config file, for the pages");
        return if config.on_statement.is_empty() { Ok(()) } else { Err(error) };
    };
    let ClosedMonth { statements, .. } = months.closed(closing)?;
    let folder = folder_of(&out.join(&closing.month), &statements.cluster, clusters.len());
    let sender = (!config.on_statement.is_empty()).then(|| Sender::new(context, clusters)).transpose()?;
    let unsent = sender.as_ref().map(|sender| sender.send(None, &months.log, &statements, Some(closing), &folder));
    let has_unsent = unsent.transpose()?.is_some_and(|sending| sending.count > 0);
    if is_new || has_unsent || !folder.exists() {
        write_pages(context, &statements, Some(closing), &folder)?;
    }
    let Some(sender) = sender.filter(|_| is_new || has_unsent) else { return Ok(()) };
    let sending = sender.send(Some(lock), &months.log, &statements, Some(closing), &folder)?;
    events.push(MailEvent { tag: "TOLD", text: format!("{}: {}", closing.month, sending.report.join(" ")) });
    if sending.failures.is_empty() { Ok(()) } else { Err(Error::new(sending.failures.join("\n"))) }
}
