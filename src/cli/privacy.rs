//! A readable store shows everyone's jobs, whatever Slurm hides.

use std::os::unix::fs::PermissionsExt;

use crate::model::finding::{Finding, Severity};
use crate::store::Store;

/// The words of `PrivateData` for things that the store holds.
const STORED: [&str; 6] = ["accounts", "events", "jobs", "reservations", "usage", "users"];
const OTHERS_ENTER: u32 = 0o001;

/// `None` unless the cluster's `PrivateData` hides something, and the store's folder is open to everyone.
pub fn finding(store: &Store, cluster: &str) -> Option<Finding> {
    let private = &store.state(cluster).ok()?.settings.last().value.private_data;
    let hidden: Vec<&str> = STORED.into_iter().filter(|word| private.contains(*word)).collect();
    let mode = store.root().metadata().ok()?.permissions().mode();
    let root = store.root().display().to_string();
    (!hidden.is_empty() && mode & OTHERS_ENTER != 0).then(|| Finding {
        key: "readable-store".into(),
        severity: Severity::Warning,
        account: None,
        summary: format!(
            "Slurm has PrivateData={}, but the store shows everyone's jobs to any user.",
            hidden.join(",")
        ),
        evidence: format!("{root} has mode {:o}.", mode & 0o777),
        remedy: "Close the store, and set me_dir in the config file so that users keep `sfair me`.".into(),
        command: shlex::try_quote(&root).ok().map(|root| format!("chmod o-rwx {root}")),
    })
}

/// The same in one line.
pub fn warning(store: &Store, cluster: &str) -> Option<String> {
    let Finding { summary, remedy, command, .. } = finding(store, cluster)?;
    Some(format!("{cluster}: {summary} {remedy} To close it: {}", command.unwrap_or_default()))
}
