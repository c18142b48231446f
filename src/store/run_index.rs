//! Finds the runs of a batch that could be the same as another run.

use std::collections::BTreeSet;
use std::iter::successors;

use foldhash::HashMap;

use crate::model::run::Run;
use crate::model::run_fields::RunFields;
use crate::model::time::{HOUR, Time};

/// A key's first runs are simply walked through. A job that was requeued more often has the rest sorted by time.
const MOST_WALKED: u8 = 8;
/// How far the two passes of a repeated local time lie apart, in any time zone.
const CLOCK_CHANGES: [i64; 7] = [0, HOUR, -HOUR, HOUR / 2, -HOUR / 2, 2 * HOUR, -2 * HOUR];

/// What a run is looked up by. Tasks are kept apart, since a whole array of them can share one id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Job(i64),
    TaskWithId(i64),
    Task(i64, i64),
}

impl Key {
    /// Where a run is filed.
    fn of(run: &Run) -> [Option<Self>; 2] {
        match run.task() {
            Some((array, index)) => [Some(Self::Task(array, index)), Some(Self::TaskWithId(run.job_id))],
            None => [Some(Self::Job(run.job_id)), None],
        }
    }

    /// Where the rows that could be the same run are filed.
    fn akin(run: &impl RunFields) -> [Self; 2] {
        match run.array_job_id().zip(run.array_task_id()) {
            Some((array, index)) => [Self::Task(array, index), Self::Job(run.job_id())],
            None => [Self::Job(run.job_id()), Self::TaskWithId(run.job_id())],
        }
    }
}

/// One of the runs under a key.
#[derive(Clone, Copy)]
struct Link {
    place: u32,
    previous: Option<u32>,
    /// How many there are up to this one.
    count: u8,
}

/// Runs are known by their places in the batch.
#[derive(Default)]
pub struct RunIndex {
    newest: HashMap<Key, u32>,
    links: Vec<Link>,
    /// The runs beyond `MOST_WALKED`, by submit time and start, and by start alone.
    by_submit: BTreeSet<(Key, Option<Time>, Option<Time>, u32)>,
    by_start: BTreeSet<(Key, Option<Time>, u32)>,
    is_keyed_by_start: bool,
}

impl RunIndex {
    pub fn add(&mut self, run: &Run, place: usize) {
        self.is_keyed_by_start |= run.is_keyed_by_start();
        for key in Key::of(run).into_iter().flatten() {
            let previous = self.newest.get(&key).copied();
            let count = previous.map_or(0, |link| self.links[link as usize].count);
            if count < MOST_WALKED {
                self.newest.insert(key, self.links.len() as u32);
                self.links.push(Link { place: place as u32, previous, count: count + 1 });
            } else {
                self.by_submit.insert((key, run.submit, run.start, place as u32));
                self.by_start.insert((key, run.start, place as u32));
            }
        }
    }

    /// Follows a run that has learnt its task or its times from another sighting.
    pub fn update(&mut self, before: &Run, after: &Run, place: usize) {
        let mut was_sorted = false;
        for key in Key::of(before).into_iter().flatten() {
            was_sorted |= self.by_submit.remove(&(key, before.submit, before.start, place as u32));
            self.by_start.remove(&(key, before.start, place as u32));
        }
        if was_sorted || Key::of(before) != Key::of(after) {
            self.add(after, place);
        }
    }

    /// The first place that `accept` takes, among those whose run could be the same as `run`.
    pub fn find(&self, run: &impl RunFields, accept: impl Fn(usize) -> bool) -> Option<usize> {
        let accept = |place: &u32| accept(*place as usize);
        let link = |link: u32| self.links[link as usize];
        for key in Key::akin(run) {
            let Some(newest) = self.newest.get(&key).copied().map(link) else { continue };
            let sorted = if newest.count == MOST_WALKED { self.find_sorted(key, run, accept) } else { None };
            let walked = || successors(Some(newest), |one| one.previous.map(link)).map(|one| one.place).find(accept);
            if let Some(place) = sorted.or_else(walked) {
                return Some(place as usize);
            }
        }
        None
    }

    /// Two sightings of a run agree in their submit time or else in their start, as far as both know it.
    fn find_sorted(&self, key: Key, run: &impl RunFields, accept: impl Fn(&u32) -> bool + Copy) -> Option<u32> {
        const LAST: Option<Time> = Some(Time(i64::MAX));
        let between = |(first_submit, first_start), (last_submit, last_start)| {
            let range = (key, first_submit, first_start, 0)..=(key, last_submit, last_start, u32::MAX);
            self.by_submit.range(range).rev().map(|entry| entry.3).find(accept)
        };
        let started = |start| {
            self.by_start.range((key, start, 0)..=(key, start, u32::MAX)).rev().map(|entry| entry.2).find(accept)
        };
        let (submit, start) = (run.submit(), run.start());
        if start.is_some() && (submit.is_none() || self.is_keyed_by_start) {
            return started(start).or_else(|| started(None));
        }
        let Some(submit) = submit else { return between((None, None), (LAST, LAST)) };
        let submitted = |shift| between((Some(submit + shift), None), (Some(submit + shift), LAST));
        CLOCK_CHANGES.into_iter().find_map(submitted).or_else(|| match start {
            Some(_) => between((None, start), (None, start)).or_else(|| between((None, None), (None, None))),
            None => between((None, None), (None, LAST)),
        })
    }
}
