//! Slurm's TRES strings, each decoded once for the many runs that have it.

use std::sync::{LazyLock, Mutex, PoisonError};

use compact_str::format_compact;
use foldhash::{HashMap, HashSet};

use crate::model::Text;
use crate::model::error::Result;
use crate::model::run::{Allocation, Run};
use crate::model::tres::Tres;

/// Measured energy makes nearly every TRES string distinct, so what is kept needs a bound.
const MOST_KEPT: usize = 20_000;

/// One TRES string. Energy is a total for the whole run, where every other entry is held throughout it.
pub struct AllocatedTres {
    pub held: Allocation,
    used: Text,
}

impl AllocatedTres {
    pub fn new(mut tres: Tres) -> Self {
        let used = tres.0.remove("energy").map(|joules| format_compact!("energy={joules}")).unwrap_or_default();
        let mut held = Allocation::new(&tres);
        held.text = shared(held.text);
        Self { held, used }
    }

    pub fn give_to(&self, run: &mut Run) {
        run.allocate(&self.held);
        run.tres_used = self.used.clone();
    }
}

#[derive(Default)]
pub struct Allocations {
    places: HashMap<Vec<u8>, usize>,
    known: Vec<AllocatedTres>,
}

impl Allocations {
    /// `decode` is called only for a string that is not known yet.
    pub fn get(&mut self, string: &[u8], decode: impl FnOnce() -> Result<Tres>) -> Result<&AllocatedTres> {
        if let Some(&place) = self.places.get(string) {
            return Ok(&self.known[place]);
        }
        if self.known.len() >= MOST_KEPT {
            *self = Self::default();
        }
        let place = self.known.len();
        self.known.push(AllocatedTres::new(decode()?));
        self.places.insert(string.to_vec(), place);
        Ok(&self.known[place])
    }
}

/// The same text, kept until the process ends, so that a clone of it allocates nothing.
fn shared(text: Text) -> Text {
    static KEPT: LazyLock<Mutex<HashSet<&str>>> = LazyLock::new(Mutex::default);
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if kept.len() < MOST_KEPT && !kept.contains(text.as_str()) {
        kept.insert(text.to_string().leak());
    }
    kept.get(text.as_str()).map_or(text, |text| Text::const_new(text))
}
