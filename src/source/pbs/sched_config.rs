//! Reads the fairshare settings of a PBS scheduler's `sched_config`.

use super::resources::seconds;
use crate::model::error::{Error, Result};
use crate::model::pbs::{Entity, PbsSettings};
use crate::source::input::Input;
use crate::source::lines::{each_line, not_a};

const ENTITIES: [(&str, Entity); 5] = [
    ("euser", Entity::User),
    ("egroup", Entity::Group),
    ("egroup:euser", Entity::GroupAndUser),
    ("Account_Name", Entity::Account),
    ("queue", Entity::Queue),
];

pub fn read(input: Input) -> Result<PbsSettings> {
    let (name, mut has_settings) = (input.name.clone(), false);
    let mut settings = PbsSettings { assumed: false, ..PbsSettings::default() };
    each_line(input, |line| {
        let Some((key, rest)) = line.text.split('#').next().and_then(|text| text.split_once(':')) else {
            return Ok(());
        };
        has_settings |= key.trim().chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        // A value may be followed by when it holds: prime, non_prime or all.
        let value = match rest.trim().strip_prefix('"') {
            Some(inside) => inside.split('"').next().unwrap_or_default(),
            None => rest
                .trim()
                .rsplit_once(char::is_whitespace)
                .filter(|(_, when)| is_period(when))
                .map_or(rest, |found| found.0),
        };
        set(&mut settings, key.trim(), value.trim()).map_err(|error| error.at(line))
    })?;
    if has_settings {
        return Ok(settings);
    }
    Err(Error::new(format!("{name} has no line of the form 'setting: value'"))
        .hint("give PBS_HOME/sched_priv/sched_config"))
}

fn is_period(word: &str) -> bool {
    ["all", "prime", "non_prime"].iter().any(|period| period.eq_ignore_ascii_case(word))
}

fn set(settings: &mut PbsSettings, key: &str, value: &str) -> Result<()> {
    let not = |kind: &str| not_a(kind, key, value);
    match key {
        "fair_share" => settings.is_on |= ["true", "yes", "on", "1"].iter().any(|yes| yes.eq_ignore_ascii_case(value)),
        "fairshare_usage_res" => settings.usage = value.to_owned(),
        "fairshare_entity" => {
            let found = ENTITIES.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
            settings.entity = found.ok_or_else(|| Error::unknown(key, value, ENTITIES.map(|(name, _)| name)))?.1;
        }
        "fairshare_decay_time" | "half_life" => {
            let is_usable = |seconds: &i64| (1..=i64::from(u32::MAX) * 16).contains(seconds);
            settings.decay_time = seconds(value).filter(is_usable).ok_or_else(|| not("a duration such as 24:00:00"))?;
        }
        "fairshare_decay_factor" => {
            let factor = value.parse().ok().filter(|&factor: &f64| factor > 0.0 && factor < 1.0);
            settings.decay_factor = factor.ok_or_else(|| not("a number between 0 and 1"))?;
        }
        "unknown_shares" => settings.unknown_shares = value.parse().map_err(|_| not("a whole number"))?,
        _ => {}
    }
    Ok(())
}
