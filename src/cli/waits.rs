//! The parts of `explain --job` that are about waiting.

use std::io::Write;

use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::engine::job;
use crate::fairshare::explain::Explanation;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::time::Time;
use crate::output::prose::Voice;
use crate::output::table::Format;
use crate::policy::limits::verdict::LimitVerdict;
use crate::queue::Queue;
use crate::queue::estimate::Estimator;
use crate::queue::limits::LimitState;
use crate::queue::limits::words::pending::interruptions;
use crate::queue::waits::outlook::Outlook;
use crate::queue::waits::queued::Queued;
use crate::queue::waits::versus::JobVersus;
use crate::queue::waits::words::job::Story;
use crate::queue::waits::words::versus;
use crate::queue::waits::{NOTICEABLE, Wait};

/// How a job's wait is to be told.
#[derive(Clone, Copy)]
pub struct Teller<'a> {
    pub data: &'a ClusterData,
    /// No later than the end of the data.
    pub at: Time,
    pub payer: Option<&'a Explanation<'a>>,
    pub voice: Voice,
    pub with_estimates: bool,
}

impl<'a> Teller<'a> {
    /// Of the run that waited longest. `None` if the records have no submit time.
    pub fn of_past(self, runs: &'a [Run]) -> Result<Option<Story<'a>>> {
        let waits = Wait::of_each(&self.data.view()?, runs, self.at);
        let Some(longest) = waits.iter().max_by_key(|wait| wait.seconds()) else { return Ok(None) };
        let mut story = Story { runs: waits.len(), ..self.story(longest.clone()) };
        if longest.queued_seconds() >= NOTICEABLE {
            story.queued = or_note(Queued::new(self.data, longest, None), "the queue is left out").flatten();
        }
        Ok(Some(story))
    }

    /// Of `run`, which is one of `runs` and waits. `verdict` is that of `limits` on it.
    pub fn of_pending(
        self,
        runs: &'a [Run],
        run: &Run,
        limits: &LimitState,
        verdict: LimitVerdict,
    ) -> Result<Option<Story<'a>>> {
        let waits = Wait::of_each(&self.data.view()?, runs, self.at);
        let Some(wait) = waits.into_iter().find(|wait| wait.run == run) else { return Ok(None) };
        let mut story = Story { is_limited: verdict != LimitVerdict::Fits, ..self.story(wait) };
        if verdict != LimitVerdict::Never {
            or_note(self.add_queue(&mut story, limits), "the queue is left out");
        }
        Ok(Some(story))
    }

    fn add_queue(self, story: &mut Story, limits: &LimitState) -> Result<()> {
        let (estimator, plain);
        let queue = if self.with_estimates {
            estimator = Estimator::new(self.data, self.at)?;
            story.outlook = or_note(Outlook::new(&estimator, limits, &story.wait), "no start is estimated").flatten();
            &estimator.queue
        } else {
            plain = Queue::new(self.data, self.at, 0)?;
            &plain
        };
        // The others have been given with the payer's fairshare.
        let is_told = |note: &&String| self.payer.is_some_and(|payer| payer.explainer.notes.contains(note));
        terminal::notes(queue.notes.iter().filter(|note| !is_told(note)));
        story.queued = Queued::new(self.data, &story.wait, Some(queue))?;
        Ok(())
    }

    fn story(self, wait: Wait<'a>) -> Story<'a> {
        let Self { data, payer, voice, .. } = self;
        Story { cluster: &data.cluster, wait, runs: 1, queued: None, outlook: None, is_limited: false, payer, voice }
    }
}

/// The rest of an explanation holds without the part that failed.
fn or_note<T>(part: Result<T>, loss: &str) -> Option<T> {
    let note = |error: &Error| {
        let hint = error.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        terminal::notes([format!("{loss}, since {}{hint}", error.cause)]);
    };
    part.inspect_err(note).ok()
}

/// `explain --job A --vs-job B`
pub fn compare(context: &Context, data: &ClusterData, ids: [&str; 2], at: Time, voice: Voice) -> Result<Outcome> {
    let (cluster, view) = (&data.cluster, data.view()?);
    let runs = [job::find(data, ids[0])?, job::find(data, ids[1]).map_err(|error| error.at("--vs-job"))?];
    let waits = runs.each_ref().map(|runs| Wait::of_each(&view, runs, at.min(cluster.as_of)));
    if let Some(side) = waits.iter().position(Vec::is_empty) {
        return Err(match runs[side].iter().find_map(|run| run.submit) {
            Some(submit) => {
                Error::new(format!("job {} was not submitted until {}", ids[side], submit.spoken(cluster.zone)))
                    .hint("leave out --at, or give a later time")
            }
            None => Error::new(format!("the records do not say when job {} was submitted", ids[side]))
                .hint("import sacct's output with the fields Submit and Eligible"),
        });
    }
    if ids[0] == ids[1] {
        return Err(Error::new("--job and --vs-job name the same job").hint("give --vs-job another job's id"));
    }
    let found = JobVersus::new(data, &waits[0], &waits[1], at.min(cluster.as_of))?;
    let only_user = (voice == Voice::Private).then_some(waits[0][0].run.user.as_str());
    let text = versus::text(&found, cluster, only_user, &interruptions(runs.iter().flatten(), at, cluster.zone));
    match context.format {
        Format::Table => terminal::print_text(&text),
        Format::Json => terminal::print(|out| writeln!(out, "{:#}", versus::json(&found, cluster, &text))),
        Format::Csv => context.print("", versus::table(&found, cluster)),
    }?;
    Ok(Outcome::Done)
}
