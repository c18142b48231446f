//! Writes one journal entry's changes to Slurm, and reads them back.
//!
//! Each change costs three round trips to slurmdbd, and that time is nearly all spent waiting.
//! So several `sacctmgr`s run at once, each with a batch of commands on its stdin.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::commands::{Command, commands};
use super::live::Live;
use super::rights;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::journal::{Journal, JournalEntry};
use crate::model::plan::{Change, Plan, Setting};
use crate::model::time::Time;
use crate::output::prose::some_of;
use crate::slurm;
use crate::store::lock::{BATCHES, Lock};
use crate::store::{Store, journal};

/// sacctmgr carries on after an error, so this bounds how far it gets past one.
const COMMANDS_PER_BATCH: usize = 16;

/// The right to change one cluster.
pub struct Writer<'a> {
    pub cluster: String,
    pub journal: Journal,
    lock: &'a Lock,
    generation: u64,
    now: Time,
    connections: usize,
}

impl<'a> Writer<'a> {
    pub fn new(lock: &'a Lock, store: &Store, cluster: &str, now: Time, connections: usize) -> Result<Self> {
        wait_for_orphans(&batch_folder(lock))?;
        let (journal, generation) = (store.journal(cluster)?, store.generation());
        Ok(Self { cluster: cluster.into(), journal, lock, generation, now, connections })
    }

    /// The journal's next entry.
    pub(super) fn entry(&self, plan_id: String, plan: Plan, undoes: Vec<u32>) -> JournalEntry {
        let number = self.journal.entries().last().map_or(1, |last| last.number + 1);
        let plan = plan.without_evidence();
        let by = rights::user_name().unwrap_or_default();
        JournalEntry { number, at: self.now, by, generation: self.generation, finished: false, undoes, plan_id, plan }
    }

    /// Makes those of the entry's changes that `live` lacks, and says how many. `way_out` is the hint after a failure half-way.
    pub(super) fn write(&mut self, mut entry: JournalEntry, live: &Live, way_out: &str) -> Result<usize> {
        let due: Vec<Change> = entry.plan.changes.iter().filter(|change| !live.has(change)).cloned().collect();
        if !due.is_empty() {
            rights::check(live, &due)?;
            journal::write(self.lock, &entry)?;
            let failure = self.run(&due, live).err();
            let after = Live::read(&self.cluster, &due).map_err(|error| {
                failure.clone().unwrap_or(error).at("cannot tell which changes were made").hint(way_out)
            })?;
            let missing: Vec<String> = due.iter().filter(|change| !after.has(change)).map(Change::subject).collect();
            if !missing.is_empty() {
                let unseen = || Error::new(format!("Slurm does not show the new {}", some_of(&missing, ", ")));
                let error = failure.unwrap_or_else(unseen);
                let is_untouched = due.iter().all(|change| after.value(change) == live.value(change));
                if is_untouched && self.journal.entries().iter().all(|known| known.number != entry.number) {
                    journal::remove(self.lock, &entry)?;
                    return Err(error.at("nothing was changed"));
                }
                let done = due.len() - missing.len();
                return Err(error.at(format!("stopped after {done} of {} changes", due.len())).hint(way_out));
            }
        }
        entry.finished = true;
        journal::write(self.lock, &entry)?;
        self.journal = self.journal.with(entry);
        Ok(due.len())
    }

    /// Writes one depth of the tree at a time. slurmdbd sends an account's new priority to the controller for its
    /// descendants too, and that update could overwrite a simultaneous change to one of them.
    fn run(&self, changes: &[Change], live: &Live) -> Result<()> {
        let mut waves = BTreeMap::<Option<usize>, Vec<&Change>>::new();
        for change in changes {
            let depth = (change.setting != Setting::Dampening).then(|| live.ancestors(&change.key()).count());
            waves.entry(depth).or_default().push(change);
        }
        for (index, wave) in waves.into_values().enumerate() {
            let commands = commands(&self.cluster, wave);
            // The first command goes alone: if it is refused, nothing has been changed.
            let (first, rest) = commands.split_at(usize::from(index == 0));
            self.run_together(first)?;
            self.run_together(rest)?;
        }
        Ok(())
    }

    fn run_together(&self, commands: &[Command]) -> Result<()> {
        let size = commands.len().div_ceil(self.connections).clamp(1, COMMANDS_PER_BATCH);
        let (batches, failure) = (Mutex::new(commands.chunks(size)), std::sync::OnceLock::new());
        let next = || batches.lock().ok().filter(|_| failure.get().is_none())?.next();
        std::thread::scope(|scope| {
            for worker in 0..self.connections.min(commands.len()) {
                let (file, failure) = (batch_folder(self.lock).join(worker.to_string()), &failure);
                scope.spawn(move || {
                    let ran = std::iter::from_fn(next).try_for_each(|batch| run_batch(batch, &file));
                    ran.map_err(|error| failure.set(error))
                });
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

fn batch_folder(lock: &Lock) -> PathBuf {
    lock.root().join(BATCHES)
}

/// The child's stdin is `file`, locked. It keeps that lock even if sfair is killed.
fn run_batch(batch: &[Command], file: &Path) -> Result<()> {
    let (words, lines) = match batch {
        [only] => (only.words(), String::new()),
        _ => (vec!["sacctmgr", "-i"], batch.iter().map(|command| command.words()[2..].join(" ") + "\n").collect()),
    };
    lines.lines().for_each(|line| log::debug!("to sacctmgr: {line}"));
    let open = || {
        fs::write(file, &lines)?;
        let input = File::open(file)?;
        input.lock_shared().map(|()| input)
    };
    let input = open().context(|| format!("cannot write {}", file.display()))?;
    let reply = slurm::run_with_input(words[0], &words[1..], input.into())?;
    fs::remove_file(file).context(|| format!("cannot remove {}", file.display()))?;
    if reply.succeeded {
        return Ok(());
    }
    let mut said: Vec<&str> = reply.stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    said.extend(reply.stdout.lines().map(str::trim).find(|&line| line == "Nothing modified"));
    said.dedup();
    let error = Error::new(format!("{} failed: {}", words[0], said[..said.len().min(3)].join("; ")));
    let is_denied = ["privilege", "permission", "Invalid user id"].iter().any(|word| reply.stderr.contains(word));
    Err(if is_denied { error.hint(rights::RIGHTS) } else { error })
}

/// The children of an sfair that was killed go on writing, and nothing that we read would hold until they end.
fn wait_for_orphans(folder: &Path) -> Result<()> {
    let wait = || -> std::io::Result<()> {
        fs::create_dir_all(folder)?;
        for file in fs::read_dir(folder)? {
            let path = file?.path();
            File::options().append(true).open(&path)?.lock()?;
            fs::remove_file(path)?;
        }
        Ok(())
    };
    wait().context(|| format!("cannot use {}", folder.display()))
}
