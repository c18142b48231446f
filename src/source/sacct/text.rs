//! Gathers the lines of sacct's text into rows. A line break in a job's name spreads its row over several.

use super::fields::Field::{self, Account, AllocTRES, JobID, JobIDRaw, JobName, Submit, User};
use super::layout::Layout;
use super::row::{Decoded, SacctDecoder};
use super::steps::Gatherer;
use super::{Options, advice};
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::source::input::Input;
use crate::source::lines::{LONGEST_LINE, Line, RowCount, each_line, refuse_bare_returns, too_long};
use crate::source::outlet::Outlet;

/// A title or a pasted command may come before the header.
const MOST_LINES_BEFORE_HEADER: usize = 20;
const MOST_LINES_IN_ROW: usize = 2000;

/// What follows when a field is missing.
const WITHOUT: [(Field, &str); 6] = [
    (AllocTRES, "billing is not known, and GPUs may not be"),
    (User, "runs are charged to their accounts alone"),
    (Account, "runs are charged as if their users were directly under the root"),
    (JobID, "the tasks of an array count twice if they also come in a file without JobIDRaw; give both fields"),
    (
        JobIDRaw,
        "the tasks of an array share their array's job_id, and count twice if they also come in a file without JobID; \
         give both fields",
    ),
    (Submit, "waits are not known"),
];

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
    decoder: SacctDecoder<'r>,
    layout: Layout,
    /// The last job, which the next lines may continue or give steps.
    held: Option<(Text, Run)>,
    steps: Gatherer,
    follows_row: bool,
    follows_step: bool,
    has_jobs: bool,
    has_steps: bool,
    fragment: Option<Fragment>,
    continued: RowCount,
}

pub fn read(mut input: Input, options: &Options, outlet: &mut Outlet) -> Result<()> {
    let name = input.name.clone();
    let (layout, header) = first_layout(&input.head()?, &name, options)?;
    let mut reader = Reader {
        options,
        outlet,
        decoder: SacctDecoder::new(options.zones, options.with_steps),
        layout,
        held: None,
        steps: Gatherer::default(),
        follows_row: false,
        follows_step: false,
        has_jobs: false,
        has_steps: false,
        fragment: None,
        continued: RowCount::default(),
    };
    each_line(input, |line| if line.number > header { reader.line(line) } else { Ok(()) })?;
    if reader.has_steps && !reader.has_jobs {
        return Err(Error::new(format!("{name} has only steps, with ids such as 12.0, and no jobs"))
            .hint("if a spreadsheet has added the .0, import the file as sacct wrote it"));
    }
    reader.finish()
}

/// The layout that a file begins with, and the line of its header; 0 if it has none.
fn first_layout(head: &str, name: &str, options: &Options) -> Result<(Layout, usize)> {
    refuse_bare_returns(name, head)?;
    let lines = || head.lines().take(MOST_LINES_BEFORE_HEADER);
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
            Ok(row) => return self.accept(row),
            Err(fault) => fault,
        };
        if let Some(layout) = Layout::of_header(line.text, self.options.delimiter) {
            self.hold(None)?;
            self.note_missing_fields();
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
        // It can be the first line of a step, so the job before it stays held.
        self.drop_fragment()?;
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
        self.fragment = None;
        self.accept(row).map(|()| true)
    }

    fn continue_last_field(&mut self, line: Line) -> bool {
        let last = self.layout.columns.last().filter(|last| self.follows_row && last.shape.is_typed_by_users());
        let Some(last) = last else { return false };
        if let Some((_, run)) = self.held.as_mut().filter(|(_, run)| run.job_name.len() < LONGEST_LINE)
            && last.field == Some(JobName)
            && !self.follows_step
        {
            run.job_name.extend(["\n", line.text]);
        }
        // A command of several lines is usual, and none of its later lines is kept.
        if last.field != Some(Field::SubmitLine) {
            self.continued.add(format_args!("{} at {line}", last.name));
        }
        true
    }

    /// Takes a row that was read.
    fn accept(&mut self, Decoded { run, measured }: Decoded) -> Result<()> {
        self.follows_step = run.is_none();
        self.has_jobs |= !self.follows_step;
        self.has_steps |= self.follows_step;
        if !self.follows_step {
            return self.hold(run).map(|()| self.steps.begin(measured));
        }
        self.drop_fragment()?;
        if let Some(measured) = measured {
            self.steps.add(self.held.as_ref().map(|(_, run)| run), measured);
        }
        Ok(())
    }

    /// Passes on what came before `row`.
    fn hold(&mut self, row: Option<(Text, Run)>) -> Result<()> {
        self.drop_fragment()?;
        let Some((cluster, mut run)) = std::mem::replace(&mut self.held, row) else { return Ok(()) };
        self.steps.end(&mut run);
        self.outlet.run(&cluster, run)
    }

    /// Reports the lines that never became a row.
    fn drop_fragment(&mut self) -> Result<()> {
        self.follows_row = true;
        let Some(fragment) = self.fragment.take() else { return Ok(()) };
        self.steps.miss_a_row();
        (self.outlet.bad_row)(fragment.fault)
    }

    fn note_missing_fields(&mut self) {
        for (field, consequence) in WITHOUT.iter().filter(|(field, _)| !self.layout.has(&[*field])) {
            let note = format!("the input has no {field:?}, so {consequence}");
            // A log that is appended to can repeat its header many times.
            if !self.outlet.notes.contains(&note) {
                self.outlet.notes.push(note);
            }
        }
    }

    fn finish(mut self) -> Result<()> {
        self.hold(None)?;
        self.note_missing_fields();
        let continued = self.continued.note("a line is not a row", "it is read as the rest of the field before it");
        self.outlet.notes.extend(continued.into_iter().chain(self.decoder.notes()).chain(self.steps.notes()));
        Ok(())
    }
}
