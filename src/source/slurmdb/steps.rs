//! Sums up the step table by job, ahead of the jobs.
//!
//! A server sends one table at a time, and the sums of ten million jobs are too many for memory. So they wait in a
//! file. Both tables come in the order of their keys, so that file is written and read straight through.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use foldhash::{HashMap, HashSet};
use tempfile::SpooledTempFile;

use super::catalogue::Catalogue;
use super::query::{Database, DbValue, Decode, TableQuery};
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::run::StepSums;
use crate::model::steps::{self, GPU_MEM, GPU_UTIL, Step, StepKind, TaskTotals};
use crate::model::tres::{CPU, MEM};

const BATCH: i64 = -5;
const EXTERN: i64 = -4;
const INTERACTIVE: i64 = -6;
/// A state. The bits above the lowest eight are flags.
const OUT_OF_MEMORY: u64 = 11;

/// A job's key and its sums, in which a negative number stands for none.
type Record = [[u8; 8]; 1 + StepSums::COUNT];
const BLOCK_RECORDS: usize = 256;
const MOST_BYTES_IN_MEMORY: usize = 4 << 20;
const SPILLING: &str = "cannot keep the steps' sums on the store's disk";

/// The sums by `job_db_inx`.
pub struct SumsByJob {
    file: SpooledTempFile,
    /// The first key of each full block, which is in the file.
    firsts: Vec<u64>,
    /// The records after those.
    rest: Vec<Record>,
    /// The block that was read last, and its number.
    cached: (Vec<Record>, Option<usize>),
    /// Jobs whose steps came out of order, as in a dump that was put together by hand.
    scattered: HashMap<u64, StepSums>,
    /// Jobs with a step that has not ended.
    pub unfinished: HashSet<u64>,
}

impl SumsByJob {
    /// Of the steps that `queries` give.
    pub fn read(
        database: &mut dyn Database,
        queries: &[TableQuery],
        catalogue: &Catalogue,
        scratch: &Path,
    ) -> Result<Self> {
        let mut sums = Self {
            file: tempfile::spooled_tempfile_in(MOST_BYTES_IN_MEMORY, scratch),
            firsts: Vec::new(),
            rest: Vec::new(),
            cached: Default::default(),
            scattered: HashMap::default(),
            unfinished: HashSet::default(),
        };
        let decoder = StepDecoder::new(catalogue);
        let (mut job, mut own, mut scattered) = (0, Vec::new(), HashMap::<u64, Vec<Step>>::default());
        decoder.each(database, queries, |key, step| {
            sums.unfinished.extend(step.is_incomplete.then_some(key));
            if key > job {
                sums.push(job, &own).context(|| SPILLING)?;
                job = key;
                own.clear();
            }
            if key == job {
                own.push(step);
            } else {
                scattered.insert(key, Vec::new());
            }
            Ok(())
        })?;
        sums.push(job, &own).context(|| SPILLING)?;
        if !scattered.is_empty() {
            decoder.each(database, queries, |key, step| {
                scattered.entry(key).and_modify(|own| own.push(step));
                Ok(())
            })?;
            sums.scattered = scattered.into_iter().map(|(key, own)| (key, steps::sum_up(&own))).collect();
        }
        Ok(sums)
    }

    fn push(&mut self, key: u64, own: &[Step]) -> io::Result<()> {
        if own.is_empty() {
            return Ok(());
        }
        let mut record: Record = [key.to_le_bytes(); _];
        for (cell, sum) in record[1..].iter_mut().zip(steps::sum_up(own).cells()) {
            *cell = sum.unwrap_or(-1).to_le_bytes();
        }
        self.rest.push(record);
        if self.rest.len() == BLOCK_RECORDS {
            self.file.write_all(self.rest.as_flattened().as_flattened())?;
            self.firsts.push(key_of(&self.rest[0]));
            self.rest.clear();
        }
        Ok(())
    }

    pub fn get(&mut self, key: u64) -> Result<Option<StepSums>> {
        if let Some(sums) = self.scattered.get(&key) {
            return Ok(Some(*sums));
        }
        let block = self.block_of(key).context(|| SPILLING)?;
        let record = block.binary_search_by_key(&key, key_of).ok().map(|place| block[place]);
        let sum = |record: &Record, column: usize| Some(i64::from_le_bytes(record[1 + column])).filter(|&sum| sum >= 0);
        Ok(record.map(|record| StepSums::from_cells(std::array::from_fn(|column| sum(&record, column)))))
    }

    /// The records among which `key` is, if it is anywhere.
    fn block_of(&mut self, key: u64) -> io::Result<&[Record]> {
        let is_in_rest = self.rest.first().is_some_and(|first| key_of(first) <= key);
        let number = self.firsts.partition_point(|&first| first <= key).checked_sub(1);
        let Some(number) = number.filter(|_| !is_in_rest) else { return Ok(&self.rest) };
        let (block, cached) = &mut self.cached;
        if *cached != Some(number) {
            block.resize(BLOCK_RECORDS, Record::default());
            self.file.seek(SeekFrom::Start((number * BLOCK_RECORDS * size_of::<Record>()) as u64))?;
            self.file.read_exact(block.as_flattened_mut().as_flattened_mut())?;
            *cached = Some(number);
        }
        Ok(block)
    }
}

fn key_of(record: &Record) -> u64 {
    u64::from_le_bytes(record[0])
}

struct StepDecoder {
    /// The ids of the TRES that are kept. Those for GPUs differ between sites.
    ids: [Option<i64>; 4],
}

impl StepDecoder {
    fn new(catalogue: &Catalogue) -> Self {
        Self { ids: [CPU, MEM, GPU_UTIL, GPU_MEM].map(|name| catalogue.tres_id(name)) }
    }

    fn each(
        &self,
        database: &mut dyn Database,
        queries: &[TableQuery],
        mut take: impl FnMut(u64, Step) -> Result<()>,
    ) -> Result<()> {
        let mut row = |values: &[DbValue]| self.decode(values).and_then(|(key, step)| take(key, step));
        queries.iter().try_for_each(|query| database.read(query, &mut row))
    }

    #[inline]
    fn decode(&self, values: &[DbValue]) -> Result<(u64, Step)> {
        let [key, id, state, start, end, nodes, tasks, user, user_micros, system, system_micros, total, largest] =
            values
        else {
            return Err(Error::new("a step row has the wrong number of columns"));
        };
        let micros = |seconds: &DbValue, micros: &DbValue| {
            let seconds = seconds.int().and_then(crate::model::amounts::if_set)?;
            seconds.checked_mul(1_000_000)?.checked_add(micros.finite().unwrap_or(0))
        };
        let cpu_micros = micros(user, user_micros).zip(micros(system, system_micros));
        let ([cpu_ms, mem, gpu_percent, gpu_mem], [_, largest_task, ..]) = (self.usage(total), self.usage(largest));
        let step = Step {
            kind: match id.signed() {
                Some(BATCH | INTERACTIVE) => StepKind::Script,
                Some(EXTERN) => StepKind::Extern,
                _ => StepKind::Launched,
            },
            start: start.time(),
            end: end.time(),
            is_incomplete: end.time().is_none(),
            is_out_of_memory: state.unsigned().is_some_and(|state| state & 0xff == OUT_OF_MEMORY),
            nodes: nodes.finite(),
            tasks: tasks.finite(),
            cpu_micros: cpu_micros.and_then(|(user, system)| user.checked_add(system)),
            totals: TaskTotals { cpu_ms, mem, gpu_percent, gpu_mem },
            largest_task,
        };
        Ok((key.unsigned().unwrap_or(0), step))
    }

    /// The kept entries of `1=4000,2=8192`. Counts beyond `i64` are Slurm's "not measured".
    #[inline]
    fn usage(&self, stored: &DbValue) -> [Option<i64>; 4] {
        let number = |digits: &[u8]| {
            let add = |sum: i64, byte: &u8| sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
            digits.iter().try_fold(0, add)
        };
        let mut counts = [None; 4];
        for entry in stored.bytes().split(|&byte| byte == b',') {
            let Some(equals) = entry.iter().position(|&byte| byte == b'=') else { continue };
            let id = number(&entry[..equals]);
            if let Some(place) = self.ids.iter().position(|&kept| kept == id && id.is_some()) {
                counts[place] = number(&entry[equals + 1..]);
            }
        }
        counts
    }
}
