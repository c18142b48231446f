//! One job's wait: how long, what kept it, who went past it, when it will start and what would help.

use super::outlook::{advice, expected, moment};
use super::{because_of, length, request, sentences, side_by_side, term_name, whole};
use crate::engine::queue::unavailability::ShutOut;
use crate::fairshare::explain::Explanation;
use crate::fairshare::explain::words::level_names;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::settings::Settings;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tres::{CPU, Tres};
use crate::output::number::{amount, counted};
use crate::output::prose::{Voice, listed, ordinal, short, wrap};

use crate::policy::multifactor::{Ageing, Term};

use crate::queue::limits::words::pending::WaitText;
use crate::queue::waits::contest::OrderCause;
use crate::queue::waits::outlook::Outlook;
use crate::queue::waits::queued::{Queued, Standing};
use crate::queue::waits::{NOTICEABLE, Wait, WaitState};

/// No more reservations, or jobs that one depends on, are named.
const MOST_NAMED: usize = 3;

/// A job that another depends on.
pub struct Awaited {
    pub label: Text,
    /// When it ended, if it had by the end of the wait.
    pub end: Option<Time>,
    pub is_running: bool,
    /// The command line does not name it. It is the user's job that had just ended when the other became eligible.
    pub is_inferred: bool,
}

/// All that is known of one wait.
pub struct WaitExplanation<'a> {
    pub cluster: &'a Cluster,
    pub wait: Wait<'a>,
    /// How many runs the job has, of which this one waited longest.
    pub runs: usize,
    pub awaited: Vec<Awaited>,
    pub queued: Option<Queued>,
    pub outlook: Option<Outlook>,
    /// A limit holds the job at the instant.
    pub is_limited: bool,
    /// Of the association that pays, at the instant.
    pub payer: Option<&'a Explanation<'a>>,
    pub voice: Voice,
}

impl WaitExplanation<'_> {
    /// For a job that waits.
    pub fn so_far(&self) -> WaitText {
        let (outlook, now) = (self.outlook.as_ref(), self.wait.until);
        let mut details = vec![wrap(&sentences([self.parts(), self.passed()])), self.priority(String::new())];
        if !self.is_limited && !self.lacks_licenses() && self.shut_out().is_empty() {
            // Its priority is then the answer, and goes first.
            details.reverse();
        }
        if self.wait.eligible.is_some() {
            let needs = self.needs();
            details.push(wrap(&sentences([needs].into_iter().chain(outlook.map(|outlook| self.room(outlook))))));
        }
        details.extend(outlook.map(|own| wrap(&sentences([expected(own, now, self.cluster.zone), advice(own, now)]))));
        WaitText {
            opening: self.opening(),
            details,
            is_explained: self.wait.eligible.is_some() || self.awaits().is_some(),
            is_dependent: self.awaits().is_some(),
        }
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

    /// A single CPU more is only the rounding to whole cores.
    fn needs(&self) -> String {
        let (asks, asked) = (request(self.wait.run), Tres::from_stored(&self.wait.run.tres_req).count(CPU));
        match self.standing().map(|standing| standing.own.job.layout.cpus as usize) {
            Some(given) if given as i64 > asked + 1 => {
                format!("It asks for {asks}, and such a job is given {}.", counted(given, "CPU"))
            }
            _ => format!("It needs {asks}."),
        }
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

    fn shut_out(&self) -> &[ShutOut] {
        self.queued.as_ref().filter(|_| self.is_waiting()).map_or(&[], |queued| &queued.shut_out)
    }

    fn lacks_licenses(&self) -> bool {
        self.queued.as_ref().is_some_and(|queued| queued.lacks_licenses)
    }

    /// How long, and its place, after whatever else holds it. It follows the verdict of a limit that holds the job.
    fn opening(&self) -> String {
        let (label, length) = (&self.wait.run.job_label, length(self.wait.seconds()));
        let place = match self.standing() {
            Some(standing) => format!("and is {}", place(standing)),
            None if self.wait.eligible.is_none() => "but has no place in the queue".into(),
            None => "but its place in the queue is not known".into(),
        };
        let obstacle = self.awaits().or_else(|| self.shut_out().first().map(|first| self.unavailable(first)));
        let obstacle = obstacle.or_else(|| self.lacks_licenses().then(|| "a licence that running jobs have.".into()));
        let since = if self.is_limited && self.standing().is_none() {
            format!("It has waited {length}.")
        } else {
            format!("It has waited {length}, {place}.")
        };
        match obstacle {
            Some(obstacle) if self.is_limited => format!("{since} It also waits for {obstacle}"),
            Some(obstacle) => format!("Job {label} waits for {obstacle} {since}"),
            None if self.is_limited => since,
            None if self.settings().pbs.is_some() => format!("Job {label} has waited {length}, {place}."),
            None => match self.unexplained_reason() {
                Some(reason) => format!(
                    "Job {label} has waited {length}, {place}. Slurm gives the reason {reason}, whose cause is not in \
                     the records."
                ),
                None => format!("Job {label} has waited {length}. It fits every limit, {place}."),
            },
        }
    }

    /// What squeue showed at the last pull, if nothing that is known holds the job.
    fn unexplained_reason(&self) -> Option<&str> {
        let is_free = !self.is_limited && !self.lacks_licenses() && self.shut_out().is_empty();
        let is_now = self.is_waiting() && self.wait.eligible.is_some() && self.wait.until >= self.cluster.as_of;
        self.wait.other_reason().filter(|reason| is_free && is_now && *reason == self.wait.run.seen_reason)
    }

    /// The jobs that it still depends on. It completes "It waits for".
    pub fn awaits(&self) -> Option<String> {
        let open =
            self.awaited.iter().filter(|one| one.end.is_none() && self.is_waiting() && self.wait.eligible.is_none());
        let name =
            |one: &Awaited| format!("job {} ({})", one.label, if one.is_running { "running" } else { "waiting" });
        let mut names: Vec<String> = open.map(name).collect();
        let more = names.drain(MOST_NAMED.min(names.len())..).count();
        names.extend((more > 0).then(|| counted(more, "more job")));
        (!names.is_empty()).then(|| format!("{}, on which it depends.", listed(&names)))
    }

    /// `the maintenance "firmware", from Wednesday 7 October 08:00 to 12:00`. A reservation's name can be a group's.
    fn reservation(&self, one: &ShutOut) -> String {
        let name = match &one.cause.reservation {
            Some(own) if own.is_maintenance => format!("the maintenance \"{}\"", own.name),
            Some(own) if self.voice == Voice::Open => format!("the reservation \"{}\"", own.name),
            _ => "a reservation".into(),
        };
        let (Window { from, to }, zone) = (one.cause.window, self.cluster.zone);
        let end = match to {
            Time::NEVER => "on".into(),
            _ if to.date(zone) == from.date(zone) => format!("to {}", to.local(zone).format("%H:%M")),
            _ => format!("to {}", moment(to, zone)),
        };
        format!("{name}, from {} {end}", moment(from, zone))
    }

    /// It completes "It waits for".
    fn unavailable(&self, one: &ShutOut) -> String {
        if one.cause.reservation.is_none() {
            return "nodes that are down: too few of those that it can use are left.".into();
        }
        let (reservation, gap) = (self.reservation(one), (one.cause.window.from - self.wait.until) / MINUTE * MINUTE);
        match self.wait.run.time_limit_seconds {
            _ if gap <= 0 => format!("the end of {reservation}, which has nodes that it needs."),
            Some(limit) => format!(
                "{reservation}. It asks for {}, and so cannot end in the {} before then.",
                length(limit),
                length(gap)
            ),
            None => format!("{reservation}. It has no --time that ends before then."),
        }
    }

    /// How much of the wait was a hold, a dependency or a limit.
    fn parts(&self) -> String {
        let last_awaited = self.awaited.iter().filter(|one| one.end > Some(self.wait.submit)).max_by_key(|one| one.end);
        let because = match last_awaited.filter(|_| self.wait.eligible.is_some()) {
            Some(one) if one.is_inferred => format!(", and seems to have waited for job {} to end", one.label),
            Some(one) if self.wait.obstacles.len() == 1 => format!(" because of its dependency on job {}", one.label),
            _ => because_of(&self.wait.obstacles),
        };
        let wait = &self.wait;
        let ineligible = match wait.ineligible_seconds() {
            None => "The records have no eligible time, so part of that may have been a hold or a dependency.".into(),
            // The verdict on a pending job gives that reason.
            Some(_)
                if wait.eligible.is_none()
                    && self.is_waiting()
                    && (wait.has_recorded_obstacle() || self.awaits().is_some()) =>
            {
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
        let reserved = self.reserved();
        let is_told = |reason: &&str| {
            limited.is_some_and(|queued| queued.limits.iter().any(|limit| limit == reason))
                || (reason.starts_with("ReqNodeNotAvail") && !(reserved.is_empty() && self.shut_out().is_empty()))
        };
        let other = wait
            .other_reason()
            .filter(|reason| is_of_this_time && !is_told(reason) && self.unexplained_reason().is_none());
        let other = other.map(|reason| format!("Slurm also recorded the reason {reason}, but not for how long."));
        let text = sentences([ineligible, limits.unwrap_or_default(), reserved, other.unwrap_or_default()]);
        let knows_limits = self.queued.is_some() && !self.settings().assumed && !self.cluster.qos.is_empty();
        match text.is_empty() && wait.seconds() >= NOTICEABLE && self.shut_out().is_empty() {
            true if knows_limits && !self.is_limited && wait.other_reason().is_none() => {
                "No hold, dependency or limit had a part in its wait.".into()
            }
            true => "No hold or dependency had a part in its wait.".into(),
            false => text,
        }
    }

    /// For how long each reservation kept it from its nodes, but for one that still does.
    fn reserved(&self) -> String {
        let queued = Window::new(self.wait.eligible.unwrap_or(self.wait.until), self.wait.until);
        let over = self
            .queued
            .iter()
            .flat_map(|queued| &queued.reserved)
            .filter(|one| !self.is_waiting() || one.window.to <= queued.to);
        let sentence = |one: &ShutOut| {
            format!(
                "For {} of its wait, it could not start because of {}.",
                length(one.window.clip(queued).seconds()),
                self.reservation(one)
            )
        };
        sentences(over.rev().take(MOST_NAMED).map(sentence))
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
        if own.job.unexplained != 0 {
            let points = whole(own.job.unexplained);
            parts.push(format!("Slurm's own figure for its priority has {points} points that sfair cannot explain."));
        }
        let both = own.points.zip(first.as_ref().and_then(|first| first.points));
        let table = both.map(|(own, first)| side_by_side(["yours", "first"], [own, first], |term| self.remark(term)));
        format!("{}\n{}", wrap(&sentences(parts)), table.unwrap_or_default()).trim_end().into()
    }

    fn behind(&self, standing: &Standing) -> String {
        let (is, go) = if self.is_waiting() { ("is", "go") } else { ("was", "went") };
        let part = |count: usize| match standing.place.0 - 1 {
            1 => "the job".into(),
            2 if count == 2 => "both jobs".into(),
            all if all == count => format!("all {}", counted(all, "job")),
            all => format!("{} of the {}", whole(count as i64), counted(all, "job")),
        };
        // The table that follows is of the first job alone.
        let against_first = standing.first.as_ref().and_then(|first| first.lead_over(&standing.own));
        let cause = match (standing.ahead.first(), against_first) {
            (Some((OrderCause::Term(term), count)), Some(OrderCause::Term(first))) if first != *term => {
                let [first, term] = [first, *term].map(term_name);
                format!("That job's largest lead {is} in {first}. For {} ahead, it {is} in {term}.", part(*count))
            }
            (Some((OrderCause::Term(term), count)), _) => {
                format!("For {} ahead of it, the largest lead {is} in {}.", part(*count), term_name(*term))
            }
            (Some((OrderCause::Preemption, count)), _) => {
                format!("For {} ahead of it, the cause {is} a QOS that may preempt its own.", part(*count))
            }
            (Some(_), _) if standing.own.points.is_none() => {
                "Jobs go in order of submission here (priority/basic).".into()
            }
            (Some((_, count)), _) => format!("Against {} ahead of it, the order of submission decides.", part(*count)),
            (None, _) => String::new(),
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
        match outlook.room.filter(|_| self.shut_out().is_empty() && !self.lacks_licenses()) {
            Some(time) if time > self.wait.until => {
                format!(
                    "If the running jobs go on to their time limits, that much comes free on {}.",
                    moment(time, self.cluster.zone)
                )
            }
            Some(_) if !self.is_limited && self.standing().is_some_and(|standing| standing.place.0 > 1) => {
                "That much is free now, but it may start only if that delays no job ahead of it.".into()
            }
            Some(_) => "That much is free now.".into(),
            None => String::new(),
        }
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
            (count(|cause| *cause == OrderCause::Preemption), "had a QOS that may preempt its own".into()),
            (count(|cause| *cause == OrderCause::Reservation), "started while a reservation kept it out".into()),
            (count(|cause| *cause == OrderCause::Submission), "had the same priority".into()),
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
