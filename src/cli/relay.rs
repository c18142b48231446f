//! Runs two stages of an import at once.

use std::sync::mpsc;

use crate::model::delivery::{Sink, SourceBatch};
use crate::model::error::{Error, Result};

/// Enough for one stage to go on while the next ends a file.
const MOST_IN_FLIGHT: usize = 12;
/// One `SourceBatch` is too little work to wake a thread for, so this many are sent at once.
const BATCHES_TOGETHER: usize = 16;

/// Runs `produce` on a thread of its own, and `consume` here on all that it sends. An error in either stops both.
pub fn relay<T: Send>(
    produce: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(MOST_IN_FLIGHT);
        let producer = scope
            .spawn(move || produce(&mut |item| sender.send(item).map_err(|_| Error::new("the import has stopped"))));
        receiver.into_iter().try_for_each(consume)?;
        producer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Gives a thread to a source that is slower than all that follows it, as a parser of text is.
pub fn read_ahead(source: impl FnOnce(&mut Sink) -> Result<()> + Send, sink: &mut Sink) -> Result<()> {
    let produce = |send: &mut dyn FnMut(Vec<(String, SourceBatch)>) -> Result<()>| {
        let mut batches = Vec::new();
        source(&mut |cluster, batch| {
            batches.push((cluster.to_owned(), batch));
            if batches.len() < BATCHES_TOGETHER { Ok(()) } else { send(std::mem::take(&mut batches)) }
        })?;
        send(batches)
    };
    relay(produce, |batches| batches.into_iter().try_for_each(|(cluster, batch)| sink(&cluster, batch)))
}
