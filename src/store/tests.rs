//! The store's invariants, through its one way in.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use tempfile::TempDir;

use super::intake::Intake;
use super::lock::Lock;
use super::manifest::StoredTable;
use super::merge::{Merge, Terms};
use super::readers::Readers;
use super::{SettingsUpdate, Store, check, readings};
use crate::model::delivery::SourceBatch;
use crate::model::error::Result;
use crate::model::pbs::PbsSettings;
use crate::model::reading::Reading;
use crate::model::run::{Run, Source};
use crate::model::settings::Settings;
use crate::model::time::{DAY, Time};
use crate::model::tiny;

/// 1 March 2026.
const MARCH: i64 = 1_772_323_200;

fn waiting(job_id: i64, day: i64) -> Run {
    let (job_label, submit) = (job_id.to_string().into(), Some(Time(MARCH + day * DAY)));
    Run { job_id, job_label, account: "a".into(), user: "ann".into(), submit, source: Source::Sacct, ..Run::default() }
}

fn ended(job_id: i64, day: i64) -> Run {
    let run = waiting(job_id, day);
    Run { start: run.submit.map(|submit| submit + 60), end: run.submit.map(|submit| submit + 600), ..run }
}

fn lock(folder: &TempDir) -> Lock {
    Lock::acquire(folder.path(), Readers::Owner).unwrap()
}

fn import(folder: &TempDir, runs: &[Run], as_of: Option<Time>) -> Result<Store> {
    let (lock, base) = (lock(folder), Store::open_if_present(folder.path())?);
    let mut merge = Merge::begin(&lock, base.as_ref())?;
    let mut intake = Intake::new(base.as_ref(), |cluster, batch| merge.take(cluster, batch));
    intake.take("tiny", SourceBatch::Runs(runs.to_vec()))?;
    intake.finish()?;
    let settings = SettingsUpdate::default();
    let terms = Terms { zone: Tz::UTC, as_of, settings, settings_from: None, slurmdbd_private_data: None };
    Ok(merge.commit(Time(MARCH), &BTreeMap::from([("tiny".into(), terms)]))?.0)
}

fn runs(store: &Store) -> Vec<Run> {
    let mut runs: Vec<Run> = store.rows("tiny").unwrap();
    runs.sort_by_key(|run| (run.job_id, run.submit));
    runs
}

fn files(store: &Store) -> Vec<String> {
    store.files(StoredTable::Jobs, "tiny").map(|entry| entry.path.clone()).collect()
}

#[test]
fn runs_that_come_again_are_stored_once_and_no_file_is_rewritten() {
    let (folder, given) = (TempDir::new().unwrap(), [ended(1, 0), waiting(2, 1), ended(3, 40)]);
    let first = import(&folder, &[given.clone(), given.clone()].concat(), None).unwrap();
    let second = import(&folder, &given, None).unwrap();
    assert_eq!((runs(&second), files(&second)), (given.to_vec(), files(&first)));
}

#[test]
fn a_run_only_moves_forward_in_whichever_order_it_is_seen() {
    for sightings in [[waiting(1, 0), ended(1, 0)], [ended(1, 0), waiting(1, 0)]] {
        let folder = TempDir::new().unwrap();
        let [_, store] = sightings.map(|run| import(&folder, &[run], None).unwrap());
        assert_eq!((runs(&store), store.open_runs("tiny").unwrap()), (vec![ended(1, 0)], Vec::new()));
    }
}

#[test]
fn a_job_id_that_is_used_again_is_another_run() {
    let folder = TempDir::new().unwrap();
    import(&folder, &[ended(1, 0)], None).unwrap();
    assert_eq!(runs(&import(&folder, &[ended(1, 90)], None).unwrap()), [ended(1, 0), ended(1, 90)]);
}

#[test]
fn the_later_sighting_by_squeue_stays_whole() {
    let seen =
        |at: i64, reason: &str| Run { seen_waiting: Some(Time(at)), seen_reason: reason.into(), ..waiting(1, 0) };
    let folder = TempDir::new().unwrap();
    let [.., store] = [seen(MARCH + 9, ""), seen(MARCH + 5, "Priority"), ended(1, 0)]
        .map(|run| import(&folder, &[run], None).unwrap());
    assert_eq!(runs(&store), [Run { seen_waiting: Some(Time(MARCH + 9)), ..ended(1, 0) }]);
}

#[test]
fn a_refused_commit_changes_nothing_and_a_reader_keeps_its_generation() {
    let folder = TempDir::new().unwrap();
    let reader = import(&folder, &[waiting(1, 0)], None).unwrap();
    assert!(import(&folder, &[ended(1, 0)], Some(Time(MARCH + 3000 * DAY))).is_err());
    assert_eq!(runs(&Store::open(folder.path()).unwrap()), [waiting(1, 0)]);
    import(&folder, &[ended(1, 0)], None).unwrap();
    assert_eq!(runs(&reader), [waiting(1, 0)]);
}

#[test]
fn many_small_imports_leave_few_files() {
    let folder = TempDir::new().unwrap();
    let store =
        (1..=60).map(|job_id| import(&folder, &[ended(job_id, 0)], None).unwrap()).fold(None, |_, last| Some(last));
    let store = store.unwrap();
    assert!(runs(&store).len() == 60 && files(&store).len() < 15, "{:?}", files(&store));
    assert!(super::generations(folder.path()).len() < 15);
}

#[test]
fn a_changed_byte_is_found_and_a_repair_drops_only_its_file() {
    let folder = TempDir::new().unwrap();
    let store = import(&folder, &[ended(1, 0), ended(2, 40)], None).unwrap();
    let march = folder.path().join("current").join(&files(&store)[0]);
    let mut bytes = std::fs::read(&march).unwrap();
    bytes[20] ^= 1;
    std::fs::write(march, bytes).unwrap();
    assert_eq!(check::check(folder.path()).unwrap().faults.len(), 1);
    check::repair(&lock(&folder)).unwrap();
    assert_eq!(runs(&Store::open(folder.path()).unwrap()), [ended(2, 40)]);
}

#[test]
fn of_old_pbsfs_listings_each_months_first_stays() {
    let (folder, mut cluster) = (TempDir::new().unwrap(), tiny::cluster("a=1 ann@a=1"));
    cluster.settings.values_mut().for_each(|settings| *settings = Settings::of_pbs(PbsSettings::default()));
    let lock = lock(&folder);
    for day in (0..=100).step_by(10) {
        let raw_usage = vec![0.0; cluster.roster.histories().len()];
        readings::adopt(&lock, &cluster, &Reading { at: Time(MARCH + day * DAY), raw_usage, tres: [].into() }).unwrap();
    }
    let kept = readings::load(folder.path(), "tiny", &cluster.roster).unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|reading| (reading.at.0 - MARCH) / DAY)), [0, 40, 70, 80, 90, 100]);
}
