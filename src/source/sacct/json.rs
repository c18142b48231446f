//! Cuts the jobs out of `sacct --json` one at a time, so that a file of any size takes little memory.

use std::io::BufRead;

use super::{advice, job};
use crate::model::error::{Error, Result};
use crate::model::steps::{self, Step};
use crate::source::input::{Input, unreadable};
use crate::source::lines::{LONGEST_LINE, RowCount, quoted, too_long};
use crate::source::outlet::Outlet;

/// Slurm's own output goes ten deep.
const DEEPEST: usize = 64;
/// Within the document, its list and an item of that.
const ITEM_DEPTH: usize = 3;
const STEP_DEPTH: usize = ITEM_DEPTH + 2;

#[derive(Default)]
struct Cutter {
    /// The brackets that are open.
    open: Vec<u8>,
    in_string: bool,
    is_escaped: bool,
    string_length: usize,
    /// The start of the last string, which is the key when a value opens.
    last_string: Vec<u8>,
    /// The key of the document's member that is being read.
    member: Vec<u8>,
    /// Within a job's steps. They can be most of the file, so they too are read one at a time.
    in_steps: bool,
    with_steps: bool,
    step: Vec<u8>,
    steps: Vec<Step>,
    unreadable: RowCount,
    item: Vec<u8>,
    item_line: usize,
    lines: usize,
    has_jobs: bool,
}

pub fn read(mut input: Input, with_steps: bool, outlet: &mut Outlet) -> Result<()> {
    let mut cutter = Cutter { with_steps, ..Cutter::default() };
    let place = |line: usize| format!("{}:{}", input.name, line + 1);
    loop {
        let bytes = input.reader.fill_buf().map_err(|error| unreadable(&error).at(place(cutter.lines)))?;
        if bytes.is_empty() {
            break;
        }
        for &byte in bytes {
            if cutter.take(byte).map_err(|error| error.at(place(cutter.lines)))? {
                cutter.deliver(&place(cutter.item_line), outlet)?;
            }
        }
        let length = bytes.len();
        input.reader.consume(length);
    }
    if !cutter.open.is_empty() {
        return Err(Error::new("the JSON is cut off").at(place(cutter.lines)).hint("make or copy the file again"));
    }
    if !cutter.has_jobs {
        return Err(Error::new(format!("{} has no list of jobs, so it is not from sacct", input.name)).hint(advice()));
    }
    outlet.notes.extend(cutter.unreadable.note("a step cannot be read", "what its job used is unknown"));
    Ok(())
}

impl Cutter {
    fn is_in_item(&self) -> bool {
        self.open.len() >= ITEM_DEPTH && (self.member == b"jobs" || self.member == b"errors")
    }

    fn is_in_step(&self) -> bool {
        self.with_steps && self.in_steps && self.open.len() >= STEP_DEPTH
    }

    fn end_step(&mut self) {
        let step =
            serde_json::from_str(&String::from_utf8_lossy(&self.step)).ok().and_then(|step| job::step(&step).ok());
        if step.is_none() {
            self.unreadable.add(format_args!("line {}", self.lines + 1));
        }
        self.steps.push(step.unwrap_or(Step { is_incomplete: true, ..Step::default() }));
        self.step.clear();
    }

    fn keep(&mut self, byte: u8) -> Result<()> {
        if self.is_in_item() && !self.in_steps {
            self.item.push(byte);
        } else if self.is_in_step() {
            self.step.push(byte);
        }
        if self.item.len().max(self.step.len()).max(self.string_length) > LONGEST_LINE {
            Err(too_long("value"))
        } else {
            Ok(())
        }
    }

    /// Whether this byte ends an item.
    #[inline]
    fn take(&mut self, byte: u8) -> Result<bool> {
        self.lines += usize::from(byte == b'\n');
        match byte {
            _ if self.in_string => {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                self.string_length += 1;
                if self.in_string && self.string_length <= 8 {
                    self.last_string.push(byte);
                }
            }
            b' ' | b'\t' | b'\r' | b'\n' => return Ok(false),
            b'{' | b'[' if byte == b'{' || !self.open.is_empty() => return self.enter(byte).map(|()| false),
            b'}' | b']' => return self.leave(byte),
            _ if self.open.is_empty() => return Err(Error::new("this is not JSON")),
            _ if self.open.len() == ITEM_DEPTH - 1 && self.member == b"jobs" && byte != b',' => {
                return Err(Error::new("the list of jobs holds something that is not a job"));
            }
            b'"' => {
                (self.in_string, self.string_length) = (true, 0);
                self.last_string.clear();
            }
            _ => {}
        }
        self.keep(byte).map(|()| false)
    }

    fn enter(&mut self, bracket: u8) -> Result<()> {
        self.open.push(bracket);
        match self.open.len() {
            2 => {
                self.member.clone_from(&self.last_string);
                self.has_jobs |= self.member == b"jobs";
            }
            ITEM_DEPTH => self.item_line = self.lines,
            depth if depth > DEEPEST => {
                return Err(Error::new(format!("the JSON is nested deeper than the limit of {DEEPEST} levels"))
                    .hint("is it the right file?"));
            }
            _ => {}
        }
        self.keep(bracket)?;
        self.in_steps |= self.open.len() == ITEM_DEPTH + 1 && self.last_string == b"steps";
        Ok(())
    }

    fn leave(&mut self, bracket: u8) -> Result<bool> {
        self.in_steps &= self.open.len() > ITEM_DEPTH + 1;
        self.keep(bracket)?;
        if self.is_in_step() && self.open.len() == STEP_DEPTH {
            self.end_step();
        }
        let ends_item = self.is_in_item() && self.open.len() == ITEM_DEPTH;
        match (self.open.pop(), bracket) {
            (Some(b'{'), b'}') | (Some(b'['), b']') => Ok(ends_item),
            _ => Err(Error::new(format!("this '{}' closes nothing, so the JSON is damaged", char::from(bracket)))),
        }
    }

    fn deliver(&mut self, place: &str, outlet: &mut Outlet) -> Result<()> {
        let parsed = serde_json::from_str::<serde_json::Value>(&String::from_utf8_lossy(&self.item));
        self.item.clear();
        // The parser's own line and column are those of the item without its blanks.
        let cause = |error: serde_json::Error| error.to_string().split(" at line").next().map(String::from);
        let item = parsed.map_err(|error| Error::new(format!("not valid JSON: {}", cause(error).unwrap_or_default())));
        let read = item.and_then(|item| match self.member.as_slice() {
            b"jobs" => job::decode(&item),
            _ => {
                let said = ["description", "error"].iter().find_map(|key| item[key].as_str()).unwrap_or_default();
                Err(Error::new(format!("sacct reports the error {}, so jobs may be missing", quoted(said))))
            }
        });
        let own = std::mem::take(&mut self.steps);
        match read {
            Ok((cluster, mut run)) => {
                if !own.is_empty() {
                    steps::sum_up(&own).give_to(&mut run);
                }
                outlet.run(&cluster, run)
            }
            Err(error) => (outlet.bad_row)(error.at(place)),
        }
    }
}
