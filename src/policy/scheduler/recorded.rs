//! Gives a job the nodes that Slurm gave it, for as long as a replay is in step with what happened.
//!
//! Slurm's choice also rests on what the records lack, such as sockets and the network. Once other jobs are on the nodes
//! than really were, that choice tells nothing, and following it would only pack the jobs badly.

use super::input::{Choice, Site};
use super::nodes::{NodeAllocation, Shape};
use super::state::SchedulerState;
use crate::model::time::{MINUTE, Time, Window};

/// A start this near to the real one is the same start.
const IN_STEP: i64 = 2 * MINUTE;

pub struct RecordedPlacement {
    /// By node: until when it has a run that it did not really have.
    astray_until: Vec<Time>,
}

impl RecordedPlacement {
    pub fn new(site: &Site) -> Self {
        Self { astray_until: vec![Time::DAWN; site.nodes.len()] }
    }

    /// The `recorded` nodes of a run that begins now, or else the `chosen` ones.
    pub fn follow(
        &mut self,
        state: &SchedulerState,
        choice: &Choice,
        span: Window,
        recorded: Option<(Time, usize)>,
        chosen: NodeAllocation,
    ) -> NodeAllocation {
        let recorded = recorded.filter(|(start, _)| (state.now - *start).abs() <= IN_STEP);
        if let Some(nodes) = recorded.map(|(_, place)| &state.site.recorded_nodes[place]) {
            let chosen_nodes = || chosen.iter().map(|&(node, _)| node);
            if chosen.len() as i64 == nodes.count() && chosen_nodes().all(|node| nodes.contains(node)) {
                return chosen;
            }
            if nodes.iter().chain(chosen_nodes()).all(|node| self.astray_until[node] <= state.now) {
                let own = state.shape(choice);
                let shape = Shape { min_nodes: own.min_nodes.max(nodes.count()), ..own.clone() };
                let placed = state.place_shape(&shape, &nodes.and(&state.open_nodes(choice, state.now)));
                if let Some(placed) = placed.filter(|placed| state.keeps_node_limits(choice, placed)) {
                    return placed;
                }
            }
        }
        for &(node, _) in &chosen {
            self.astray_until[node] = self.astray_until[node].max(span.to);
        }
        chosen
    }
}
