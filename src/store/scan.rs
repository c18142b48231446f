//! Reads runs quickly: a few columns of each file, on every core.

use std::ops::Range;

use arrow::array::{Array, AsArray, DictionaryArray, PrimitiveArray, RecordBatch, StringArray};
use arrow::datatypes::{ArrowPrimitiveType, Int32Type, Int64Type, TimestampMillisecondType};
use foldhash::HashSet;

use super::Store;
use super::file::Loaded;
use super::manifest::{Entry, Table};
use crate::model::error::{Error, Result};
use crate::model::run::{RESIZING, Run};
use crate::model::time::{Time, Window};

/// More threads than this gain little, and each needs its own totals.
const MOST_THREADS: usize = 4;

pub struct Numbers(PrimitiveArray<Int64Type>);
pub struct Times(PrimitiveArray<TimestampMillisecondType>);

/// A column of text in which equal codes mean equal text.
pub struct Coded {
    codes: PrimitiveArray<Int32Type>,
    texts: StringArray,
}

impl Numbers {
    pub fn rows(&self) -> Range<usize> {
        0..self.0.len()
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        self.0.is_valid(row).then(|| self.0.value(row))
    }
}

impl Times {
    #[inline]
    pub fn get(&self, row: usize) -> Option<Time> {
        self.0.is_valid(row).then(|| Time(self.0.value(row) / 1000))
    }
}

impl Coded {
    #[inline]
    pub fn code(&self, row: usize) -> i32 {
        self.codes.value(row)
    }

    #[inline]
    pub fn get(&self, row: usize) -> &str {
        self.texts.value(self.code(row) as usize)
    }
}

/// Takes typed columns out of a file's batch.
struct Columns<'a>(&'a Loaded, RecordBatch);

impl Columns<'_> {
    fn missing(&self, name: &str) -> Error {
        self.0.damaged(format!("the column {name} is missing or has another type"))
    }

    fn primitive<T: ArrowPrimitiveType>(&self, name: &str) -> Result<PrimitiveArray<T>> {
        self.1
            .column_by_name(name)
            .and_then(|column| column.as_primitive_opt().cloned())
            .ok_or_else(|| self.missing(name))
    }

    fn coded(&self, name: &str) -> Result<Coded> {
        let read = || {
            let column: &DictionaryArray<Int32Type> = self.1.column_by_name(name)?.as_dictionary_opt()?;
            Some(Coded { codes: column.keys().clone(), texts: column.values().as_string_opt()?.clone() })
        };
        read().ok_or_else(|| self.missing(name))
    }
}

macro_rules! block {
    ($(#[$doc:meta])* $name:ident: numbers $($number:ident)*, times $($time:ident)*, texts $($text:ident)* $(, and $more:ident: $kind:ty)?) => {
        $(#[$doc])*
        pub struct $name {
            $(pub $number: Numbers,)*
            $(pub $time: Times,)*
            $(pub $text: Coded,)*
            $(pub $more: Option<$kind>,)?
        }

        impl $name {
            pub(super) fn read(file: &Loaded) -> Result<Self> {
                let names = [$(stringify!($number),)* $(stringify!($time),)* $(stringify!($text),)*];
                let columns = Columns(file, file.coded_columns(&names)?);
                Ok(Self {
                    $($number: Numbers(columns.primitive(stringify!($number))?),)*
                    $($time: Times(columns.primitive(stringify!($time))?),)*
                    $($text: columns.coded(stringify!($text))?,)*
                    $($more: None,)?
                })
            }
        }
    };
}

block! {
    /// The columns of one file that usage is calculated from.
    Block: numbers job_id array_job_id assoc_id suspended_seconds, times submit start end,
    texts account user partition qos tres_alloc suspensions, and pbs: PbsColumns
}

block! {
    /// Those that only a PBS cluster needs.
    PbsColumns: numbers, times, texts group tres_used
}

block! {
    /// What finds a run in a file.
    Keys: numbers job_id array_job_id array_task_id, times submit, texts
}

block! {
    /// The ids under which a run is known.
    Ids: numbers job_id array_job_id het_job_id, times, texts
}

impl Store {
    /// Folds the files that can touch `window` into one value for each thread.
    /// Files are dealt out in a fixed order, so that sums of floats repeat exactly.
    pub fn fold_blocks<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Block) + Sync,
    ) -> Result<Vec<A>> {
        let is_pbs = self.state(cluster)?.settings.last().value.pbs.is_some();
        self.fold_files(cluster, window, begin, |total, file| {
            let pbs = is_pbs.then(|| PbsColumns::read(file)).transpose()?;
            Block::read(file).map(|block| step(total, &Block { pbs, ..block }))
        })
    }

    /// As `fold_blocks`, but slower and for any columns: each run has only the fields in `columns` filled.
    pub fn fold_runs<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        columns: &[&str],
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Run) + Sync,
    ) -> Result<Vec<A>> {
        self.fold_files(cluster, window, begin, |total, file| {
            file.each_batch(Some(columns), None, |runs| runs.iter().for_each(|run| step(total, run)))
        })
    }

    fn fold_files<A: Send>(
        &self,
        cluster: &str,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Loaded) -> Result<()> + Sync,
    ) -> Result<Vec<A>> {
        let mut files: Vec<&Entry> = self.files(Table::Jobs, cluster).filter(|entry| entry.meets(window)).collect();
        files.sort_by_key(|entry| std::cmp::Reverse(entry.rows));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut hands = vec![(0, Vec::new()); cores.min(MOST_THREADS).min(files.len()).max(1)];
        for entry in files {
            if let Some((rows, hand)) = hands.iter_mut().min_by_key(|(rows, _)| *rows) {
                *rows += entry.rows;
                hand.push(entry);
            }
        }
        let fold = |hand: &[&Entry]| {
            let mut total = begin();
            hand.iter().try_for_each(|entry| step(&mut total, &self.load(entry)?))?;
            Ok(total)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = hands.iter().map(|(_, hand)| scope.spawn(|| fold(hand))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// The runs with this id, or of the array or heterogeneous job that has it.
    pub fn runs_of_job(&self, cluster: &str, id: i64) -> Result<Vec<Run>> {
        let parts = self.fold_files(cluster, Window::ALWAYS, Vec::new, |runs, file| {
            let Ids { job_id, array_job_id, het_job_id } = Ids::read(file)?;
            let is_meant = |row| [&job_id, &array_job_id, &het_job_id].iter().any(|ids| ids.get(row) == Some(id));
            runs.extend(file.chosen_rows::<Run>(job_id.rows().map(is_meant).collect())?);
            Ok(())
        })?;
        Ok(parts.concat())
    }

    /// The job id and end of each run that a resize ended.
    pub fn resizes(&self, cluster: &str) -> Result<HashSet<(i64, Time)>> {
        let mut resizes = HashSet::default();
        for entry in self.files(Table::Jobs, cluster).filter(|entry| entry.ranges.resized) {
            self.load(entry)?.each_batch(Some(&["job_id", "state", "end"]), None, |runs: &mut Vec<Run>| {
                resizes.extend(
                    runs.iter().filter(|run| run.state == RESIZING).filter_map(|run| Some((run.job_id, run.end?))),
                );
            })?;
        }
        Ok(resizes)
    }
}
