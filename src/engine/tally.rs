//! A sum over runs. Several can share one scan: a pair of tallies is a tally.

use std::ops::AddAssign;

use super::charged::ChargedRun;
use crate::model::time::Window;

pub trait Tally: Sync {
    /// What one thread adds up.
    type Sum: Send;

    /// The time in which a run can count. `None` if this tally needs no runs of its own.
    fn window(&self) -> Option<Window>;
    /// The TRES that it counts, if any of them can be a site's own unit.
    fn tres(&self) -> Vec<&str> {
        Vec::new()
    }
    fn begin(&self) -> Self::Sum;
    /// It can be given runs outside its window too.
    fn add(&self, sum: &mut Self::Sum, run: &ChargedRun);
    fn merge(&self, sum: &mut Self::Sum, other: Self::Sum);
}

impl Tally for () {
    type Sum = ();

    fn window(&self) -> Option<Window> {
        None
    }

    fn begin(&self) {}
    fn add(&self, (): &mut (), _: &ChargedRun) {}
    fn merge(&self, (): &mut (), (): ()) {}
}

impl<A: Tally, B: Tally> Tally for (&A, &B) {
    type Sum = (A::Sum, B::Sum);

    fn window(&self) -> Option<Window> {
        self.0.window().into_iter().chain(self.1.window()).reduce(Window::joined)
    }

    fn tres(&self) -> Vec<&str> {
        [self.0.tres(), self.1.tres()].concat()
    }

    fn begin(&self) -> Self::Sum {
        (self.0.begin(), self.1.begin())
    }

    #[inline]
    fn add(&self, sum: &mut Self::Sum, run: &ChargedRun) {
        self.0.add(&mut sum.0, run);
        self.1.add(&mut sum.1, run);
    }

    fn merge(&self, sum: &mut Self::Sum, other: Self::Sum) {
        self.0.merge(&mut sum.0, other.0);
        self.1.merge(&mut sum.1, other.1);
    }
}

/// Adds each of `others` to the sum at the same place.
pub fn add_each<T: AddAssign>(sums: &mut [T], others: Vec<T>) {
    sums.iter_mut().zip(others).for_each(|(sum, other)| *sum += other);
}

/// Counts the runs that could not be charged as Slurm charges them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ScanWarnings {
    /// Charged at their stored integer billing, since the known weights do not give it.
    pub stored_rate: usize,
    /// Charged to no one, since the tree has no association for them.
    pub unattributed: usize,
}

impl Tally for ScanWarnings {
    type Sum = Self;

    fn window(&self) -> Option<Window> {
        None
    }

    fn begin(&self) -> Self {
        Self::default()
    }

    #[inline]
    fn add(&self, sum: &mut Self, run: &ChargedRun) {
        sum.stored_rate += usize::from(run.priced.rate.is_stored);
        sum.unattributed += usize::from(run.assoc.is_none());
    }

    fn merge(&self, sum: &mut Self, other: Self) {
        sum.stored_rate += other.stored_rate;
        sum.unattributed += other.unattributed;
    }
}
