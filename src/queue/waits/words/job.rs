//! One job's wait: how long, what kept it, who went past it, when it will start and what would help.

use super::{because_of, length, request, sentences, side_by_side, term_name, whole};
use crate::fairshare::explain::Explanation;
use crate::fairshare::explain::words::level_names;
use crate::model::cluster::Cluster;
use crate::model::settings::Settings;
use crate::model::time::{HOUR, MINUTE, Time};
use crate::output::number::{amount, counted};
use crate::output::prose::{Voice, listed, ordinal, short, wrap};
use crate::policy::limits::remedy::{Dimension, RequestChange};
use crate::policy::multifactor::{Ageing, Term};
use crate::queue::estimate::Estimate;
use crate::queue::limits::words::fits::option;
use crate::queue::limits::words::pending::WaitText;
use crate::queue::waits::contest::OrderCause;
use crate::queue::waits::outlook::{LEAST_GAIN, Outlook, Trial};
use crate::queue::waits::queued::{Queued, Standing};
use crate::queue::waits::{NOTICEABLE, Wait, WaitState};

/// All that is known of one wait.
pub struct Story<'a> {
    pub cluster: &'a Cluster,
    pub wait: Wait<'a>,
    /// How many runs the job has, of which this one waited longest.
    pub runs: usize,
    pub queued: Option<Queued>,
    pub outlook: Option<Outlook>,
    /// A limit holds the job at the instant.
    pub is_limited: bool,
    /// Of the association that pays, at the instant.
    pub payer: Option<&'a Explanation<'a>>,
    pub voice: Voice,
}

impl Story<'_> {
    /// For a job that waits.
    pub fn so_far(&self) -> WaitText {
        let outlook = self.outlook.as_ref();
        let mut details = vec![wrap(&sentences([self.parts(), self.passed()])), self.priority(String::new())];
        if !self.is_limited {
            // Its priority is then the answer, and goes first.
            details.reverse();
        }
        if self.wait.eligible.is_some() || outlook.is_some() {
            let needs = format!("It needs {}.", request(self.wait.run));
            details.push(wrap(&sentences([needs].into_iter().chain(outlook.map(|outlook| self.room(outlook))))));
        }
        details.extend(outlook.map(|outlook| wrap(&sentences([self.expected(outlook), self.advice(outlook)]))));
        WaitText { opening: self.opening(), details, is_eligible: self.wait.eligible.is_some() }
    }

    /// For a job that waits no more. Empty if it hardly waited.
    pub fn in_the_past(&self) -> String {
        let Wait { run, until, state, .. } = self.wait;
        if self.wait.seconds() < NOTICEABLE {
            return String::new();
        }
        let (length, time) = (length(self.wait.seconds()), until.spoken(self.cluster.zone));
        let of_all = if self.runs > 1 { format!(", the longest of {}", counted(self.runs, "wait")) } else { "".into() };
        let end = match state {
            WaitState::Started => format!("started on {time}"),
            _ => format!("ended on {time} without having started ({})", run.state),
        };
        let opening = format!("Job {} waited {length}{of_all}, and {end}.", run.job_label);
        let mut text = wrap(&sentences([opening, self.parts(), self.passed()]));
        if self.wait.queued_seconds() >= NOTICEABLE {
            let joined =
                self.standing().map(|standing| format!("When it became eligible, it was {}.", place(standing)));
            text += "\n\n";
            text += &self.priority(sentences([format!("It needed {}.", request(run))].into_iter().chain(joined)));
        }
        text
    }

    fn settings(&self) -> &Settings {
        self.cluster.settings.at(self.wait.until)
    }

    fn is_waiting(&self) -> bool {
        self.wait.state == WaitState::Waiting
    }

    pub(super) fn standing(&self) -> Option<&Standing> {
        self.queued.as_ref()?.standing.as_ref()
    }

    /// `Sunday 6 September 04:10`
    fn moment(&self, time: Time) -> String {
        time.local(self.cluster.zone).format("%A %-d %B %H:%M").to_string()
    }

    /// How long, and its place. It follows the verdict of a limit that holds the job.
    fn opening(&self) -> String {
        let (label, length) = (&self.wait.run.job_label, length(self.wait.seconds()));
        let place = match self.standing() {
            Some(standing) => format!("and is {}", place(standing)),
            None if self.wait.eligible.is_none() => "but has no place in the queue".into(),
            None => "but its place in the queue is not known".into(),
        };
        match (self.is_limited, self.standing()) {
            (false, _) => format!("Job {label} has waited {length}. It fits every limit, {place}."),
            (true, Some(_)) => format!("It has waited {length}, {place}."),
            (true, None) => format!("It has waited {length}."),
        }
    }

    /// How much of the wait was a hold, a dependency or a limit.
    fn parts(&self) -> String {
        let (wait, because) = (&self.wait, because_of(&self.wait.obstacles));
        let ineligible = match wait.ineligible_seconds() {
            None => "The records have no eligible time, so part of that may have been a hold or a dependency.".into(),
            // The verdict on a pending job gives that reason.
            Some(_) if wait.eligible.is_none() && self.is_waiting() && wait.has_recorded_obstacle() => {
                return String::new();
            }
            Some(_) if wait.eligible.is_none() && self.is_waiting() => format!("It is not yet eligible{because}."),
            Some(_) if wait.eligible.is_none() => format!("It never had a place in the queue{because}."),
            Some(..NOTICEABLE) => String::new(),
            Some(_) if wait.queued_seconds() < NOTICEABLE => {
                format!("For all of that time it was not eligible{because}.")
            }
            Some(seconds) => format!("For the first {} it was not eligible{because}.", length(seconds)),
        };
        let limited = self.queued.as_ref().filter(|queued| queued.was_limited());
        let limits = limited.map(|queued| {
            let (length, names) = (length(queued.limit_seconds), queued.limits.join(", "));
            format!("For {length} of its wait, running jobs left it no room under a limit ({names}).")
        });
        // The row has only the last reason, which can be from after an earlier instant.
        let is_of_this_time = !self.is_waiting() || (wait.run.start.or(wait.run.end).is_none() && !self.is_limited);
        let is_told = |reason: &&str| limited.is_some_and(|queued| queued.limits.iter().any(|limit| limit == reason));
        let other = wait.other_reason().filter(|reason| is_of_this_time && !is_told(reason));
        let other = other.map(|reason| format!("Slurm also recorded the reason {reason}, but not for how long."));
        let text = sentences([ineligible, limits.unwrap_or_default(), other.unwrap_or_default()]);
        let knows_limits = self.queued.is_some() && !self.settings().assumed && !self.cluster.qos.is_empty();
        match text.is_empty() && wait.seconds() >= NOTICEABLE {
            true if knows_limits && !self.is_limited && wait.other_reason().is_none() => {
                "No hold, dependency or limit had a part in its wait.".into()
            }
            true => "No hold or dependency had a part in its wait.".into(),
            false => text,
        }
    }

    /// After `lead`: its priority beside that of the first in the queue, and what keeps it behind.
    fn priority(&self, lead: String) -> String {
        let Some(standing @ Standing { own, first, .. }) = self.standing() else { return wrap(&lead) };
        let (is, has) = if self.is_waiting() { ("is", "has") } else { ("was", "had") };
        let mut parts = vec![lead];
        parts.extend(own.priority().map(|priority| format!("Its priority {is} {}.", whole(priority))));
        if let Some((job, priority)) = first.as_ref().and_then(|first| Some((&first.job, first.priority()?))) {
            let name = match self.voice {
                Voice::Open => format!(", {} of {} ({}),", job.queue_id(), job.ask.user, job.ask.account),
                Voice::Private => String::new(),
            };
            parts.push(format!("The first job in the queue{name} {has} {}.", whole(priority)));
        }
        parts.push(self.behind(standing));
        if own.job.is_nice_inferred {
            let nice = whole(own.job.nice);
            parts
                .push(format!("A nice value of {nice} is inferred from the priority that Slurm stored at submission."));
        }
        let both = own.points.zip(first.as_ref().and_then(|first| first.points));
        let table = both.map(|(own, first)| side_by_side(["yours", "first"], [own, first], |term| self.remark(term)));
        format!("{}\n{}", wrap(&sentences(parts)), table.unwrap_or_default()).trim_end().into()
    }

    fn behind(&self, standing: &Standing) -> String {
        let (is, go) = if self.is_waiting() { ("is", "go") } else { ("was", "went") };
        let part = |count: usize| match standing.place.0 - 1 {
            1 => "the job".into(),
            all if all == count => format!("all {}", counted(all, "job")),
            all => format!("{} of the {}", whole(count as i64), counted(all, "job")),
        };
        let cause = match standing.ahead.first() {
            Some((OrderCause::Term(term), count)) => {
                format!("Against {} ahead of it, the largest gap {is} in {}.", part(*count), term_name(*term))
            }
            Some(_) if standing.own.points.is_none() => "Jobs go in order of submission here (priority/basic).".into(),
            Some((_, count)) => format!("Against {} ahead of it, the order of submission decides.", part(*count)),
            None => String::new(),
        };
        let tiers = (standing.in_higher_tiers > 0).then(|| {
            let jobs = counted(standing.in_higher_tiers, "job");
            format!("Partitions of a higher tier {go} first whatever the priorities, with {jobs} for the same nodes.")
        });
        sentences([cause, tiers.unwrap_or_default()])
    }

    fn remark(&self, term: Term) -> String {
        let ageing = Ageing::of(self.settings());
        match term {
            Term::Age => format!("at most {}, after {}", amount(ageing.weight), length(ageing.longest)),
            Term::Qos => format!("yours is {}", self.wait.run.qos),
            Term::Fairshare => self.overuse().unwrap_or_default(),
            _ => String::new(),
        }
    }

    /// `astro has used 3.1 times its share`
    fn overuse(&self) -> Option<String> {
        let payer = self.payer.filter(|payer| self.is_waiting() && payer.explainer.configured.is_none())?;
        let level = payer.deciding()?;
        let multiple = level.multiple().filter(|&multiple| multiple.is_finite() && multiple >= 1.05)?;
        let name = level_names(payer, self.voice).swap_remove(payer.levels.iter().position(|other| other == level)?);
        Some(format!("{name} has used {} times its share", short(multiple, 1)))
    }

    fn room(&self, outlook: &Outlook) -> String {
        match outlook.room {
            Some(time) if time > self.wait.until => {
                format!(
                    "If the running jobs go on to their time limits, that much comes free on {}.",
                    self.moment(time)
                )
            }
            Some(_) if !self.is_limited && self.standing().is_some_and(|standing| standing.place.0 > 1) => {
                "That much is free now, but it may start only if that delays no job ahead of it.".into()
            }
            Some(_) => "That much is free now.".into(),
            None => String::new(),
        }
    }

    fn expected(&self, outlook: &Outlook) -> String {
        let it = if outlook.is_of_earlier_task { "the next task of its array" } else { "it" };
        let is_now = |time: Time| time - self.wait.until < 2 * MINUTE;
        let when = |time: Time| if is_now(time) { "now".into() } else { self.moment(time) };
        let Estimate { start, earliest, latest } = outlook.estimate;
        let likely = match start {
            Some(start) if is_now(start) => format!("Expect {it} to start at once."),
            Some(start) => {
                format!("Expect {it} to start around {}, if jobs keep coming as they did last week.", when(start))
            }
            None => "No likely start is known: the replays of the scheduler did not get as far as starting it.".into(),
        };
        let range = match (earliest.map(when), latest.map(when)) {
            (Some(from), Some(to)) if from != to => {
                format!("Eight times in ten, the start is between {from} and {to}.")
            }
            (Some(from), None) if from != "now" => {
                format!("It is unlikely to be before {from}, and can be much later.")
            }
            (Some(_), None) => "It can be much later.".into(),
            _ => String::new(),
        };
        sentences([likely, range])
    }

    fn advice(&self, outlook: &Outlook) -> String {
        let gain = |trial: &Trial| match outlook.estimate.start.zip(trial.estimate.start) {
            Some((old, new)) => {
                let unit = if old - new < 2 * HOUR { 10 * MINUTE } else { HOUR };
                format!("about {} sooner", length((old - new + unit / 2) / unit * unit))
            }
            None => format!("around {}", self.moment(trial.estimate.start.unwrap_or_default())),
        };
        let help = |trial: &Trial| {
            let price = (trial.price > 1.0 && trial.price.is_finite())
                .then(|| format!(", and be charged {} times as much", short(trial.price, 2)));
            format!("With {} it would start {}{}.", option(&trial.change), gain(trial), price.unwrap_or_default())
        };
        let name = |trial: &Trial| match &trial.change {
            RequestChange::Size(Dimension::Minutes, _) => "half the --time".into(),
            RequestChange::Size(Dimension::Cpus, _) => "half the CPUs".into(),
            change => option(change),
        };
        let with = |helps: bool| outlook.trials.iter().filter(move |trial| trial.helps == Some(helps));
        let useless: Vec<String> = with(false).map(name).collect();
        let is_far = outlook.estimate.start.is_some_and(|start| start - self.wait.until >= LEAST_GAIN);
        let useless = (is_far && !useless.is_empty())
            .then(|| format!("It would gain little or nothing from {}.", useless.join(", or ")));
        sentences(with(true).map(help).chain(useless))
    }

    /// How many jobs went past it, and why.
    fn passed(&self) -> String {
        let Some(queued) = self.queued.as_ref().filter(|_| self.wait.queued_seconds() >= NOTICEABLE) else {
            return String::new();
        };
        let count = |is_so: fn(&OrderCause) -> bool| -> usize {
            queued.passed.iter().filter(|(cause, _)| is_so(cause)).map(|(_, count)| count).sum()
        };
        let all = count(|_| true);
        let went = match (self.is_waiting(), all) {
            (false, _) => "went",
            (true, ..=1) => "has gone",
            (true, _) => "have gone",
        };
        if all == 0 {
            return format!("No later job {went} ahead of it.");
        }
        let commonest = queued.passed.iter().find_map(|(cause, count)| match cause {
            OrderCause::Term(term) => Some((term_name(*term), *count)),
            _ => None,
        });
        let by_priority = count(|cause| matches!(cause, OrderCause::Term(_)));
        let through = commonest.map(|(term, count)| match count == by_priority {
            true => format!("had a higher priority through {term}"),
            false => format!("had a higher priority ({} through {term})", whole(count as i64)),
        });
        let mut kinds = [
            (by_priority, through.unwrap_or_default()),
            (count(|cause| *cause == OrderCause::Tier), "came from a partition of a higher tier".into()),
            (count(|cause| *cause == OrderCause::Backfill), "filled a gap by backfill".into()),
            (count(|cause| matches!(cause, OrderCause::Limit(_))), "started while a limit held it".into()),
            (count(|cause| *cause == OrderCause::Unknown), "did so for a reason that is not known".into()),
        ];
        kinds.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        let words = |(count, words): &(usize, String)| match *count {
            1 if all == 1 => format!("that one {words}"),
            count if count == all => format!("all {words}"),
            count => format!("{} {words}", whole(count as i64)),
        };
        let kinds: Vec<String> = kinds.iter().filter(|(count, _)| *count > 0).map(words).collect();
        let rough =
            if queued.is_rough { " The split is rough: fairshare was taken at only some of those times." } else { "" };
        format!("{} {went} ahead of it: {}.{rough}", counted(all, "later job"), listed(&kinds))
    }
}

/// `22nd of 26 in the queue of partition batch`
fn place(standing: &Standing) -> String {
    let queue = match standing.own.partition.as_str() {
        "" => "the queue".into(),
        name => format!("the queue of partition {name}"),
    };
    match standing.place {
        (_, 1) => format!("alone in {queue}"),
        (place, of) => format!("{} of {} in {queue}", ordinal(place), whole(of as i64)),
    }
}
