//! Holds one cluster's change log compressed. Ten years of it are millions of entries, and a first pull replays them all.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use crate::model::Text;
use crate::model::edit::LogEntries;
use crate::model::records::LogEntry;
use crate::model::time::Time;

/// Some 30,000 ordinary entries, which make a file of a good size in the store.
const BATCH_BYTES: usize = 2 << 20;
const INTACT: &str = "bytes that were packed in this process";

#[derive(Default)]
pub struct PackedLog {
    packed: Vec<Vec<u8>>,
    /// The entries after those, encoded but not yet compressed.
    rest: Vec<u8>,
    last_id: i64,
    is_out_of_order: bool,
}

impl PackedLog {
    pub fn push(&mut self, change: &LogEntry) {
        self.is_out_of_order |= change.id < self.last_id;
        self.last_id = change.id;
        for number in [change.id, change.time.0, change.action] {
            self.rest.extend(number.to_le_bytes());
        }
        for text in [&change.actor, &change.subject, &change.info] {
            self.rest.extend((text.len() as u32).to_le_bytes());
            self.rest.extend(text.as_bytes());
        }
        if self.rest.len() >= BATCH_BYTES {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            let packed = encoder.write_all(&self.rest).and_then(|()| encoder.finish()).expect(INTACT);
            self.packed.push(packed.as_slice().into());
            self.rest.clear();
        }
    }

    /// Servers and dumps give the entries in order of id, but SQL does not promise it.
    pub fn in_order(self) -> Self {
        if !self.is_out_of_order {
            return self;
        }
        let (mut changes, mut sorted) = (self.batches().flatten().collect::<Vec<_>>(), Self::default());
        changes.sort_unstable_by_key(|change| change.id);
        changes.iter().for_each(|change| sorted.push(change));
        sorted
    }
}

impl LogEntries for PackedLog {
    fn batches(&self) -> Box<dyn Iterator<Item = Vec<LogEntry>> + '_> {
        let unpacked = self.packed.iter().map(|packed| {
            let mut bytes = Vec::with_capacity(2 * BATCH_BYTES);
            DeflateDecoder::new(packed.as_slice()).read_to_end(&mut bytes).expect(INTACT);
            decode(&bytes)
        });
        Box::new(unpacked.chain(std::iter::once_with(|| decode(&self.rest))))
    }
}

fn decode(mut bytes: &[u8]) -> Vec<LogEntry> {
    let mut changes = Vec::new();
    while !bytes.is_empty() {
        let [id, time, action] = [(); 3].map(|()| i64::from_le_bytes(take(&mut bytes)));
        let [actor, subject, info] = [(); 3].map(|()| {
            let length = u32::from_le_bytes(take(&mut bytes)) as usize;
            Text::from_utf8(bytes.split_off(..length).expect(INTACT)).expect(INTACT)
        });
        changes.push(LogEntry { id, time: Time(time), action, actor, subject, info });
    }
    changes
}

fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let mut taken = [0; N];
    bytes.read_exact(&mut taken).expect(INTACT);
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_whole_and_in_order_of_id() {
        let change = |id: i64| LogEntry {
            id,
            time: Time(-id),
            action: 1429,
            actor: "zoë".into(),
            subject: "id_assoc=7 || ".repeat(id as usize * 200).into(),
            info: Text::default(),
        };
        let mut log = PackedLog::default();
        (0..60).map(|place| place * 7 % 60).for_each(|id| log.push(&change(id)));
        let batches: Vec<Vec<LogEntry>> = log.in_order().batches().collect();
        assert_eq!(batches.len(), 3);
        assert!(batches.concat() == (0..60).map(change).collect::<Vec<_>>());
    }
}
