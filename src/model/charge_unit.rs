//! A site's own unit of charge, such as `su`.

use super::Text;
use super::error::{Error, Result};
use super::time::Window;
use super::tres::{BUILT_IN, canonical_name};

/// What an expression can read of a run.
pub const NUMBER_INPUTS: [&str; 7] = ["hours", "cpus", "nodes", "gpus", "mem_gib", "billing", "usage_factor"];
pub const TEXT_INPUTS: [&str; 5] = ["partition", "qos", "account", "user", "state"];

/// Runs as columns, in the order of those two lists. A text column that is not read may be empty.
#[derive(Debug, Default)]
pub struct ChargeInputs {
    pub numbers: [Vec<f64>; NUMBER_INPUTS.len()],
    pub texts: [Vec<Text>; TEXT_INPUTS.len()],
}

#[derive(Debug, Clone)]
pub struct ChargeUnit {
    pub name: Text,
    /// From the config file. `None` for a unit that only closed months still have.
    pub expression: Option<String>,
    /// The closed months that have this unit, in order, each with the expression that it was closed with.
    pub closed: Vec<(Window, String)>,
    /// An expression's value for each run. The engine knows no SQL itself.
    pub evaluate: fn(&str, &ChargeInputs) -> Result<Vec<Option<f64>>>,
}

/// Whether a TRES of this name can only be a site's own unit.
pub fn is_unit_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && canonical_name(name) == name
        && !BUILT_IN.contains(&name)
}

impl ChargeUnit {
    /// The times in which it is charged, in order, each with the expression that holds in it.
    pub fn eras(&self) -> Vec<(Window, &str)> {
        let (mut eras, mut rest) = (Vec::new(), Window::ALWAYS);
        let today = self.expression.as_deref();
        for (month, expression) in self.closed.iter().filter(|(_, closed)| Some(closed.as_str()) != today) {
            eras.extend(today.map(|today| (Window::new(rest.from, month.from), today)));
            eras.push((*month, expression.as_str()));
            rest.from = month.to;
        }
        eras.extend(today.map(|today| (rest, today)));
        eras.retain(|(era, _)| era.seconds() > 0);
        eras
    }

    pub fn blame(&self, error: Error) -> Error {
        error.at(format!("the charge '{}' in the config file", self.name))
    }

    /// Finds the faults of today's expression that show without any run.
    pub fn check(&self) -> Result<()> {
        let Some(expression) = &self.expression else { return Ok(()) };
        (self.evaluate)(expression, &ChargeInputs::default()).map(drop).map_err(|error| self.blame(error))
    }
}
