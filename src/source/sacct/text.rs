//! Gathers the lines of sacct's text into rows. A line break in a job's name spreads its row over several.

use super::fields::Field::{Account, AllocTRES, JobIDRaw, JobName, Submit, User};
use super::layout::Layout;
use super::row::Decoder;
use super::{Options, advice};
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::source::input::Input;
use crate::source::lines::{LONGEST_LINE, Line, Tally, each_line, too_long};
use crate::source::outlet::Outlet;

/// A title or a pasted command may come before the header.
const MOST_LINES_BEFORE_HEADER: usize = 20;
const MOST_LINES_IN_ROW: usize = 2000;

/// The first lines of a row, or else a bad row.
struct Fragment {
    text: String,
    lines: usize,
    resembles_row: bool,
    /// Why its first line alone could not be read.
    fault: Error,
}

impl Fragment {
    /// Each further line has the whole of it read again, so the bound is on both.
    fn has_room(&self) -> bool {
        self.lines < MOST_LINES_IN_ROW && self.lines * self.text.len() < 8 * LONGEST_LINE
    }
}

struct Reader<'r, 'a, 's> {
    options: &'r Options<'r>,
    outlet: &'r mut Outlet<'a, 's>,
    decoder: Decoder<'r>,
    layout: Layout,
    /// The last row, which the next line may continue.
    held: Option<(Text, Run)>,
    follows_row: bool,
    /// False while every row has been a step.
    has_jobs: Option<bool>,
    fragment: Option<Fragment>,
    continued: Tally,
}

pub fn read(mut input: Input, options: &Options, outlet: &mut Outlet) -> Result<()> {
    let name = input.name.clone();
    let (layout, header) = first_layout(&input.head()?, &name, options)?;
    let decoder = Decoder::new(options.zones);
    let (held, fragment, continued) = Default::default();
    let mut reader =
        Reader { options, outlet, decoder, layout, held, follows_row: false, has_jobs: None, fragment, continued };
    each_line(input, |line| if line.number > header { reader.line(line) } else { Ok(()) })?;
    if reader.has_jobs == Some(false) {
        return Err(Error::new(format!("{name} has only steps, with ids such as 12.0, and no jobs"))
            .hint("if a spreadsheet has added the .0, import the file as sacct wrote it"));
    }
    reader.finish()
}

/// The layout that a file begins with, and the line of its header; 0 if it has none.
fn first_layout(head: &str, name: &str, options: &Options) -> Result<(Layout, usize)> {
    let ending = if head.contains('\n') { '\n' } else { '\r' };
    let lines = || head.split(ending).take(MOST_LINES_BEFORE_HEADER);
    for (index, line) in lines().enumerate() {
        let Some(layout) = Layout::of_header(line, options.delimiter) else { continue };
        let layout = layout.map_err(|error| error.at(format!("{name}:{}", index + 1)))?;
        let is_row = |line: &str| {
            let filled = line.split(&layout.dialect.delimiter).filter(|field| !field.trim().is_empty());
            filled.count() * 2 > layout.columns.len() && !line.contains("sacct ")
        };
        if !lines().take(index).any(is_row) {
            return Ok((layout, index + 1));
        }
    }
    match options.columns {
        [] if head.trim().is_empty() => Err(Error::new(format!("{name} is empty")).hint(advice())),
        [] => Err(Error::new(format!("{name}:1: this is not a header of sacct's fields"))
            .hint(format!("if the file has none, name its columns with --fields; or {}", advice()))),
        columns => Ok((Layout::of_rows(columns, head, options.delimiter).map_err(|error| error.at("--fields"))?, 0)),
    }
}

impl Reader<'_, '_, '_> {
    fn line(&mut self, line: Line) -> Result<()> {
        let starts_free = self.layout.columns[0].shape.is_typed_by_users();
        let begins_name = starts_free && self.fragment.as_ref().is_some_and(|fragment| !fragment.resembles_row);
        if begins_name && self.extend(line)? {
            return Ok(());
        }
        let fault = match self.layout.read(line.text, &mut self.decoder) {
            Ok(row) => {
                self.has_jobs = Some(row.is_some()).max(self.has_jobs);
                return self.hold(row);
            }
            Err(fault) => fault,
        };
        if let Some(layout) = Layout::of_header(line.text, self.options.delimiter) {
            self.hold(None)?;
            (self.layout, self.follows_row) = (layout.map_err(|error| error.at(line))?, false);
            return Ok(());
        }
        if self.extend(line)? {
            return Ok(());
        }
        let resembles_row = self.layout.resembles_row(line.text, line.is_ended);
        if let Some(fragment) = self.fragment.as_mut().filter(|fragment| !resembles_row && fragment.has_room()) {
            fragment.text.extend(["\n", line.text]);
            fragment.lines += 1;
            return if fragment.text.len() > LONGEST_LINE { Err(too_long("row").at(line)) } else { Ok(()) };
        }
        if self.layout.dialect.is_blank(line.text)
            || (self.fragment.is_none() && !resembles_row && self.continue_last_field(line))
        {
            return Ok(());
        }
        self.hold(None)?;
        self.fragment = Some(Fragment { text: line.text.into(), lines: 1, resembles_row, fault: fault.at(line) });
        // Only free text can hold a line break.
        let may_go_on = self.layout.columns.iter().any(|column| column.shape.is_typed_by_users());
        if may_go_on { Ok(()) } else { self.hold(None) }
    }

    /// Whether `line` completes the fragment.
    fn extend(&mut self, line: Line) -> Result<bool> {
        let can_end_row = line.text.contains(&self.layout.dialect.delimiter) || line.text.contains('"');
        let Some(fragment) = self.fragment.as_ref().filter(|_| can_end_row) else { return Ok(false) };
        let joined = format!("{}\n{}", fragment.text, line.text);
        let Ok(row) = self.layout.read(&joined, &mut self.decoder) else { return Ok(false) };
        (self.fragment, self.has_jobs) = (None, Some(row.is_some()).max(self.has_jobs));
        self.hold(row).map(|()| true)
    }

    fn continue_last_field(&mut self, line: Line) -> bool {
        let last = self.layout.columns.last().filter(|last| self.follows_row && last.shape.is_typed_by_users());
        let Some(last) = last else { return false };
        if let Some((_, run)) = self.held.as_mut().filter(|(_, run)| run.job_name.len() < LONGEST_LINE)
            && last.field == Some(JobName)
        {
            run.job_name.extend(["\n", line.text]);
        }
        self.continued.add(format_args!("{} at {line}", last.name));
        true
    }

    /// Passes on what came before `row`.
    fn hold(&mut self, row: Option<(Text, Run)>) -> Result<()> {
        self.follows_row = true;
        if let Some(fragment) = self.fragment.take() {
            (self.outlet.bad_row)(fragment.fault)?;
        }
        std::mem::replace(&mut self.held, row).map_or(Ok(()), |(cluster, run)| self.outlet.run(&cluster, run))
    }

    fn finish(mut self) -> Result<()> {
        self.hold(None)?;
        let lacks = [
            (AllocTRES, "AllocTRES, so billing is not known, and GPUs may not be"),
            (User, "User, so runs are charged to their accounts alone"),
            (Account, "Account, so runs are charged as if their users were directly under the root"),
            (JobIDRaw, "JobIDRaw, so the tasks of an array share their array's job_id"),
            (Submit, "Submit, so waits are not known"),
        ];
        let lacking = lacks.iter().filter(|(field, _)| !self.layout.has(&[*field]));
        let continued = self.continued.note("a line is not a row", "it is read as the rest of the field before it");
        let notes = lacking.map(|(_, what)| format!("the input has no {what}")).chain(continued);
        self.outlet.notes.extend(notes.chain(self.decoder.notes()));
        Ok(())
    }
}
