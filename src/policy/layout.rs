//! How many equal jobs a cluster runs at once, when everyone has more waiting and some groups have guaranteed nodes.

use crate::model::error::{Error, Result};
use crate::model::guarantee::Guarantee;

#[derive(Debug, Clone)]
pub struct Pools {
    pub nodes: u32,
    pub job_nodes: u32,
    pub guarantees: Vec<Guarantee>,
    /// The nodes that are guaranteed to no one.
    pub shared: u32,
}

impl Pools {
    /// `job_nodes` is at least 1.
    pub fn new(nodes: u32, job_nodes: u32, guarantees: Vec<Guarantee>) -> Result<Self> {
        let guaranteed: u64 = guarantees.iter().map(|guarantee| u64::from(guarantee.nodes)).sum();
        let shared = u32::try_from(guaranteed).ok().and_then(|guaranteed| nodes.checked_sub(guaranteed));
        let shared = shared.ok_or_else(|| {
            Error::new(format!("the guarantees add up to {guaranteed} nodes, and the cluster has {nodes}"))
        })?;
        Ok(Self { nodes, job_nodes, guarantees, shared })
    }

    fn guaranteed_jobs(&self) -> u32 {
        self.guarantees.iter().map(|guarantee| guarantee.nodes / self.job_nodes).sum()
    }

    /// Each group has a pool of its own, and no job spans two pools.
    pub fn fixed_jobs(&self) -> u32 {
        self.guaranteed_jobs() + self.shared / self.job_nodes
    }

    /// A guarantee is only a count that the others must leave free, so a group can make up a job from what is left of
    /// its count and some shared nodes. Those that lack the fewest go first.
    pub fn floating_jobs(&self) -> u32 {
        let lack = |guarantee: &Guarantee| self.job_nodes - guarantee.nodes % self.job_nodes;
        let mut lacks: Vec<u32> = self.guarantees.iter().map(lack).collect();
        lacks.sort_unstable();
        let (mut jobs, mut shared) = (self.guaranteed_jobs(), self.shared);
        for lack in lacks {
            if lack <= shared {
                (jobs, shared) = (jobs + 1, shared - lack);
            }
        }
        jobs + shared / self.job_nodes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floating_runs_as_many_jobs_as_any_division_that_leaves_each_guarantee_free() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let ([a, b, job], shared) = ([(); 3].map(|()| random.u32(1..12)), random.u32(0..20));
            let guarantees = vec![Guarantee::new("a", a).unwrap(), Guarantee::new("b", b).unwrap()];
            let pools = Pools::new(a + b + shared, job, guarantees).unwrap();
            let left = |x: u32, y: u32| pools.nodes.checked_sub(a.max(x * job) + b.max(y * job));
            let totals = (0..45).flat_map(|x| (0..45).filter_map(move |y| Some(x + y + left(x, y)? / job)));
            assert_eq!(Some(pools.floating_jobs()), totals.max(), "{pools:?}");
        }
    }
}
