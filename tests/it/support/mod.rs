//! What the tests share: a sandbox to run sfair in, the recordings, a private MariaDB and a live Slurm.

mod lab;
mod mariadb;
mod recording;
mod sandbox;

use std::path::{Path, PathBuf};

pub use lab::Lab;
pub use mariadb::{Database, Server};
pub use recording::{Recording, Snapshot, gunzip, psv};
pub use sandbox::{Ran, Sandbox};
use serde_json::Value;

/// A path within the project.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Says that this machine cannot run a test. It goes past the test runner's capture, so that it is seen.
pub fn skipped(why: &str) {
    use std::io::Write;
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or_default());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Skips a test for want of something that `tests/run` would have installed. Under `.ci/run` that is a failure.
pub fn not_installed(why: &str) {
    assert!(std::env::var_os("SFAIR_NO_SKIPS").is_none(), "{why}, although this machine could run the test");
    skipped(why);
}

/// Other people's files, which are read where they lie and are not part of the project.
pub fn public(path: &str) -> Option<PathBuf> {
    let folder = project("../shared/public");
    if !folder.exists() {
        skipped("../shared/public is not there");
        return None;
    }
    Some(folder.join(path))
}

/// The one row that has all of these text values.
#[track_caller]
pub fn row<'a>(rows: &'a [Value], values: &[(&str, &str)]) -> &'a Value {
    let found: Vec<&Value> =
        rows.iter().filter(|row| values.iter().all(|(column, value)| row[column] == *value)).collect();
    assert_eq!(found.len(), 1, "rows with {values:?} in {rows:#?}");
    found[0]
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    if value == "inf" { f64::INFINITY } else { value.as_f64().unwrap_or_else(|| panic!("{value} is not a number")) }
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!((number(value) - expected).abs() <= tolerance, "{value} is not within {tolerance} of {expected}");
}
