//! Spreads independent pieces of work over the cores.

use crate::model::error::Result;

const MOST_THREADS: usize = 8;

/// `work` on each of `items`, in their order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    std::thread::scope(|scope| {
        let hands = items.chunks(items.len().div_ceil(threads).max(1));
        let threads: Vec<_> = hands.map(|hand| scope.spawn(|| hand.iter().map(&work).collect::<Vec<_>>())).collect();
        let done = threads.into_iter().map(|thread| thread.join());
        done.flat_map(|results| results.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

/// The results of `first` and `second`, which run at the same time.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
