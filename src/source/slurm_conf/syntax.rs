//! slurm.conf's syntax: lines of `Key=value`, with comments, continuations and `Include`.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::model::error::{Error, Result};
use crate::source::input::Input;

const MOST_INCLUDE_DEPTH: usize = 16;

/// One `Key=value`, with the key in lower case.
#[derive(Debug, Clone)]
pub struct Pair {
    pub key: String,
    pub value: String,
    pub place: String,
}

/// The pairs of one line; a partition's or node's line has many.
pub type ConfPairs = Vec<Pair>;

/// The last value that `line` gives any of `keys`.
pub fn value<'a>(line: &'a ConfPairs, keys: &[&str]) -> Option<&'a str> {
    line.iter().rfind(|pair| keys.contains(&pair.key.as_str())).map(|pair| pair.value.as_str())
}

/// The name that each line gives `key`, and its pairs behind those of the `DEFAULT` lines before it.
pub fn with_defaults<'a>(lines: &'a [ConfPairs], key: &str) -> Vec<(&'a str, ConfPairs)> {
    let (mut found, mut defaults) = (Vec::new(), ConfPairs::new());
    for line in lines.iter().filter(|line| line[0].key == key) {
        let whole = [defaults.as_slice(), line].concat();
        if line[0].value.eq_ignore_ascii_case("default") {
            defaults = whole;
        } else {
            found.push((line[0].value.as_str(), whole));
        }
    }
    found
}

/// A file with all that it includes.
#[derive(Default)]
pub struct ConfText {
    pub lines: Vec<ConfPairs>,
    /// For each line or included file that is left out.
    pub faults: Vec<Error>,
}

impl ConfText {
    pub fn read(path: &Path) -> Result<Self> {
        let mut source = Self::default();
        source.include(path, path.parent().unwrap_or(Path::new("")), 0)?;
        Ok(source)
    }

    /// Every relative `Include` starts from `folder`, which is that of the outermost file.
    fn include(&mut self, path: &Path, folder: &Path, depth: usize) -> Result<()> {
        if depth > MOST_INCLUDE_DEPTH {
            return Err(Error::new(format!("{} includes itself", path.display())));
        }
        let input = Input::open(path)?;
        let name = input.name.clone();
        self.split(&name, &input.into_text()?, folder, depth);
        Ok(())
    }

    pub fn split(&mut self, name: &str, text: &str, folder: &Path, depth: usize) {
        static PAIR: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?-u)([A-Za-z_][\w\[\]]*)[ \t]*=[ \t]*(?:"((?u:[^"])*)"|((?u:\S)*))"#)
                .expect("a valid pattern")
        });
        let mut joined = String::new();
        for (number, line) in text.lines().chain([""]).flat_map(|line| line.split('\r')).enumerate() {
            let line = line.replace("\\#", "\0");
            let line = line.split('#').next().unwrap_or_default().replace('\0', "#");
            if let Some(continued) = line.trim_end().strip_suffix('\\') {
                joined.push_str(continued);
                continue;
            }
            let line = std::mem::take(&mut joined) + &line;
            let place = format!("{name}:{}", number + 1);
            if let Some((word, file)) = line.trim().split_once(char::is_whitespace)
                && word.eq_ignore_ascii_case("include")
            {
                let cluster =
                    self.lines.iter().flatten().rfind(|pair| pair.key == "clustername").map_or("", |pair| &pair.value);
                let file = folder.join(file.trim().trim_matches('"').replace("%c", &cluster.to_lowercase()));
                // After a fault, files that include each other several times would be read without end.
                if (depth == 0 || self.faults.is_empty())
                    && let Err(error) = self.include(&file, folder, depth + 1)
                {
                    self.faults.push(error.at(&place));
                }
                continue;
            }
            let pairs = PAIR.captures_iter(&line).map(|found| Pair {
                key: found[1].to_lowercase(),
                value: found.get(2).or(found.get(3)).map_or("", |value| value.as_str()).to_owned(),
                place: place.clone(),
            });
            let pairs: ConfPairs = pairs.collect();
            if let Some(pair) = pairs.first().filter(|pair| pair.key.ends_with("name") && pair.value.contains('=')) {
                let error = Error::new(format!("'{}' is not a name", pair.value));
                self.faults.push(error.at(place).hint("is a name missing, or a quote misplaced?"));
                continue;
            }
            // scontrol spreads a partition over indented lines, where slurm.conf has one.
            let continues = |last: &ConfPairs| {
                last[0].key == "partitionname" && last.get(1).is_none_or(|pair| pair.key == "allowgroups")
            };
            match (pairs.first(), self.lines.last_mut()) {
                (None, _) => {}
                (Some(first), Some(last))
                    if line.starts_with([' ', '\t']) && first.key != "partitionname" && continues(last) =>
                {
                    last.extend(pairs)
                }
                _ => self.lines.push(pairs),
            }
        }
    }
}
