//! What an explanation calls people, accounts and amounts.

use chrono::Datelike;

use crate::fairshare::explain::{Explainer, Explanation};
use crate::model::settings::Settings;
use crate::model::spread::Spread;
use crate::model::time::{Period, Time};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::{Hours, Seconds};
use crate::output::number::{amount, percent};
use crate::output::prose::{Voice, duration, ordinal};

pub(super) struct Words<'a> {
    pub it: &'a Explanation<'a>,
    pub explainer: &'a Explainer<'a>,
    pub settings: &'a Settings,
    pub voice: Voice,
}

impl<'a> Words<'a> {
    pub fn new(it: &'a Explanation<'a>, voice: Voice) -> Self {
        Self { it, explainer: it.explainer, settings: it.explainer.snapshot.settings, voice }
    }

    pub fn name(&self, assoc: AssocIndex) -> String {
        let (tree, own) = (self.explainer.tree(), self.it.association());
        let association = tree.association(assoc);
        if assoc == Tree::ROOT {
            return "the cluster".into();
        }
        if association.is_user() {
            let is_named = association.user == own.user || may_name(self.it, assoc, self.voice);
            return if is_named { association.user.to_string() } else { "another user".into() };
        }
        if self.voice == Voice::Open || association.account == own.account {
            return association.account.to_string();
        }
        match tree.path_up(self.it.assoc).skip(usize::from(own.is_user())).position(|up| up == assoc) {
            Some(1) => "your parent account".into(),
            Some(_) if tree[assoc].depth == 1 => "your top-level account".into(),
            Some(_) => format!("your {}-level account", ordinal(tree[assoc].depth)),
            None => "another account".into(),
        }
    }

    /// `within cfd`
    pub fn within(&self, account: AssocIndex) -> String {
        if account == Tree::ROOT {
            "at the top of the account tree".into()
        } else {
            format!("within {}", self.name(account))
        }
    }

    pub fn is_private(&self) -> bool {
        self.voice == Voice::Private
    }

    pub fn is_you(&self, assoc: AssocIndex) -> bool {
        assoc == self.it.assoc
    }

    /// `you have` or `cfd has`, given `["have", "has"]`.
    pub fn does(&self, assoc: AssocIndex, [yours, theirs]: [&str; 2]) -> String {
        if self.is_you(assoc) { format!("you {yours}") } else { format!("{} {theirs}", self.name(assoc)) }
    }

    /// `your` or `its`, of someone who has just been named.
    pub fn its(&self, assoc: AssocIndex) -> &'static str {
        if self.is_you(assoc) { "your" } else { "its" }
    }

    /// `recent usage` where it decays, `usage this month` where it is reset.
    pub fn usage(&self) -> String {
        match self.settings.reset_period {
            _ if self.settings.half_life > 0 => "recent usage".into(),
            Some(period) => format!("usage {}", current(period)),
            None => "usage".into(),
        }
    }

    /// `1,800 CPU-hours`, from billing-seconds.
    pub fn hours(&self, seconds: Seconds) -> String {
        format!("{} {}", hours(seconds), unit(self.explainer))
    }

    /// `14 April`, with the year if it is another.
    pub fn date(&self, time: Time) -> String {
        let [now, then] =
            [self.explainer.snapshot.at, time].map(|time| time.local(self.explainer.snapshot.cluster.zone));
        then.format(if now.year() == then.year() { "%-d %B" } else { "%-d %B %Y" }).to_string()
    }
}

pub(super) fn unit(explainer: &Explainer) -> &'static str {
    if explainer.is_weighted { "billing-hours" } else { "CPU-hours" }
}

pub(super) fn hours(seconds: Seconds) -> String {
    let Hours(hours) = seconds.hours();
    if hours > 0.0 && hours < 0.05 { "under 0.1".into() } else { amount(hours) }
}

/// A percentage that never shows something as nothing.
pub(super) fn part(fraction: f64) -> String {
    if fraction > 0.0 && fraction < 0.0005 { "under 0.1%".into() } else { percent(fraction).replace(".0%", "%") }
}

/// `0.095238 to 0.238095`
pub(super) fn span(spread: Spread, decimals: usize) -> String {
    let [high, low] = [spread.highest, spread.lowest].map(|factor| format!("{factor:.decimals$}"));
    if high == low { high } else { format!("{low} to {high}") }
}

/// `Usage halves every 7 days`
pub(super) fn halves(settings: &Settings) -> String {
    let half_life = duration(settings.half_life.into());
    format!("Usage halves every {}", half_life.strip_prefix("1 ").unwrap_or(&half_life))
}

fn current(period: Period) -> &'static str {
    match period {
        Period::Day => "today",
        Period::Week | Period::IsoWeek => "this week",
        Period::Month => "this month",
        Period::Quarter => "this quarter",
        Period::Year => "this year",
    }
}

/// Begins a sentence with a capital, unless it begins with a name, which is left as it is written.
fn sentence(text: &str) -> String {
    let is_word = ["you ", "your ", "the ", "another "].iter().any(|word| text.starts_with(word));
    if is_word { text[..1].to_uppercase() + &text[1..] } else { text.into() }
}

pub(super) fn sentences(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).map(|part| sentence(&part)).collect::<Vec<_>>().join(" ")
}

/// In private, a user is told of their own account and association. An account is told of itself and its users.
pub(super) fn may_name(it: &Explanation, other: AssocIndex, voice: Voice) -> bool {
    let (own, other) = (it.association(), it.explainer.tree().association(other));
    voice == Voice::Open
        || (own.account == other.account && (own.user == other.user || !own.is_user() || !other.is_user()))
}
