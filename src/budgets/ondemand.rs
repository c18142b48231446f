//! Open OnDemand's balance file, from which its dashboard warns users whose balance is low.

use std::collections::BTreeMap;

use serde::Serialize;

use super::balances::{Balance, Balances};
use super::words::unit;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::tree::Tree;
use crate::model::tres::CPU;
use crate::model::units::Hours;

/// Version 1 of OnDemand's format.
#[derive(Serialize)]
pub struct BalanceFile {
    version: u32,
    timestamp: i64,
    config: BalanceUnits,
    pub balances: Vec<UserBalance>,
}

#[derive(Serialize, Clone)]
struct BalanceUnits {
    /// In the singular: OnDemand adds the s.
    unit: String,
    project_type: &'static str,
}

#[derive(Serialize, Clone)]
pub struct UserBalance {
    user: Text,
    project: Text,
    /// OnDemand reads whole numbers.
    value: i64,
}

/// A file has one unit. Unless the site names one, it is the TRES that most budgets count, and CPUs among equals.
pub fn usual_tres(balances: &Balances) -> Text {
    let mut counts = BTreeMap::<&str, usize>::new();
    balances.balances.iter().for_each(|balance| *counts.entry(&balance.tres).or_default() += 1);
    counts.into_iter().max_by_key(|&(tres, count)| (count, tres == CPU)).map_or(CPU, |(tres, _)| tres).into()
}

impl BalanceFile {
    /// Each user's available hours of `tres` in each account. Those without a budget or a known balance are left out.
    pub fn new(balances: &Balances, tree: &Tree, tres: &str, as_of: i64) -> Result<Self> {
        let mut held = vec![Vec::<&Balance>::new(); tree.size()];
        // A budget for one partition does not say what the user can spend in the others.
        for balance in balances.balances.iter().filter(|it| it.tres == tres && it.scope.partition.is_empty()) {
            balance.scope.holders(tree, balance.assoc).into_iter().for_each(|holder| held[holder].push(balance));
        }
        if !balances.balances.is_empty() && balances.balances.iter().all(|balance| balance.tres != tres) {
            return Err(Error::new(format!("no budget on {} counts {tres}", balances.cluster)));
        }
        let mut values = BTreeMap::new();
        for assoc in tree.walk().filter(|&assoc| tree.association(assoc).is_user()) {
            let available: Option<Vec<Hours>> =
                tree.path_up(assoc).flat_map(|up| &held[up]).map(|balance| balance.available_hours).collect();
            if let Some(least) = available.into_iter().flatten().reduce(Hours::min) {
                let association = tree.association(assoc);
                values.insert((association.user.clone(), association.account.clone()), (least.0 + 1e-6).floor() as i64);
            }
        }
        let unit = unit(tres);
        let unit = unit.strip_suffix("hours").map_or(unit.clone(), |kind| format!("{kind}hour"));
        Ok(Self {
            version: 1,
            timestamp: as_of,
            config: BalanceUnits { unit, project_type: "project" },
            balances: values.into_iter().map(|((user, project), value)| UserBalance { user, project, value }).collect(),
        })
    }

    /// The same as one file for each user.
    pub fn by_user(&self) -> impl Iterator<Item = (Text, Self)> {
        let own = |own: &[UserBalance]| Self { config: self.config.clone(), balances: own.to_vec(), ..*self };
        self.balances.chunk_by(|a, b| a.user == b.user).map(move |rows| (rows[0].user.clone(), own(rows)))
    }
}
