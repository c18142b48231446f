//! Dates the changes to associations and QOS, from a sighting of their rows and slurmdbd's change log.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::model::delivery::Sighting;
use crate::model::edit::{Edit, Editable, NewValue, Target, Verb};
use crate::model::history::{Dated, History};
use crate::model::time::Time;

pub type Histories<T> = BTreeMap<<T as Editable>::Key, History<T>>;

/// Carries histories through the change log's edits, one at a time, to the rows that were seen.
pub struct Replay<T> {
    tracks: Vec<Track<T>>,
    /// The places in `tracks` that each target stands for.
    by_target: HashMap<Target, Vec<usize>>,
    now: Time,
}

struct Track<T> {
    history: History<T>,
    /// None if the row is gone.
    seen: Option<T>,
    /// The row's own date. It tells when a change happened that the log does not have, such as a move.
    modified: Option<Time>,
}

/// What the log tells of a thing's earliest state.
#[derive(Default)]
struct Origin {
    first_edit: Option<Edit>,
    /// The first value that it gives for each attribute.
    first_values: Vec<NewValue>,
}

impl<T: Editable> Replay<T> {
    /// `known` is complete up to `known_until`, and `seen` is from `now`. `edits` are those that will be played.
    pub fn new(
        mut known: Histories<T>,
        known_until: Option<Time>,
        seen: Vec<Sighting<T>>,
        edits: impl Iterator<Item = Edit>,
        now: Time,
    ) -> Self {
        let earlier: Vec<_> = seen.iter().map(|row| known.remove(&row.value.identity())).collect();
        let (mut edits, mut by_target) = (edits.peekable(), HashMap::<Target, Vec<usize>>::default());
        if edits.peek().is_some() {
            let values = seen.iter().map(|row| &row.value).chain(known.values().map(|history| &history.last().value));
            for (place, value) in values.enumerate() {
                for target in value.targets() {
                    let is_id = matches!(target, Target::Association(_) | Target::QosId(_));
                    let places = by_target.entry(target).or_default();
                    // After a restore, the id of a row that is gone can be that of a row that was seen.
                    if places.is_empty() || !is_id {
                        places.push(place);
                    }
                }
            }
        }
        let new = earlier.iter().enumerate().filter(|(_, history)| history.is_none());
        let mut origins: HashMap<usize, Origin> = new.map(|(place, _)| (place, Origin::default())).collect();
        if !origins.is_empty() {
            for edit in edits {
                for place in by_target.get(&edit.target).into_iter().flatten() {
                    origins.get_mut(place).into_iter().for_each(|origin| origin.learn(&edit));
                }
            }
        }
        let mut tracks = Vec::with_capacity(seen.len() + known.len());
        for (place, (row, history)) in seen.into_iter().zip(earlier).enumerate() {
            let modified = row.modified.filter(|&modified| history.is_none() || Some(modified) >= known_until);
            let history = history.unwrap_or_else(|| History::new(origins[&place].state(&row, now)));
            tracks.push(Track { history, seen: Some(row.value), modified });
        }
        tracks.extend(known.into_values().map(|history| Track { history, seen: None, modified: None }));
        Self { tracks, by_target, now }
    }

    pub fn play(&mut self, edit: &Edit) {
        for &place in self.by_target.get(&edit.target).into_iter().flatten() {
            let history = &mut self.tracks[place].history;
            // A removal by name may concern an earlier holder of that name.
            if edit.verb != Verb::Remove || edit.time >= history.rows()[0].valid_from {
                let mut value = history.last().value.clone();
                apply(&mut value, edit);
                let valid_from = edit.time.max(history.last().valid_from);
                history.record(Dated { valid_from, exact: true, actor: edit.actor.clone(), value });
            }
        }
    }

    /// The histories so far. The replay needs only the first state of each, and the last two.
    pub fn histories(&mut self) -> impl Iterator<Item = &mut History<T>> {
        self.tracks.iter_mut().map(|track| &mut track.history)
    }

    pub fn finish(self) -> Histories<T> {
        let histories =
            self.tracks.into_iter().map(|track| settle(track.history, track.seen.as_ref(), track.modified, self.now));
        histories.map(|history| (history.last().value.identity(), history)).collect()
    }
}

impl Origin {
    fn learn(&mut self, edit: &Edit) {
        self.first_edit.get_or_insert_with(|| edit.clone());
        for field in &edit.fields {
            if !self.first_values.iter().any(|known| known.is_like(field)) {
                self.first_values.push(field.clone());
            }
        }
    }

    /// The earliest state that can be told.
    fn state<T: Editable>(&self, sighting: &Sighting<T>, now: Time) -> Dated<T> {
        let mut value = sighting.value.clone();
        value.set_deleted(false);
        let added = self.first_edit.as_ref().filter(|edit| edit.verb == Verb::Add);
        match added {
            Some(add) => apply(&mut value, add),
            // The log has no old values, so the first that it gives must stand for the time before.
            None => self.first_values.iter().for_each(|field| value.apply(field)),
        }
        let valid_from = sighting.created.or(added.map(|add| add.time));
        let actor = added.map(|add| add.actor.clone()).unwrap_or_default();
        Dated { valid_from: valid_from.unwrap_or(now), exact: added.is_some(), actor, value }
    }
}

/// Puts histories that are complete only up to `older_until` in front of newer ones.
pub fn prepend<T: Editable>(
    mut newer: Histories<T>,
    newer_until: Time,
    older: Histories<T>,
    older_until: Time,
) -> Histories<T> {
    for (key, mut history) in older {
        let Some(later) = newer.remove(&key) else {
            newer.insert(key, settle(history, None, None, newer_until));
            continue;
        };
        let last = later.last().value.clone();
        later.into_rows().into_iter().filter(|row| row.valid_from > older_until).for_each(|row| history.record(row));
        newer.insert(key, settle(history, Some(&last), None, newer_until));
    }
    newer
}

fn apply<T: Editable>(value: &mut T, edit: &Edit) {
    if edit.verb == Verb::Add {
        value.clear();
    }
    if edit.verb != Verb::Modify {
        value.set_deleted(edit.verb == Verb::Remove);
    }
    edit.fields.iter().for_each(|field| value.apply(field));
}

/// Ends `history` in the state that was seen, or as deleted if none was.
fn settle<T: Editable>(mut history: History<T>, seen: Option<&T>, dated: Option<Time>, now: Time) -> History<T> {
    let last = history.last();
    let value = match seen {
        Some(value) if *value == last.value => return history,
        Some(value) if !value.is_deleted() => value.clone(),
        // Deleting a row also wipes its shares and limits, so only the deletion itself is news.
        _ => {
            let mut value = last.value.clone();
            value.set_deleted(true);
            value
        }
    };
    let valid_from = dated.unwrap_or(now).max(last.valid_from);
    history.record(Dated::first_seen(valid_from, value));
    history
}
