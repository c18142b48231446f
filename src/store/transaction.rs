//! Builds the next generation beside the current one, and switches to it in one rename.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::column_batch::{COLUMN_BATCH_ROWS, ColumnBatch};
use super::file::{Encoder, Loaded, MAX_ROWS};
use super::lock::Lock;
use super::manifest::{FORMAT_VERSION, FileEntry, MANIFEST, Manifest, StoredTable};
use super::record::{FileGroup, Stored};
use super::safe_write::{sync_folder, write_synced};
use super::{CURRENT, GENERATIONS, Store, generations};
use crate::model::error::{ErrorContext, Result};
use crate::model::run::Run;
use crate::model::time::Window;

/// A replaced generation stays this long, for readers that are still in it.
const GRACE: Duration = Duration::from_secs(24 * 3600);
/// But no more than this many, so that frequent pulls do not fill the disk.
const MOST_REPLACED: usize = 12;

pub struct Transaction<'l> {
    lock: &'l Lock,
    base: Option<PathBuf>,
    staging: PathBuf,
    pub manifest: Manifest,
    /// The files that lie in `staging` rather than in `base`.
    written: BTreeSet<String>,
    serial: usize,
    /// `base` has an earlier format version.
    pub upgrades: bool,
}

impl<'l> Transaction<'l> {
    pub fn begin(lock: &'l Lock, base: Option<&Store>) -> Result<Self> {
        let staging = lock.root().join(GENERATIONS).join("staging");
        // Whatever a killed writer left here was never published.
        let _ = fs::remove_dir_all(&staging);
        fs::create_dir_all(&staging).context(|| format!("cannot create {}", staging.display()))?;
        let mut manifest = base.map(|store| store.manifest.clone()).unwrap_or_default();
        let upgrades = base.is_some_and(Store::needs_upgrade);
        for (name, state) in manifest.clusters.iter_mut().filter(|_| upgrades) {
            state.last_full_read = None;
            // Earlier versions did not keep what each delivery covered.
            if let Some(times) = base.and_then(|store| store.times(name)) {
                state.covered.add(Window::new(times.from, state.as_of));
            }
        }
        manifest.format_version = FORMAT_VERSION;
        manifest.generation = manifest.generation.max(generations(lock.root()).last().copied().unwrap_or(0)) + 1;
        let base = base.map(|store| store.folder.clone());
        Ok(Self { lock, base, staging, manifest, written: BTreeSet::new(), serial: 0, upgrades })
    }

    pub fn files(&self, table: StoredTable, cluster: &str) -> Vec<FileEntry> {
        self.manifest.files_of(table, cluster).cloned().collect()
    }

    pub fn is_new(&self, entry: &FileEntry) -> bool {
        self.written.contains(&entry.path)
    }

    pub fn load(&self, entry: &FileEntry) -> Result<Loaded> {
        Loaded::read(self.base.as_ref().filter(|_| !self.is_new(entry)).unwrap_or(&self.staging), entry)
    }

    pub fn rows<T: Stored>(&self, files: &[FileEntry]) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        for entry in files {
            rows.append(&mut self.load(entry)?.rows()?);
        }
        Ok(rows)
    }

    /// Writes `rows` to new files, each where it belongs.
    pub fn add<'r, T: Stored + 'r>(&mut self, cluster: &str, rows: impl IntoIterator<Item = &'r T>) -> Result<()> {
        let mut places = BTreeMap::<FileGroup, Vec<&T>>::new();
        rows.into_iter().for_each(|row| places.entry(row.place()).or_default().push(row));
        for (place, rows) in places {
            rows.chunks(MAX_ROWS).try_for_each(|rows| self.write(cluster, place, rows))?;
        }
        Ok(())
    }

    fn write<T: Stored>(&mut self, cluster: &str, place: FileGroup, rows: &[&T]) -> Result<()> {
        let mut encoder = Encoder::new::<T>(place)?;
        rows.chunks(COLUMN_BATCH_ROWS).try_for_each(|rows| encoder.write(&ColumnBatch::of(cluster, rows)?))?;
        self.add_file(cluster, encoder)
    }

    pub fn add_file(&mut self, cluster: &str, encoder: Encoder) -> Result<()> {
        self.serial += 1;
        let Encoder { table, place, rows, .. } = encoder;
        let path = format!("{}/{:06}-{:05}.parquet", place.folder(table), self.manifest.generation, self.serial);
        let (ranges, bytes) = (encoder.ranges.clone(), encoder.finish()?);
        write_synced(&self.prepare(&path)?, &bytes)?;
        self.written.insert(path.clone());
        let (cluster, kind, crc32) = (cluster.to_owned(), place.kind.to_owned(), crc32fast::hash(&bytes));
        self.manifest.files.push(FileEntry {
            path,
            table,
            cluster,
            kind,
            rows,
            bytes: bytes.len() as u64,
            crc32,
            ranges,
        });
        Ok(())
    }

    pub fn remove(&mut self, entry: &FileEntry) -> Result<()> {
        self.manifest.files.retain(|other| other.path != entry.path);
        if self.written.remove(&entry.path) {
            fs::remove_file(self.staging.join(&entry.path)).context(|| format!("cannot remove {}", entry.path))?;
        }
        Ok(())
    }

    /// Puts `rows` in the place of `files`.
    pub fn replace<T: Stored>(&mut self, cluster: &str, files: &[FileEntry], rows: &[T]) -> Result<()> {
        files.iter().try_for_each(|entry| self.remove(entry))?;
        self.add(cluster, rows)
    }

    /// Joins small files. Recent months wait until several have gathered, since rewriting them every night is slow.
    pub fn compact<T: Stored>(&mut self, cluster: &str) -> Result<()> {
        const SMALL: usize = 24_000;
        const GATHERED: usize = 8;
        let files = self.files(T::TABLE, cluster);
        let folders: BTreeSet<&str> = files.iter().map(FileEntry::folder).collect();
        let recent: Vec<&str> = folders.into_iter().rev().take(2).collect();
        let mut groups = BTreeMap::<(&str, &str), Vec<FileEntry>>::new();
        for entry in files.iter().filter(|entry| entry.rows < SMALL) {
            groups.entry((entry.folder(), &entry.kind)).or_default().push(entry.clone());
        }
        for ((folder, kind), mut small) in groups {
            if small.len() < GATHERED && recent.contains(&folder) && kind != super::record::OPEN {
                continue;
            }
            while small.len() > 1 {
                let sums = small.iter().scan(0, |sum, entry| {
                    *sum += entry.rows;
                    Some(*sum)
                });
                let fitting = sums.take_while(|&sum| sum <= MAX_ROWS).count();
                let joined: Vec<FileEntry> = small.drain(..fitting).collect();
                self.replace(cluster, &joined, &self.rows::<T>(&joined)?)?;
            }
        }
        Ok(())
    }

    /// Call `upgrade::commit` instead, which sees to the files of an earlier format version.
    pub fn commit_as_it_is(mut self) -> Result<Store> {
        // A glob that matches nothing is an error to most readers, so a store without runs has one empty file.
        self.manifest.files.retain(|entry| entry.rows > 0);
        if self.manifest.files.iter().all(|entry| entry.table != StoredTable::Jobs) {
            self.write::<Run>("", Run::default().place(), &[])?;
        }
        self.manifest.files.sort_by(|a, b| a.path.cmp(&b.path));
        let mut folders = BTreeSet::from([self.staging.clone()]);
        for entry in &self.manifest.files {
            let target = self.prepare(&entry.path)?;
            if let Some(base) = self.base.as_ref().filter(|_| !self.is_new(entry)) {
                link_or_copy(&base.join(&entry.path), &target)?;
            }
            folders.extend(target.ancestors().skip(1).take_while(|&folder| folder != self.staging).map(Path::to_owned));
        }
        self.manifest.write(&self.staging)?;
        folders.iter().try_for_each(|folder| sync_folder(folder))?;
        let root = self.lock.root();
        self.publish().context(|| format!("cannot commit to the store {}", root.display()))?;
        prune(root);
        Store::open(root)
    }

    fn publish(&self) -> std::result::Result<(), Box<dyn std::error::Error>> {
        let root = self.lock.root();
        let (current, link) = (root.join(CURRENT), root.join("current.new"));
        let name = Path::new(GENERATIONS).join(self.manifest.generation.to_string());
        let _ = fs::remove_file(&link);
        symlink(&name, &link)?;
        if self.base.is_none() {
            // The link comes first, so that no crash leaves a generation without one.
            fs::rename(&link, &current)?;
        }
        fs::rename(&self.staging, root.join(&name))?;
        sync_folder(&root.join(GENERATIONS))?;
        if self.base.is_some() {
            if !current.is_symlink() {
                // A copy has turned the link into a real folder, which a rename cannot replace.
                let aside = root.join(GENERATIONS).join((self.manifest.generation - 1).to_string());
                let _ = fs::remove_dir_all(&aside);
                fs::rename(&current, aside)?;
            }
            fs::rename(&link, &current)?;
        }
        Ok(sync_folder(root)?)
    }

    /// The place of `path` in the new generation, with its folder made.
    fn prepare(&self, path: &str) -> Result<PathBuf> {
        let target = self.staging.join(path);
        let folder = target.parent().unwrap_or(&self.staging);
        fs::create_dir_all(folder).context(|| format!("cannot create {}", folder.display()))?;
        Ok(target)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.staging);
    }
}

fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    let copy = |_| fs::copy(from, to).and_then(|_| fs::File::open(to)?.sync_all());
    let carried = fs::hard_link(from, to).or_else(copy).context(|| format!("cannot carry over {}", from.display()));
    carried.map_err(|error| error.hint("see that the disk has room, and run `sfair check`"))
}

/// Removes old generations. A failure costs only space, and the next commit tries again.
fn prune(root: &Path) {
    let folder = |number: u64| root.join(GENERATIONS).join(number.to_string());
    let age = |number| fs::metadata(folder(number).join(MANIFEST)).ok()?.modified().ok()?.elapsed().ok();
    let numbers = generations(root);
    for (index, pair) in numbers.windows(2).enumerate() {
        if index + 1 + MOST_REPLACED < numbers.len() || age(pair[1]).is_some_and(|replaced| replaced > GRACE) {
            let _ = fs::remove_dir_all(folder(pair[0]));
        }
    }
}
