//! What one job was charged: weights, usage factor, suspension, and what is left after decay.

use super::phrases::{Words, halves, hours, part, sentences, unit};
use super::{joined, summary, title};
use crate::engine::job::Bill;
use crate::engine::view::RunView;
use crate::fairshare::explain::{Explainer, Explanation};
use crate::model::run::Run;
use crate::model::settings::Settings;
use crate::model::tres::{BILLING, MEM};
use crate::model::units::Seconds;
use crate::output::number::{amount, counted};
use crate::output::prose::{Voice, duration, grid, short, wrap};
use crate::output::table::{Cell, Style, Table};
use crate::policy::formula::levels::ratio;

/// How many runs of an array or a requeued job people are shown.
const SHOWN: usize = 12;

/// A job, as it was asked for.
pub struct Charged<'a> {
    pub id: &'a str,
    pub explainer: &'a Explainer<'a>,
    /// Never empty.
    pub runs: &'a [Run],
    pub view: &'a RunView<'a>,
    pub bills: &'a [Bill<'a>],
    /// Of the association that pays, while it is in the tree.
    pub payer: Option<&'a Explanation<'a>>,
}

impl Charged<'_> {
    pub fn last(&self) -> &Run {
        &self.runs[self.runs.len() - 1]
    }

    pub fn sum(&self, part: fn(&Bill) -> f64) -> f64 {
        self.bills.iter().map(part).fold(0.0, |sum, part| sum + part)
    }

    /// `Job 78 of u01 (p-climate)`
    pub fn title(&self) -> String {
        let run = self.last();
        let owner =
            self.payer.map_or(format!("{} ({})", run.user, run.account), |payer| title(self.explainer, payer.assoc));
        format!("Job {} of {owner}", self.id)
    }

    pub fn text(&self) -> String {
        let summary_text = wrap(&self.payer.map(summary).unwrap_or_default());
        let Some(heaviest) = self.bills.iter().max_by(|a, b| a.charged.total_cmp(&b.charged)) else {
            return joined([wrap(&self.uncharged()), summary_text]);
        };
        let runs = if self.bills.len() > 1 { self.several_runs() } else { Vec::new() };
        let run = [wrap(&self.time(heaviest)), self.weights(heaviest), wrap(&self.product(heaviest))];
        joined(
            [wrap(&self.total()), wrap(&self.lost_ends())]
                .into_iter()
                .chain(runs)
                .chain(run)
                .chain([wrap(&self.decay()), summary_text]),
        )
    }

    fn uncharged(&self) -> String {
        let (run, at) = (self.last(), self.explainer.snapshot.at);
        let why = match (run.start, run.end) {
            (start, Some(end))
                if end <= at && (start.is_none_or(|start| start >= end) || run.tres_alloc.is_empty()) =>
            {
                format!("it ended ({}) without having held anything", run.state)
            }
            (None, None) if !["", "None"].contains(&run.reason.as_str()) => {
                format!("it has not started (last recorded reason: {})", run.reason)
            }
            (None, None) => "it has not started".into(),
            (Some(start), _) if start < at => "it is left out, or holds nothing".into(),
            _ => "it had not started by then".into(),
        };
        format!("Job {} has been charged nothing: {why}.", self.id)
    }

    /// Whether the run is open in the database, although its time limit had passed by the instant that is explained.
    fn is_runaway(&self, bill: &Bill) -> bool {
        self.view.lost_end(bill.run).is_some_and(|end| end <= self.explainer.snapshot.at)
    }

    fn lost_ends(&self) -> String {
        let lost: Vec<&Bill> = self.bills.iter().filter(|bill| self.is_runaway(bill)).collect();
        match lost[..] {
            [] => String::new(),
            [only] => format!(
                "The database has no end for job {}, although its time limit has passed. It is counted up to {}, \
                 the latest time at which it can have ended, so the true charge may be lower.",
                only.run.job_label,
                only.span.to.spoken(self.explainer.snapshot.cluster.zone)
            ),
            _ => format!(
                "The database has no end for {} of its runs, although their time limits have passed. Each is counted \
                 up to the latest time at which it can have ended, so the true charge may be lower.",
                lost.len()
            ),
        }
    }

    fn total(&self) -> String {
        let (charged, left) = (self.sum(|bill| bill.charged), self.sum(|bill| bill.left));
        let at = self.explainer.snapshot.at;
        let is_running =
            self.bills.iter().any(|bill| bill.run.end.is_none_or(|end| end > at) && !self.is_runaway(bill));
        let (was, so_far) = if is_running { ("has been", " so far") } else { ("was", "") };
        let start =
            format!("Job {} {was} charged {} {}{so_far}", self.id, hours(Seconds(charged)), unit(self.explainer));
        let of_usage = self.payer.map(|payer| {
            let usage = Words::new(payer, Voice::Open).usage();
            format!(": {} of your {usage}", part(ratio(left, self.explainer.snapshot.raw_usage[payer.assoc])))
        });
        match left {
            _ if charged == 0.0 => format!("{start}."),
            0.0 => format!("{start}, of which nothing counts any more."),
            _ if hours(Seconds(left)) == hours(Seconds(charged)) => {
                format!("{start}, all of which still count{}.", of_usage.unwrap_or_default())
            }
            _ => format!("{start}, of which {} still count{}.", hours(Seconds(left)), of_usage.unwrap_or_default()),
        }
    }

    fn several_runs(&self) -> Vec<String> {
        let mut bills: Vec<&Bill> = self.bills.iter().collect();
        bills.sort_by(|a, b| b.charged.total_cmp(&a.charged));
        bills.truncate(SHOWN);
        bills.sort_by_key(|bill| (bill.span.from, bill.run.job_id));
        let cut = if self.bills.len() > SHOWN {
            format!(" These are the {SHOWN} with the highest charges; --format csv lists all.")
        } else {
            String::new()
        };
        let intro = format!("It has {}, and each one is charged.{cut}", counted(self.bills.len(), "run"));
        vec![wrap(&intro), grid(self.table(bills))]
    }

    /// One row for each of `bills`.
    pub fn table<'b>(&'b self, bills: Vec<&'b Bill>) -> Table<'b> {
        let cluster = self.explainer.snapshot.cluster;
        Table::of(bills)
            .text("job", "Job", |bill| &bill.run.job_label)
            .data("state", |bill| &bill.run.state)
            .data("partition", |bill| &bill.run.partition)
            .data("qos", |bill| &bill.run.qos)
            .data("tres", |bill| bill.tres.to_string())
            .text("start", "Start", |bill| Cell::time(bill.span.from, cluster.zone))
            .data("charged_until", |bill| Cell::time(bill.span.to, cluster.zone))
            .number("seconds", "Hours", Style::SecondsAsHours, |bill| bill.span.seconds())
            .number("suspended_seconds", "Suspended", Style::SecondsAsHours, |bill| Cell::sum(bill.suspended_seconds))
            .shown_if(self.sum(|bill| bill.suspended_seconds) > 0.0)
            .number("rate", "Rate", Style::Amount, |bill| bill.rate.per_second)
            .number("usage_factor", "Factor", Style::Amount, |bill| bill.usage_factor)
            .number("charged", "Charged", Style::SecondsAsHours, |bill| bill.charged)
            .number("raw_usage", "Left", Style::SecondsAsHours, |bill| bill.left)
            .data("cluster", |_| &cluster.name)
            .data("is_runaway", |bill| self.is_runaway(bill))
            .build()
    }

    fn settings(&self, bill: &Bill) -> &Settings {
        self.explainer.snapshot.cluster.settings.at(bill.span.from)
    }

    fn time(&self, bill: &Bill) -> String {
        let it = if self.bills.len() > 1 { "The run with the highest charge" } else { "It" };
        let (from, length) =
            (bill.span.from.spoken(self.explainer.snapshot.cluster.zone), duration(bill.span.seconds().into()));
        let partition = Some(&bill.run.partition).filter(|name| !name.is_empty());
        let partition = partition.map(|name| format!(" in partition {name}")).unwrap_or_default();
        let held = format!("{it} held its resources{partition} for {length} from {from}.");
        let suspended = (bill.suspended_seconds > 0.0 && self.settings(bill).pbs.is_none()).then(|| {
            format!(
                "It was suspended for {} of that, which Slurm charges all the same.",
                duration(Seconds(bill.suspended_seconds))
            )
        });
        sentences([held].into_iter().chain(suspended))
    }

    /// The weights that priced the run, if it was priced by any.
    pub fn terms<'b>(&'b self, bill: &Bill) -> Vec<(&'b str, i64, f64)> {
        let weights = self.settings(bill).partitions.get(&bill.run.partition).filter(|_| !bill.rate.is_stored);
        let weights =
            weights.into_iter().flat_map(|partition| &partition.billing_weights.0).filter(|(name, _)| *name != BILLING);
        weights.map(|(name, weight)| (name.as_str(), bill.tres.get(name).unwrap_or(0), *weight)).collect()
    }

    fn weights(&self, bill: &Bill) -> String {
        let terms = self.terms(bill);
        if terms.is_empty() {
            return String::new();
        }
        let scale = |name: &str| if name == MEM { 1024.0 } else { 1.0 };
        let table = Table::of(terms)
            .for_people("Resource", |&(name, ..)| if name == MEM { "mem (GiB)" } else { name })
            .number("", "Held", Style::Amount, |&(name, count, _)| short(count as f64 / scale(name), 2))
            .number("", "Weight", Style::Amount, |&(name, _, weight)| short(weight * scale(name), 4))
            .number("", "Per hour", Style::Amount, |&(_, count, weight)| short(count as f64 * weight, 2));
        grid(table.build())
    }

    fn product(&self, bill: &Bill) -> String {
        let (rate, settings) = (short(bill.rate.per_second, 2), self.settings(bill));
        let priced = match self.terms(bill).is_empty() {
            _ if let Some(pbs) = &settings.pbs => {
                format!("PBS charges {}, which for this run averages a rate of {rate}.", pbs.usage)
            }
            _ if bill.rate.is_stored => {
                format!("Its rate is the billing of {rate} that Slurm stored, which the known weights do not give.")
            }
            true => format!("With no billing weights, its rate is its number of CPUs: {rate}."),
            false if settings.has_flag("MAX_TRES_GRES") => {
                format!("The largest of CPU, memory and nodes counts, plus the rest (MAX_TRES_GRES): a rate of {rate}.")
            }
            false if settings.has_flag("MAX_TRES") => {
                format!("Only the largest counts, plus any licences (MAX_TRES): a rate of {rate}.")
            }
            false => format!("These add up to a rate of {rate}."),
        };
        let factor = short(bill.usage_factor, 3);
        let qos = (!bill.run.qos.is_empty()).then(|| format!("In QOS {} its usage factor was {factor}.", bill.run.qos));
        let length = short(Seconds::from(bill.span.seconds()).hours().0, 2);
        let charged = amount(Seconds(bill.charged).hours());
        let product =
            format!("So it comes to {rate} x {length} hours x {factor} = {charged} {}.", unit(self.explainer));
        sentences([priced, qos.unwrap_or_default(), product])
    }

    fn decay(&self) -> String {
        let (charged, left) = (self.sum(|bill| bill.charged), self.sum(|bill| bill.left));
        let (cluster, settings) = (self.explainer.snapshot.cluster, self.explainer.snapshot.settings);
        let kept = part(ratio(left, charged));
        let halves = halves(settings);
        match settings.half_life {
            _ if charged == 0.0 => String::new(),
            _ if self.bills.iter().all(|bill| bill.assoc.is_none()) => {
                "It belongs to no association, so it counts against no one.".into()
            }
            // A thousand half-lives leave less than the smallest float.
            1.. if left == 0.0 && settings.reset_period.is_none() && cluster.usage_resets.is_empty() => {
                format!("{halves}, so nothing of the charge is left.")
            }
            _ if left == 0.0 => "Usage has been reset since it ran.".into(),
            1.. if settings.reset_period.is_some() => {
                format!("{halves} and is reset periodically, so {kept} of the charge is left.")
            }
            1.. => format!("{halves}, so {kept} of the charge is left."),
            _ if left < 0.9995 * charged => {
                format!("Usage does not decay here, but a reset has left only {kept} of the charge.")
            }
            _ if settings.reset_period.is_some() => {
                "Usage does not decay here: the charge counts in full until the next reset.".into()
            }
            _ => "Usage neither decays nor is reset here, so the charge goes on counting in full.".into(),
        }
    }
}
