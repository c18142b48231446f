//! Finds the fields of a row that has too many delimiters, since sacct does not escape those within a value.
//!
//! Each column takes one piece or more. Of the ways to deal them out, the least odd wins; if two are equally
//! likely and would charge differently, the row is refused.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use super::fields::{FieldShape, SacctColumn};

/// Bounds the work on one row, in bytes looked at.
const MOST_WORK: usize = 50_000_000;
const MOST_REMEMBERED: usize = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub enum Misalignment {
    NoWay,
    SeveralWays,
}

pub struct Aligner {
    /// Whether each column can hold the delimiter.
    stretches: Vec<bool>,
    /// The only one that can, which leaves no choice.
    sole: Option<usize>,
    /// The names that earlier rows had in each column.
    familiar: HashSet<u64>,
}

/// The best way to deal out the pieces from one column on.
#[derive(Clone, Copy, Default)]
struct Way {
    oddness: u32,
    /// The first piece of the next column.
    next: usize,
    /// A digest of the values that matter.
    digest: u64,
    has_rival: bool,
}

struct Search<'a> {
    aligner: &'a Aligner,
    columns: &'a [SacctColumn],
    row: &'a str,
    pieces: &'a [Range<usize>],
    ways: HashMap<(usize, usize), Option<Way>>,
    work: usize,
}

fn digest(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn is_name(column: &SacctColumn) -> bool {
    matches!(column.shape, FieldShape::Name | FieldShape::Names)
}

impl Aligner {
    pub fn new(columns: &[SacctColumn], delimiter: &str) -> Self {
        let stretches: Vec<bool> = columns.iter().map(|column| column.shape.may_hold(delimiter)).collect();
        let is_sole = stretches.iter().filter(|&&stretches| stretches).count() == 1;
        let sole = stretches.iter().position(|&stretches| stretches && is_sole);
        Self { stretches, sole, familiar: HashSet::default() }
    }

    /// Remembers the names in a row that was read.
    pub fn learn(&mut self, columns: &[SacctColumn], row: &str, fields: &[Range<usize>]) {
        if self.sole.is_none() && self.familiar.len() < MOST_REMEMBERED {
            let names = columns.iter().zip(fields).enumerate().filter(|(_, (column, _))| is_name(column));
            self.familiar.extend(names.map(|(index, (_, field))| digest((index, row[field.clone()].trim()))));
        }
    }

    /// Joins `pieces`, of which there are more than columns, until there is one for each.
    pub fn align(
        &self,
        columns: &[SacctColumn],
        row: &str,
        pieces: &mut Vec<Range<usize>>,
    ) -> Result<(), Misalignment> {
        if let Some(column) = self.sole {
            let last = column + pieces.len() - columns.len();
            pieces[column].end = pieces[last].end;
            pieces.drain(column + 1..=last);
            return Ok(());
        }
        let mut search = Search { aligner: self, columns, row, pieces, ways: HashMap::default(), work: 0 };
        let best = search.best(0, 0).filter(|_| search.work < MOST_WORK).ok_or(Misalignment::NoWay)?;
        if best.has_rival {
            return Err(Misalignment::SeveralWays);
        }
        let (mut fields, mut first) = (Vec::with_capacity(pieces.len()), 0);
        for column in 0..columns.len() {
            let next = search.best(column, first).ok_or(Misalignment::NoWay)?.next;
            fields.push(pieces[first].start..pieces[next - 1].end);
            first = next;
        }
        *pieces = fields;
        Ok(())
    }
}

impl Search<'_> {
    fn best(&mut self, index: usize, first: usize) -> Option<Way> {
        let Some(column) = self.columns.get(index) else { return (first == self.pieces.len()).then(Way::default) };
        if let Some(known) = self.ways.get(&(index, first)) {
            return *known;
        }
        let left = self.columns.len() - index - 1;
        let last = if self.aligner.stretches[index] { self.pieces.len() - left } else { first + 1 };
        let mut best: Option<Way> = None;
        for next in if left == 0 { last } else { first + 1 }..=last {
            if self.work >= MOST_WORK {
                return None;
            }
            let Some(way) = self.way(index, first, next) else { continue };
            best = Some(match best {
                Some(best) if best.oddness < way.oddness => best,
                Some(best) if best.oddness == way.oddness => {
                    let has_rival = best.has_rival || way.has_rival || best.digest != way.digest;
                    // A list of nodes more often holds a comma than the job name after it does.
                    Way { has_rival, ..if column.shape == FieldShape::Nodes { way } else { best } }
                }
                _ => way,
            });
        }
        self.ways.insert((index, first), best);
        best
    }

    /// The best way in which this column takes the pieces from `first` up to `next`.
    fn way(&mut self, index: usize, first: usize, next: usize) -> Option<Way> {
        let column = &self.columns[index];
        let text = &self.row[self.pieces[first].start..self.pieces[next - 1].end];
        self.work += 32 + if column.shape.is_typed_by_users() { 0 } else { text.len() };
        let text = if column.shape.is_typed_by_users() { text } else { text.trim_matches(' ') };
        let own = column.shape.oddness(text)?;
        let rest = self.best(index + 1, next)?;
        let is_new = is_name(column) && !self.aligner.familiar.contains(&digest((index, text)));
        let digest = if column.matters() { digest((text, rest.digest)) } else { rest.digest };
        Some(Way { oddness: own + u32::from(is_new) + rest.oddness, next, digest, has_rival: rest.has_rival })
    }
}
