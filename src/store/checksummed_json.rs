//! JSON files that no pull can bring back. Each begins with a checksum of the rest, since a changed digit is still JSON.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::readers::Readers;
use super::safe_write;
use super::version::refuse_newer;
use crate::model::error::{Error, ErrorContext, Result};

const OPENING: &str = r#"{"crc32":""#;

/// What stands in the place of the object's opening brace.
fn seal(rest: &[u8]) -> String {
    format!(r#"{OPENING}{:08x}","#, crc32fast::hash(rest))
}

/// `value` must become an object.
pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(value).context(|| format!("cannot encode {}", path.display()))?;
    // The folder around it says who may read it.
    safe_write::replace(path, &[seal(&json[1..]).as_bytes(), &json[1..]].concat(), Readers::Everyone)
}

/// A file without a checksum is read as it is. `T` must deny unknown fields, or a damaged checksum would pass for none.
pub fn read<T: DeserializeOwned>(path: &Path, version: u32, remedy: &str) -> Result<T> {
    let mut json = std::fs::read(path).context(|| format!("cannot read {}", path.display()))?;
    refuse_newer(path, &json, version)?;
    let damaged = |cause: &str| Error::new(format!("{} is damaged: {cause}", path.display())).hint(remedy);
    if json.starts_with(OPENING.as_bytes()) {
        let (found, rest) = json.split_at(seal(&[]).len().min(json.len()));
        if found != seal(rest).as_bytes() {
            return Err(damaged("its content does not match its checksum"));
        }
        json = [b"{", rest].concat();
    }
    serde_json::from_slice(&json).map_err(|error| damaged(&error.to_string()))
}
