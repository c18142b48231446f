//! Slurm's formulas backwards: the shares that give wanted factors. `wanted` is indexed by `AssocIndex`.

pub mod classic;
pub mod fair_tree;

/// A level's shares add up to at least this, and to at most `MOST_TOTAL`: slurmctld sums them in 32 bits.
const LEAST_TOTAL: f64 = 1e6;
const MOST_TOTAL: f64 = 1e9;

/// The round number of shares for a level, so that rounding its `smallest` part costs little.
fn total_for(smallest: f64) -> f64 {
    10_f64.powf((1e4 / smallest).log10().ceil()).clamp(LEAST_TOTAL, MOST_TOTAL)
}

/// How many of these `(wanted, factor)` pairs have a smaller factor than one that should come after them.
pub fn out_of_order(mut pairs: Vec<(f64, f64)>) -> usize {
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut count, mut best_behind) = (0, f64::NEG_INFINITY);
    for equals in pairs.chunk_by(|a, b| a.0 == b.0) {
        count += equals.iter().filter(|pair| pair.1 <= best_behind).count();
        best_behind = equals.iter().map(|pair| pair.1).fold(best_behind, f64::max);
    }
    count
}
