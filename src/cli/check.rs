use clap::Args;

use super::{Context, Outcome, terminal};
use crate::model::error::Result;
use crate::output::number::counted;
use crate::output::table::{Format, Table};
use crate::store::check;
use crate::store::manifest::FileEntry;

/// Verify the store, and drop its damaged files
#[derive(Args)]
#[command(after_help = "Examples:\n  sfair check\n  sfair check --repair && sfair pull --full")]
pub struct CheckCommand {
    /// Drop damaged and stray files, so that a pull or import can bring their rows back
    #[arg(long)]
    repair: bool,
}

impl CheckCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let mut verdict = check::check(&context.store_path)?;
        if self.repair && !verdict.faults.is_empty() {
            let dropped = check::repair(&context.lock()?)?;
            let note = |entry: &FileEntry| {
                format!(
                    "dropped {} with {} of {}; pull or import them again",
                    entry.path,
                    counted(entry.rows, "row"),
                    entry.cluster
                )
            };
            terminal::notes(dropped.iter().map(note));
            verdict = check::check(&context.store_path)?;
        }
        if let (Ok(store), Some(name)) = (context.store(), &context.cluster)
            && let Err(unknown) = store.choose_cluster(Some(name))
        {
            terminal::notes([format!("{}; the whole store was checked", unknown.cause)]);
        }
        let outcome = Outcome::finding_if(!verdict.faults.is_empty());
        if context.format != Format::Table {
            let table = Table::of(&verdict.faults)
                .data("cluster", |fault| &fault.cluster)
                .data("path", |fault| &fault.path)
                .data("problem", |fault| &fault.problem)
                .data("remedy", |fault| &fault.remedy);
            context.print("", table.build())?;
        } else if outcome == Outcome::Done {
            terminal::print_text(&format!(
                "The store is sound: {} in {}.",
                counted(verdict.runs, "run"),
                counted(verdict.files, "file")
            ))?;
        } else {
            let lines = verdict
                .faults
                .iter()
                .map(|fault| format!("\n{}\n  {}\n  To repair: {}.\n", fault.path, fault.problem, fault.remedy));
            terminal::print_text(&format!(
                "The store is damaged: {}.\n{}",
                counted(verdict.faults.len(), "fault"),
                lines.collect::<String>()
            ))?;
        }
        Ok(outcome)
    }
}
