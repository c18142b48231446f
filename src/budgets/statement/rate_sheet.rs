//! The rates that a statement is priced by, with what is wrong or doubtful about their sheet.

use std::collections::BTreeSet;
use std::path::Path;

use super::document::Money;
use super::postings::Ties;
use crate::budgets::unknown_tres::unknown_tres;
use crate::config::StatementsConfig;
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::rates::Rates;
use crate::source::rates;
use crate::source::sheet::Faults;
use crate::usage::Key;
use crate::usage::filters::unknown_names;

/// An amount must keep its digits as a float in JSON.
const MOST_DECIMALS: u8 = 4;

#[derive(Default)]
pub struct RateSheet {
    /// The sound rows.
    pub rates: Rates,
    pub money: Money,
    pub notes: Vec<String>,
    faults: Option<Faults>,
}

impl RateSheet {
    /// For a site that has no rates.
    pub fn empty(config: &StatementsConfig) -> Result<Self> {
        let money = Money { currency: config.currency.clone(), decimals: config.decimals.unwrap_or(2) };
        if money.decimals > MOST_DECIMALS {
            return Err(Error::new(format!(
                "decimals under [statements] in the config file is at most {MOST_DECIMALS}"
            )));
        }
        Ok(Self { money, ..Self::default() })
    }

    /// The rates of the first of `clusters`. Rows about the others are checked as well.
    pub fn read(path: &Path, config: &StatementsConfig, clusters: &[&ClusterData]) -> Result<Self> {
        let sheet = rates::open(path)?;
        let (mut faults, mut notes) = (sheet.faults(), sheet.notes.clone());
        let rates = rates::read(&sheet, &clusters.iter().map(|data| &data.cluster).collect::<Vec<_>>(), &mut faults);
        let mut unknown = unknown_tres(rates.rows().map(|rate| &rate.tres), clusters)?;
        for key in [Key::Partition, Key::Qos] {
            let names = rates.rows().map(|rate| if key == Key::Qos { &rate.qos } else { &rate.partition });
            let names: BTreeSet<String> = names.filter(|name| !name.is_empty()).map(ToString::to_string).collect();
            unknown.extend(unknown_names(clusters, key, &Vec::from_iter(names))?);
        }
        for Error { cause, hint } in unknown {
            let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
            notes.push(format!("{} has a rate for the {cause}{hint}", sheet.name));
        }
        if config.currency.is_empty() {
            notes.push(
                "the amounts have no currency; name one with `currency` under [statements] in the config file".into(),
            );
        }
        Ok(Self { rates, notes, faults: Some(faults), ..Self::empty(config)? })
    }

    /// The notes, unless the sheet has faults. `ties` are those that showed in pricing.
    pub fn finish(self, ties: Ties) -> Result<Vec<String>> {
        let Some(mut faults) = self.faults else { return Ok(self.notes) };
        for ([first, second], example) in ties {
            let tie = Error::new(format!("this rate ties with that on line {first}, for {example}"));
            faults.add(second, tie.hint("add a row that names what both do"));
        }
        faults.finish().map(|()| self.notes)
    }
}
