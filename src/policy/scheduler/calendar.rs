//! The outages and reservations that a replay has around it and ahead of it.
//!
//! Reservations that follow each other on the same nodes are kept as one series, so that a question about a day costs
//! the same however many of them it holds.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::input::NodeUnavailability;
use crate::model::time::{DAY, Time, Window};

/// After a longer gap, a new series begins.
const LONGEST_GAP: i64 = DAY;

/// Reservations of the same CPUs, in order. No two overlap.
struct Series<'a> {
    periods: Vec<&'a NodeUnavailability>,
    span: Window,
    longest_gap: i64,
}

pub struct Calendar<'a> {
    now: Time,
    /// Those that have begun and not ended, and those that are yet to begin.
    pub current: Vec<&'a NodeUnavailability>,
    coming: &'a [NodeUnavailability],
    current_series: Vec<Series<'a>>,
    coming_series: VecDeque<Series<'a>>,
}

impl<'a> Calendar<'a> {
    /// `all` are in order of their starts.
    pub fn new(all: &'a [NodeUnavailability]) -> Self {
        let (mut series, mut latest) = (VecDeque::<Series>::new(), HashMap::<_, usize>::default());
        for one in all {
            let Some(own) = &one.reservation else { continue };
            let key = (&one.nodes, own.cpus_on_each);
            let before = latest.get(&key).map(|&place| &mut series[place]);
            match before.filter(|before| (before.span.to..=before.span.to + LONGEST_GAP).contains(&one.window.from)) {
                Some(before) => {
                    before.longest_gap = before.longest_gap.max(one.window.from - before.span.to);
                    before.span.to = one.window.to;
                    before.periods.push(one);
                }
                None => {
                    latest.insert(key, series.len());
                    series.push_back(Series { periods: vec![one], span: one.window, longest_gap: 0 });
                }
            }
        }
        Self { now: Time::DAWN, current: Vec::new(), coming: all, current_series: Vec::new(), coming_series: series }
    }

    /// Moves on to `now`, and gives those that have begun and those that have ended.
    pub fn advance(&mut self, now: Time) -> (&'a [NodeUnavailability], Vec<&'a NodeUnavailability>) {
        let (begun, coming) = self.coming.split_at(self.coming.iter().take_while(|one| one.window.from <= now).count());
        (self.now, self.coming) = (now, coming);
        self.current.extend(begun);
        let begun_series = self.coming_series.iter().take_while(|series| series.span.from <= now).count();
        self.current_series.extend(self.coming_series.drain(..begun_series));
        self.current_series.retain(|series| series.span.to > now);
        (begun, self.current.extract_if(.., |one| one.window.to <= now).collect())
    }

    /// When the next one begins or ends.
    pub fn next_change(&self) -> Time {
        let next_begins = self.coming.first().map_or(Time::NEVER, |next| next.window.from);
        self.current.iter().map(|one| one.window.to).fold(next_begins, Time::min)
    }

    /// Of each series, the first reservation that meets `window` and that the scheduler knows of, but for those with
    /// the id `own`. With it comes the earliest time after it at which a job of `seconds` may fit between two of them.
    pub fn reservations(
        &self,
        window: Window,
        own: Option<i64>,
        seconds: i64,
    ) -> impl Iterator<Item = (&'a NodeUnavailability, Time)> {
        let is_known = move |one: &&&NodeUnavailability| {
            let reserved = one.reservation.as_ref().filter(|reserved| Some(reserved.id) != own);
            reserved.is_some_and(|reserved| reserved.known_from.min(one.window.from) <= self.now)
        };
        let coming = self.coming_series.iter().take_while(move |series| series.span.from < window.to);
        self.current_series.iter().chain(coming).filter_map(move |series| {
            let later = &series.periods[series.periods.partition_point(|one| one.window.to <= window.from)..];
            let first = *later.iter().take_while(|one| one.window.from < window.to).find(is_known)?;
            Some((first, if seconds > series.longest_gap && own.is_none() { series.span.to } else { first.window.to }))
        })
    }
}
