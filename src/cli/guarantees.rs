use clap::Args;

use super::args::Span;
use super::{Context, Outcome, terminal};
use crate::model::error::{Error, Result};
use crate::model::guarantee::Guarantee;
use crate::queue::guarantees::{self, shortfalls};

#[derive(Args, Default)]
pub struct GuaranteeArgs {
    /// A group's guaranteed nodes; may be repeated [default: the cluster's `guarantees` in the config file]
    #[arg(long, value_name = "ACCOUNT=NODES", value_delimiter = ',', num_args = 1..)]
    guarantee: Vec<String>,
}

impl GuaranteeArgs {
    pub fn are_given(&self) -> bool {
        !self.guarantee.is_empty()
    }

    /// Those on the command line, or else those that the config file gives `cluster`, which may be none.
    pub fn resolve(&self, context: &Context, cluster: &str) -> Result<Vec<Guarantee>> {
        let (place, read): (String, Result<Vec<Guarantee>>) = if self.are_given() {
            ("--guarantee".into(), self.guarantee.iter().map(|text| Guarantee::parse(text)).collect())
        } else {
            let configured = context.config.cluster(cluster).into_iter().flat_map(|own| &own.guarantees);
            let read = configured.map(|(account, &nodes)| Guarantee::new(account, nodes));
            (format!("[cluster.{cluster}] in the config file"), read.collect())
        };
        let read = read.map_err(|error| error.at(&place))?;
        let mut seen = std::collections::BTreeSet::new();
        match read.iter().find(|guarantee| !seen.insert(guarantee.account.to_lowercase())) {
            Some(twice) => Err(Error::new(format!("{} has two guarantees", twice.account)).at(place)),
            None => Ok(read),
        }
    }

    pub fn missing() -> Error {
        Error::new("no guarantee is given").hint(
            "add --guarantee physics=10, or put guarantees = { physics = 10 } under [cluster.NAME] in the config file",
        )
    }
}

/// Find when a group waited although it had guaranteed nodes
#[derive(Args)]
#[command(after_help = "Examples:
  sfair guarantees --guarantee physics=10 --guarantee chemistry=10
  sfair guarantees --month 2026-06 --episodes")]
pub struct GuaranteesCommand {
    #[command(flatten)]
    span: Span,
    #[command(flatten)]
    guarantees: GuaranteeArgs,
    /// List each time that a guarantee was missed
    #[arg(long)]
    episodes: bool,
}

impl GuaranteesCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let clusters =
            if self.guarantees.are_given() { vec![context.data()?] } else { context.all_data(&context.store()?)? };
        let mut found = Vec::new();
        for data in &clusters {
            let given = self.guarantees.resolve(context, &data.cluster.name)?;
            if !given.is_empty() {
                let window = self.span.resolve(data.cluster.zone, data.extent())?;
                found.push((&data.cluster, shortfalls(data, &given, window)?));
            }
        }
        if found.is_empty() {
            return Err(GuaranteeArgs::missing());
        }
        terminal::notes(found.iter().flat_map(|(_, found)| &found.notes));
        let captions: Vec<String> =
            found.iter().map(|(cluster, found)| guarantees::words::caption(cluster, found)).collect();
        let table = if self.episodes { guarantees::words::episodes(&found) } else { guarantees::words::totals(&found) };
        context.print(&captions.join("\n"), table)?;
        Ok(Outcome::Done)
    }
}
