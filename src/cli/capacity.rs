use clap::Args;

use super::guarantees::GuaranteeArgs;
use super::{Context, Outcome, terminal};
use crate::model::error::{Error, Result};
use crate::output::table::Format;
use crate::policy::layout::Pools;
use crate::queue::capacity;

/// Compare fixed pools of guaranteed nodes with floating guarantees
#[derive(Args)]
#[command(after_help = "Example:\n  sfair capacity --nodes 100 --guarantee a=10 --guarantee b=10 --job-nodes 6")]
pub struct CapacityCommand {
    /// The nodes in the cluster
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    #[command(flatten)]
    guarantees: GuaranteeArgs,
    /// The nodes that each job needs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    job_nodes: u32,
}

impl CapacityCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let cluster = self.cluster(context)?;
        let guarantees = self.guarantees.resolve(context, cluster)?;
        if guarantees.is_empty() {
            return Err(GuaranteeArgs::missing());
        }
        let pools = Pools::new(self.nodes, self.job_nodes, guarantees)?;
        context.print(&capacity::caption(&pools), capacity::table(&pools).of_cluster(cluster))?;
        if context.format == Format::Table {
            terminal::print_text(&format!("\n{}", capacity::recipes(&pools)))?;
        }
        Ok(Outcome::Done)
    }

    /// No store is needed, so a cluster matters only to find its guarantees in the config file.
    fn cluster<'a>(&self, context: &'a Context) -> Result<&'a str> {
        let configured: Vec<&str> = context.config.clusters_with_guarantees().collect();
        match (context.cluster.as_deref(), configured.as_slice()) {
            (Some(name), _) => Ok(name),
            _ if self.guarantees.are_given() => Ok(""),
            (None, []) => Ok(""),
            (None, [only]) => Ok(only),
            (None, _) => Err(Error::new(format!("the config file has guarantees for {}", configured.join(", ")))
                .hint("choose one with --cluster")),
        }
    }
}
