//! Refuses a coordinator who could make only some of the changes. Anyone without rights fails at the first.

use foldhash::HashMap;

use super::live::Live;
use crate::model::association::AssocKey;
use crate::model::error::{Error, Result};
use crate::model::plan::{Change, Setting, Value, spoken};
use crate::output::prose::some_of;
use crate::slurm;

pub const RIGHTS: &str = "run it as root, as SlurmUser, or as a user with AdminLevel=Operator";
/// From this release on, slurmdbd lets no coordinator raise a limit or a priority.
const NO_RAISES_FROM: (u32, u32) = (24, 5);

pub fn user_name() -> Option<String> {
    uzers::get_current_username().map(|name| name.to_string_lossy().into_owned())
}

pub fn check(live: &Live, changes: &[Change]) -> Result<()> {
    let Some(user) = user_name().filter(|_| uzers::get_current_uid() != 0) else { return Ok(()) };
    let arguments = ["-nP", "show", "user", &format!("name={user}"), "WithCoord", "format=AdminLevel,Coordinators"];
    let listing = slurm::run("sacctmgr", &arguments)?.stdout;
    let Some(accounts) = listing.trim().strip_prefix("None|").filter(|list| !list.is_empty()) else { return Ok(()) };
    let may = |key: &AssocKey| live.ancestors(key).any(|up| accounts.split(',').any(|own| own == up));
    let barred: Vec<String> = changes.iter().map(Change::key).filter(|key| !may(key)).map(|key| spoken(&key)).collect();
    if !barred.is_empty() {
        let barred = some_of(&barred, ", ");
        let cause = format!("{user} coordinates only {accounts}, and has no permission to change {barred}");
        return Err(Error::new(cause).hint(RIGHTS));
    }
    let raised = raised(live, changes);
    if !raised.is_empty() && release()? >= NO_RAISES_FROM {
        let cause = format!(
            "nothing was changed: {user} is only a coordinator, and from Slurm 24.05 has no permission to raise the {}",
            some_of(&raised, ", ")
        );
        return Err(Error::new(cause).hint(RIGHTS));
    }
    Ok(())
}

/// The changes that slurmdbd takes for a raise. Setting a first limit or priority is not one.
fn raised(live: &Live, changes: &[Change]) -> Vec<String> {
    let priorities = changes.iter().filter(|change| change.setting == Setting::Priority);
    let planned: HashMap<AssocKey, Value> = priorities.map(|change| (change.key(), change.after)).collect();
    // Accounts are written before what is below them, so an association inherits their new priorities.
    let inherited = |key: &AssocKey| {
        let mut above = live.ancestors(key).map(AssocKey::of_account);
        above.find_map(|up| planned.get(&up).copied().or_else(|| live.read_value(&up, &Setting::Priority))?.number())
    };
    let mut raised = Vec::new();
    for change in changes {
        let (own, after) = (live.value(change).and_then(Value::number), change.after.number());
        let (before, after) = match change.setting {
            Setting::Minutes(_) | Setting::Jobs | Setting::Tres(_) => (own, after),
            Setting::Priority => {
                let above = inherited(&change.key());
                // Slurm takes a priority of 0 for none.
                (own.or(above).filter(|&priority| priority != 0), after.or(above))
            }
            Setting::Shares | Setting::Dampening => continue,
        };
        if before.zip(after).is_some_and(|(before, after)| after > before) {
            raised.push(change.subject());
        }
    }
    raised
}

/// The latest release among sacctmgr's and slurmdbd's, such as `(24, 5)`. A site upgrades slurmdbd first.
fn release() -> Result<(u32, u32)> {
    let own = slurm::run("sacctmgr", &["--version"])?.stdout;
    let config = slurm::run("sacctmgr", &["show", "config"])?.stdout;
    let lines = own.lines().chain(config.lines().filter(|line| line.starts_with("SLURMDBD_VERSION")));
    let release = |line: &str| {
        let mut numbers = line.split_whitespace().last()?.split('.').map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    };
    Ok(lines.filter_map(release).max().unwrap_or_default())
}
