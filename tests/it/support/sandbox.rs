use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

/// A private folder in which sfair runs with a clean environment, and `store` as its store.
pub struct Sandbox {
    folder: tempfile::TempDir,
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `line` is split as a shell would. The only commands on `PATH` are those in the sandbox's `bin`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sfair"));
        command.args(shlex::split(line).unwrap()).current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        command.env("SFAIR_STORE", "store").env("TZ", "UTC").env("PATH", self.path("bin"));
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// The rows that a successful command prints.
    #[track_caller]
    pub fn rows(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --format json")).ok().rows()
    }

    /// Asks DuckDB, as an independent reader. `jobs` is a view of the store's runs through a plain glob.
    #[track_caller]
    pub fn duckdb(&self, sql: &str) -> Vec<Value> {
        let script = "import duckdb, json, sys
duckdb.sql(\"set timezone = 'UTC'; create view jobs as from read_parquet('store/current/jobs/**/*.parquet')\")
print(duckdb.sql(f'select coalesce(to_json(list(t)), json_array()) from ({sys.argv[1]}) t').fetchall()[0][0])";
        Ran::from(self.python().args(["-c", script, sql]).output().unwrap()).ok().rows()
    }

    /// The Python that `tests/run` sets up, with DuckDB, Polars and the rest of `tests/requirements.txt`.
    pub fn python(&self) -> Command {
        let python = super::project("target/python/bin/python");
        assert!(python.exists(), "run the tests with tests/run, which installs what they need");
        let mut command = Command::new(python);
        command.current_dir(self.folder.path());
        command
    }

    /// Every run, in a fixed order, to compare two stores by.
    pub fn all_runs(&self) -> Vec<Value> {
        self.duckdb("select * from jobs order by cluster, job_id, submit, start")
    }

    /// The name and content of every file that readers see, to show that a failure changed nothing.
    pub fn store_content(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let (mut files, mut folders) = (Vec::new(), vec![self.path("store/current")]);
        while let Some(folder) = folders.pop() {
            for path in std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path)
                } else {
                    files.push((path.clone(), std::fs::read(path).unwrap()))
                }
            }
        }
        files.sort();
        files
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Exit 2, with a message that has all of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) -> Self {
        assert!(!self.stderr.contains("a fault in sfair itself"), "{}", self.stderr);
        self.exits(2).notes(words)
    }

    /// Stdout has all of `words`, however its lines are wrapped.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        assert_has(&self.stdout, words);
        self
    }

    /// Stderr has all of `words`.
    #[track_caller]
    pub fn notes(self, words: &[&str]) -> Self {
        assert_has(&self.stderr, words);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        self.json().as_array().expect("an array of rows").clone()
    }
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for word in words {
        assert!(flat(text).contains(&flat(word)), "'{word}' is not in:\n{text}");
    }
}
