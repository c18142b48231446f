//! What runs are charged in a site's own units.

use super::charged::{ChargedRun, PricedAllocation, UnitCharge};
use crate::model::Text;
use crate::model::charge_unit::{ChargeInputs, ChargeUnit, TEXT_INPUTS};
use crate::model::error::{Error, Result};
use crate::model::time::{HOUR, Time, Window};
use crate::model::tres::{BILLING, CPU, GPU, MEM, NODE};
use crate::model::units::{Hours, Seconds};

/// The units that one scan works out.
pub struct UnitCharger<'a> {
    /// Only a charge that falls within this time must be sound.
    window: Window,
    rules: Vec<Rule<'a>>,
    /// Which of the text inputs any expression mentions. The others need not be decoded.
    is_read: [bool; TEXT_INPUTS.len()],
}

/// One expression of a unit, and the times in which it holds.
struct Rule<'a> {
    unit: &'a ChargeUnit,
    expression: &'a str,
    eras: Vec<Window>,
}

/// For each rule, the value of each run.
pub struct UnitValues(Vec<Vec<Option<f64>>>);

impl<'a> UnitCharger<'a> {
    /// For those of `units` that are among `names`; `None` if there is none.
    pub fn new(units: &'a [ChargeUnit], names: &[&str], window: Window) -> Result<Option<Self>> {
        let mut rules = Vec::<Rule>::new();
        for unit in units.iter().filter(|unit| names.contains(&unit.name.as_str())) {
            unit.check()?;
            for (era, expression) in unit.eras().into_iter().filter(|(era, _)| era.clip(window).seconds() > 0) {
                match rules.iter_mut().find(|rule| rule.unit.name == unit.name && rule.expression == expression) {
                    Some(rule) => rule.eras.push(era),
                    None => rules.push(Rule { unit, expression, eras: vec![era] }),
                }
            }
        }
        let is_read = TEXT_INPUTS.map(|name| rules.iter().any(|rule| rule.expression.to_lowercase().contains(name)));
        Ok((!rules.is_empty()).then_some(Self { window, rules, is_read }))
    }

    pub fn add_input(&self, inputs: &mut ChargeInputs, run: &ChargedRun) {
        let (priced, fields) = (run.priced, run.fields);
        let [cpus, nodes, gpus, mem_mib, billing] = [CPU, NODE, GPU, MEM, BILLING].map(|tres| priced.count(tres));
        let hours = run.active_seconds(run.span) / HOUR as f64;
        let numbers = [hours, cpus, nodes, gpus, mem_mib / 1024.0, billing, priced.usage_factor_at(run.span.from)];
        inputs.numbers.iter_mut().zip(numbers).for_each(|(column, number)| column.push(number));
        for (place, column) in inputs.texts.iter_mut().enumerate().filter(|(place, _)| self.is_read[*place]) {
            column.push(Text::from(match TEXT_INPUTS[place] {
                "partition" => fields.partition(),
                "qos" => fields.qos(),
                "account" => fields.account(),
                "user" => fields.user(),
                _ => fields.state(),
            }));
        }
    }

    pub fn evaluate(&self, inputs: &ChargeInputs) -> Result<UnitValues> {
        let values =
            |rule: &Rule| (rule.unit.evaluate)(rule.expression, inputs).map_err(|error| rule.unit.blame(error));
        self.rules.iter().map(values).collect::<Result<_>>().map(UnitValues)
    }

    /// Calls `step` with the run that was input number `place`, and its charges.
    pub fn charge(
        &self,
        values: &UnitValues,
        place: usize,
        run: &ChargedRun,
        step: impl FnOnce(&ChargedRun),
    ) -> Result<()> {
        // A run that ended in the second in which it began holds nothing, but can still owe a least charge.
        let nothing = PricedAllocation::nothing();
        let (span, priced) = match run.span.seconds() {
            0 => (Window::new(run.span.from, run.span.from + 1), &nothing),
            _ => (run.span, run.priced),
        };
        let mut units = Vec::new();
        for (rule, values) in self.rules.iter().zip(&values.0) {
            for &era in rule.eras.iter().filter(|era| era.clip(span).clip(self.window).seconds() > 0) {
                let whole = checked(values[place]).map_err(|what| fault(rule.unit, what, run))?;
                units.push(UnitCharge { unit: &rule.unit.name, era, whole: whole.seconds(), over: span });
            }
        }
        if run.span.seconds() > 0 || units.iter().any(|charge| charge.whole > Seconds(0.0)) {
            step(&ChargedRun { span, priced, units: &units, ..*run });
        }
        Ok(())
    }
}

/// Calls `step` with the place of each of `runs`, and the run with its charges in those of `names` that are units.
pub fn each_with_units(
    units: &[ChargeUnit],
    names: &[&str],
    runs: &[ChargedRun],
    mut step: impl FnMut(usize, &ChargedRun),
) -> Result<()> {
    let window = runs.iter().map(|run| run.span).reduce(Window::joined).unwrap_or(Window::new(Time::DAWN, Time::DAWN));
    let Some(charger) = UnitCharger::new(units, names, window)? else {
        runs.iter().enumerate().for_each(|(place, run)| step(place, run));
        return Ok(());
    };
    let mut inputs = ChargeInputs::default();
    runs.iter().for_each(|run| charger.add_input(&mut inputs, run));
    let values = charger.evaluate(&inputs)?;
    runs.iter().enumerate().try_for_each(|(place, run)| charger.charge(&values, place, run, |run| step(place, run)))
}

/// The charge, or what is wrong with it.
fn checked(value: Option<f64>) -> std::result::Result<Hours, String> {
    match value.filter(|value| value.is_finite()) {
        Some(value) if value < 0.0 => Err(format!("a negative number, {value},")),
        Some(value) => Ok(Hours(value)),
        None => Err("no number".into()),
    }
}

#[cold]
fn fault(unit: &ChargeUnit, what: String, run: &ChargedRun) -> Error {
    let fields = run.fields;
    let cause = format!(
        "it gives {what} for job {} (partition {}, QOS {}, {})",
        fields.job_label(),
        fields.partition(),
        fields.qos(),
        fields.tres_alloc()
    );
    unit.blame(Error::new(cause).hint("every run needs a charge of 0 or more; a CASE needs an ELSE"))
}
