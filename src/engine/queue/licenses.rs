//! The licences that jobs need, where their rows do not name them.

use std::sync::Arc;

use arcstr::ArcStr;
use foldhash::{HashMap, HashSet};

use super::ask::Ask;
use super::jobs::{Job, LACKS_LICENSES};
use super::layouts::likeness;
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::tres::Tres;

/// Before 23.02, a licence in a script leaves no trace but the reason of a job that waited for it. Where the site has
/// only one kind, such a job and its like are taken to need one.
pub fn learn(settings: &Settings, jobs: &mut [Job], known_until: Time) {
    let names = Vec::from_iter(settings.rules.licenses.keys());
    let [name] = names[..] else { return };
    let has_waited = |job: &&Job| {
        job.reason == LACKS_LICENSES && job.has_started(known_until) && !job.ask.tres.contains(name.as_str())
    };
    let kind = |ask: &Ask| (likeness(ask), ask.qos.clone());
    let kinds: HashSet<_> = jobs.iter().filter(has_waited).map(|job| kind(&job.ask)).collect();
    let with_one = |tres: &str| -> ArcStr {
        let mut tres = Tres::from_stored(tres);
        tres.add(name, 1);
        tres.to_string().into()
    };
    let mut changed = HashMap::<Arc<Ask>, Option<Arc<Ask>>>::default();
    for job in jobs.iter_mut().filter(|_| !kinds.is_empty()) {
        let ask = changed.entry(Arc::clone(&job.ask)).or_insert_with_key(|ask| {
            kinds.contains(&kind(ask)).then(|| Arc::new(Ask { tres: with_one(&ask.tres), ..Ask::clone(ask) }))
        });
        if let Some(ask) = ask {
            job.ask = Arc::clone(ask);
            job.held = if job.held.is_empty() { ArcStr::new() } else { with_one(&job.held) };
        }
    }
}
