//! Reads the `#SBATCH` lines of a job script as sbatch does, and refuses what sbatch refuses.

mod options;
mod request;

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use self::options::{OptionValue, Spec};
use self::request::Asked;
use super::lines::quoted;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::request::Request;
use crate::model::settings::{Release, Settings};

const DIRECTIVE: &str = "#SBATCH";
/// Slurm's default for `max_script_size`.
const LARGEST_SCRIPT: u64 = 4 << 20;
const MOST_FAULTS_TOLD: usize = 20;

#[derive(Debug, Default, PartialEq)]
pub struct JobScript {
    pub request: Request,
    pub cluster: Option<String>,
    bytes: usize,
    /// Lines that look like directives, and that sbatch passes over.
    pub notes: Vec<String>,
    /// What the script asks for, and the request lacks.
    pub unchecked: Vec<String>,
    /// What only some releases refuse, with those releases.
    refused_in: Vec<(String, Range<Release>)>,
}

/// One argument of a directive.
struct Word {
    text: String,
    place: String,
}

/// `site_options` are the names of those that the site's plugins add. All bad lines are reported at once.
pub fn read(path: &Path, site_options: &[String]) -> Result<JobScript> {
    // The bytes are taken as they are: sbatch does not unpack a file, or drop a byte-order mark.
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "stdin".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    std::fs::File::open(if is_stdin { Path::new("/dev/stdin") } else { path })
        .and_then(|file| file.take(LARGEST_SCRIPT + 1).read_to_end(&mut bytes))
        .context(|| format!("cannot read {name}"))?;
    let text = String::from_utf8_lossy(&bytes);
    if !text.contains("#!") && !text.contains(DIRECTIVE) && !text.contains('\0') {
        let error = Error::new("this is not a job script, and sbatch refuses it: it has no #! line");
        return Err(error.at(name).hint("give a script, or --cpus and --time"));
    }
    check_form(&text).map_err(|error| refused(vec![error.at(&name)]))?;
    let (mut asked, mut faults) = (Asked::default(), Vec::new());
    asked.script.bytes = bytes.len();
    let mut words = header(&name, &text, &mut asked.script, &mut faults)?.into_iter().peekable();
    while let Some(word) = words.next() {
        let own = word.text.strip_prefix("--").and_then(|option| option.split('=').next());
        if own.is_some_and(|own| site_options.iter().any(|option| option.trim_start_matches('-') == own)) {
            words.next_if(|next| !word.text.contains('=') && !next.text.starts_with('-'));
            continue;
        }
        let taken = take(&word, &mut || words.next().map(|next| next.text), &mut asked);
        if let Err(error) = taken {
            faults.push(error.at(&word.place));
            // What follows an option that is not understood is most likely its value.
            while words.next_if(|next| next.place == word.place && !next.text.starts_with('-')).is_some() {}
        }
    }
    if faults.is_empty() { asked.finish().map_err(|error| refused(vec![error.at(name)])) } else { Err(refused(faults)) }
}

fn refused(faults: Vec<Error>) -> Error {
    let mut causes: Vec<&str> = faults.iter().take(MOST_FAULTS_TOLD).map(|fault| fault.cause.as_str()).collect();
    causes.extend((faults.len() > MOST_FAULTS_TOLD).then_some("and more"));
    let hint = faults.iter().find_map(|fault| fault.hint.clone());
    Error { cause: format!("sbatch refuses this script:\n{}", causes.join("\n")), hint }
}

fn check_form(text: &str) -> Result<()> {
    let (cause, hint) = match text {
        _ if text.len() as u64 > LARGEST_SCRIPT => ("it is larger than 4 MiB", "keep its data in a file of its own"),
        _ if text.contains('\0') => ("it has a NUL byte", "save it as plain text in UTF-8"),
        _ if text.starts_with('\u{feff}') => ("it begins with a byte-order mark", "save it as UTF-8 without one"),
        _ if !text.starts_with("#!") => ("it does not begin with #!", "make #!/bin/bash its very first line"),
        _ if text.contains("\r\n") => ("it has DOS line ends (\\r\\n)", "convert it with dos2unix"),
        _ => return Ok(()),
    };
    Err(Error::new(cause).hint(hint))
}

/// The words of all directives before the first command. sbatch reads them as one command line.
fn header(name: &str, text: &str, script: &mut JobScript, faults: &mut Vec<Error>) -> Result<Vec<Word>> {
    let (mut words, mut in_header) = (Vec::new(), true);
    for (index, line) in text.split('\n').enumerate() {
        let place = format!("{name}:{}", index + 1);
        match line.strip_prefix(DIRECTIVE).or(line.strip_prefix("#SLURM")) {
            Some(options) if in_header => match split(options) {
                Ok(found)
                    if found.first().is_some_and(|word| ["hetjob", "packjob"].contains(&&*word.to_lowercase())) =>
                {
                    let error = Error::new("this is a heterogeneous job").at(place);
                    return Err(error.hint("check each component as a script of its own"));
                }
                Ok(found) => words.extend(found.into_iter().map(|text| Word { text, place: place.clone() })),
                Err(error) => faults.push(error.at(place)),
            },
            _ if line.trim_start().to_uppercase().starts_with(DIRECTIVE) && script.notes.len() < MOST_FAULTS_TOLD => {
                let why = if in_header { "it must begin with #SBATCH" } else { "it follows the first command" };
                script.notes.push(format!("{place}: sbatch ignores this line, since {why}"));
            }
            _ if line.contains("\r#SBATCH") => {
                script.notes.push(format!("{place}: sbatch ignores the directives here, since \\r alone ends no line"));
            }
            _ => in_header &= line.trim_ascii().is_empty() || line.trim_ascii_start().starts_with('#'),
        }
    }
    let is_foreign = |line: &str| line.starts_with("#PBS") || line.starts_with("#BSUB");
    if text.lines().any(is_foreign) && words.iter().all(|word| word.text != "--ignore-pbs") {
        script.unchecked.push("sbatch also reads the #PBS and #BSUB lines, which are not taken into account".into());
    }
    Ok(words)
}

/// As a shell would, but `#` begins a comment even within a word, and so does a word that is empty.
fn split(line: &str) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote, mut is_begun) = (Vec::new(), String::new(), None, false);
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => word.extend(letters.next()),
            _ if quote == Some(letter) => quote = None,
            _ if quote.is_some() => word.push(letter),
            '"' | '\'' => (quote, is_begun) = (Some(letter), true),
            '#' => break,
            _ if !letter.is_ascii_whitespace() => word.push(letter),
            _ if !word.is_empty() => {
                words.push(std::mem::take(&mut word));
                is_begun = false;
            }
            _ if is_begun => break,
            _ => {}
        }
    }
    words.extend(Some(word).filter(|word| !word.is_empty()));
    if quote.is_none() { Ok(words) } else { Err(Error::new("a quote is not closed")) }
}

/// Takes `--time=5`, `--time 5`, `-t5`, `-t 5`, or several short options in one word, such as `-HOt5`.
fn take(word: &Word, next: &mut dyn FnMut() -> Option<String>, asked: &mut Asked) -> Result<()> {
    let mut give = |spec: Spec, flag: &str, attached: Option<&str>| {
        let value = match (spec.takes, attached) {
            (OptionValue::Nothing, Some(_)) => return Err(Error::new("it takes no value").at(flag)),
            (OptionValue::Value, None) => Some(next().ok_or_else(|| Error::new("it has no value").at(flag))?),
            _ => attached.map(String::from),
        };
        let too_early = |since| (format!("{}: Slurm has no {flag} before {since}", word.place), Release(0)..since);
        asked.script.refused_in.extend(spec.since.map(too_early));
        asked.take(spec.name, value.as_deref()).map_err(|error| error.at(flag))
    };
    if word.text.starts_with("--") {
        let (flag, value) = word.text.split_once('=').map_or((&*word.text, None), |(flag, value)| (flag, Some(value)));
        return give(options::long(&flag[2..])?, flag, value);
    }
    let letters = word.text.strip_prefix('-').filter(|letters| !letters.is_empty()).ok_or_else(|| {
        Error::new(format!("{} is not an option", quoted(&word.text)))
            .hint("write --name=value with plain hyphens and no blanks, and quote a value that has blanks")
    })?;
    for (at, letter) in letters.char_indices() {
        let (spec, flag) = (options::short(letter)?, format!("-{letter}"));
        if spec.takes != OptionValue::Nothing {
            return give(spec, &flag, Some(&letters[at + 1..]).filter(|rest| !rest.is_empty()));
        }
        give(spec, &flag, None)?;
    }
    Ok(())
}

impl JobScript {
    /// Fails if the site has set a `max_script_size` that the script exceeds.
    pub fn check_size(&self, settings: &Settings) -> Result<()> {
        let largest = settings.rules.scheduler_parameters.get("max_script_size").and_then(|size| size.parse().ok());
        match largest.filter(|&largest: &usize| self.bytes > largest) {
            Some(largest) => {
                let cause = format!("it has {} bytes, and the cluster's max_script_size is {largest}", self.bytes);
                Err(refused(vec![Error::new(cause).hint("keep its data in a file of its own")]))
            }
            None => Ok(()),
        }
    }

    /// Fails on what the cluster's release refuses. Where that is not known, such things are left unchecked.
    pub fn check_release(&mut self, release: Option<Release>) -> Result<()> {
        let mut faults = Vec::new();
        for (cause, releases) in std::mem::take(&mut self.refused_in) {
            match release {
                Some(release) if releases.contains(&release) => {
                    faults.push(Error::new(format!("{cause}, and the cluster runs {release}")));
                }
                Some(_) => {}
                None => self.unchecked.push(format!("{cause}, and the cluster's release is not known")),
            }
        }
        if faults.is_empty() { Ok(()) } else { Err(refused(faults)) }
    }
}
