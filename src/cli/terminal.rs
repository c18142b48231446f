//! Results to stdout; everything else to stderr.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use regex::Regex;

use crate::model::error::{ErrorContext, Result};

/// Writes a result. A reader that has seen enough and closed the pipe is no error.
pub fn print(write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context(|| "cannot write the output"),
    }
}

pub fn print_text(text: &str) -> Result<()> {
    print(|out| writeln!(out, "{}", text.trim_end_matches('\n')))
}

pub fn print_json(answer: &impl serde::Serialize) -> Result<()> {
    print(|out| {
        serde_json::to_writer_pretty(&mut *out, answer)?;
        writeln!(out)
    })
}

/// Writes to stderr. A message can quote an argument or a setting, so passwords in URLs are taken out here, once.
pub fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{}", without_passwords(text));
}

pub fn without_passwords(text: &str) -> std::borrow::Cow<'_, str> {
    static PASSWORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(://[^:/@ \n]*):[^\n]*@").expect("a valid pattern"));
    if text.contains("://") { PASSWORD.replace_all(text, "$1:***@") } else { text.into() }
}

/// Sends sfair's own log to stderr. The libraries' logs stay off, since they could show a password.
pub fn start_log() {
    let started = Instant::now();
    env_logger::Builder::new()
        .filter_module(env!("CARGO_CRATE_NAME"), log::LevelFilter::Debug)
        .format(move |out, record| {
            let seconds = started.elapsed().as_secs_f64();
            writeln!(out, "[{seconds:.3}s] {}", without_passwords(&record.args().to_string()))
        })
        .init();
}

/// Prints each note once, however many clusters or variants give it.
pub fn notes<S: AsRef<str>>(notes: impl IntoIterator<Item = S>) {
    const WITHHELD: &str = "there are notes that may name others; to see them, leave out --private";
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    for note in notes {
        let note = if ARE_NOTES_WITHHELD.load(Ordering::Relaxed) { WITHHELD } else { note.as_ref() };
        if SAID.lock().is_ok_and(|mut said| said.insert(note.into())) {
            say(&format!("note: {note}"));
        }
    }
}

static ARE_NOTES_WITHHELD: AtomicBool = AtomicBool::new(false);

/// For an answer that goes to a user. A note is for the administrator, and can name any account or job.
pub fn withhold_notes() {
    ARE_NOTES_WITHHELD.store(true, Ordering::Relaxed);
}

/// A count of rows that is drawn only on a terminal.
pub fn progress(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg}: {human_pos} rows, {elapsed}").expect("a valid template");
    let bar = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(doing)
        .with_finish(indicatif::ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(120));
    }
    bar
}
