//! Dates the changes to associations and QOS, from a sighting of their rows and slurmdbd's change log.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::model::delivery::Sighting;
use crate::model::edit::{Edit, Editable, Target, Verb};
use crate::model::history::{Dated, History};
use crate::model::time::Time;

pub type Histories<T> = BTreeMap<<T as Editable>::Key, History<T>>;

/// Carries `known`, which is complete up to `known_until`, through `edits` to what was `seen` at `now`.
pub fn advance<T: Editable>(
    mut known: Histories<T>,
    known_until: Option<Time>,
    edits: &[Edit],
    seen: Vec<Sighting<T>>,
    now: Time,
) -> Histories<T> {
    let mut by_target = HashMap::<&Target, Vec<&Edit>>::default();
    edits.iter().for_each(|edit| by_target.entry(&edit.target).or_default().push(edit));
    let edits_of = |value: &T| {
        let targets = if edits.is_empty() { Vec::new() } else { value.targets() };
        let mut own: Vec<&Edit> =
            targets.iter().filter_map(|target| by_target.get(target)).flatten().copied().collect();
        own.sort_by_key(|edit| edit.id);
        own
    };
    let mut result = Histories::new();
    for sighting in seen {
        let own = edits_of(&sighting.value);
        let (history, since) = match known.remove(&sighting.value.identity()) {
            Some(history) => (history, known_until),
            None => (History::new(origin(&sighting, &own, now)), None),
        };
        // The row's own date tells when a change happened that the log does not have, such as a move.
        let dated = sighting.modified.filter(|&modified| since.is_none_or(|since| modified >= since));
        let history = settle(play(history, &own), Some(&sighting.value), dated, now);
        result.insert(sighting.value.identity(), history);
    }
    for (key, history) in known {
        let own = edits_of(&history.last().value);
        result.insert(key, settle(play(history, &own), None, None, now));
    }
    result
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

/// The earliest state that can be told.
fn origin<T: Editable>(sighting: &Sighting<T>, edits: &[&Edit], now: Time) -> Dated<T> {
    let mut value = sighting.value.clone();
    value.set_deleted(false);
    let added = edits.first().filter(|edit| edit.verb == Verb::Add);
    match added {
        Some(add) => apply(&mut value, add),
        // The log has no old values, so the first that it gives must stand for the time before.
        None => edits.iter().rev().flat_map(|edit| &edit.fields).for_each(|field| value.apply(field)),
    }
    let valid_from = sighting.created.or(added.map(|add| add.time));
    let actor = added.map(|add| add.actor.clone()).unwrap_or_default();
    Dated { valid_from: valid_from.unwrap_or(now), exact: added.is_some(), actor, value }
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

fn play<T: Editable>(mut history: History<T>, edits: &[&Edit]) -> History<T> {
    let began = history.rows()[0].valid_from;
    // A removal by name may concern an earlier holder of that name.
    for edit in edits.iter().filter(|edit| edit.verb != Verb::Remove || edit.time >= began) {
        let mut value = history.last().value.clone();
        apply(&mut value, edit);
        let valid_from = edit.time.max(history.last().valid_from);
        history.record(Dated { valid_from, exact: true, actor: edit.actor.clone(), value });
    }
    history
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
