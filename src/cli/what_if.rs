//! The flags that ask what would be had something been different, and the combinations of their values.

use clap::Args;

use super::terminal;
use crate::engine::data::ClusterData;
use crate::engine::subject;
use crate::model::association::Shares;
use crate::model::error::{Error, Result};
use crate::model::plan::MOST_SHARES;
use crate::model::settings::Weights;
use crate::model::time::parse_duration;
use crate::model::{Text, tres};
use crate::output::prose;
use crate::queue::simulate::Policy;

/// Each is a whole backtest or a set of replays, and all are held in memory.
const MOST_COMBINATIONS: usize = 24;
const MOST_HALF_LIVES: usize = 12;

#[derive(Args, Default)]
#[command(next_help_heading = "What if")]
pub struct WhatIf {
    /// Other shares: ACCOUNT=N, USER@ACCOUNT=N or ACCOUNT=parent; may be repeated. `simulate` takes ACCOUNT=N,N,N
    #[arg(long, value_name = "ACCOUNT=N", value_delimiter = ',')]
    set_shares: Vec<String>,
    /// Another PriorityDecayHalfLife, such as 14-0 for 14 days; 0 for no decay. `backtest` and `simulate` take a list
    #[arg(long, value_name = "DAYS-HOURS", value_delimiter = ',')]
    half_life: Vec<String>,
    /// Other TRESBillingWeights for a partition, such as gpu:CPU=1,GRES/gpu=8; may be repeated
    #[arg(long, value_name = "PARTITION:WEIGHTS")]
    weights: Vec<String>,
    /// Leave out a job, or a whole array; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    without_job: Vec<String>,
}

/// One value of one setting.
pub struct Variation<'a> {
    flag: &'static str,
    setting: String,
    label: String,
    /// The change in plain words, with the value that it replaces. The label serves where there are none.
    words: Vec<String>,
    apply: Edit<'a>,
}

type Edit<'a> = Box<dyn Fn(&mut Policy) -> Result<()> + 'a>;

impl<'a> Variation<'a> {
    pub fn new(
        flag: &'static str,
        setting: &str,
        label: String,
        apply: impl Fn(&mut Policy) -> Result<()> + 'a,
    ) -> Self {
        Self { flag, setting: setting.to_lowercase(), label, words: Vec::new(), apply: Box::new(apply) }
    }

    pub fn in_words(self, words: impl IntoIterator<Item = String>) -> Self {
        Self { words: words.into_iter().collect(), ..self }
    }
}

/// One of `WhatIf`'s changes in plain words, with the value that it replaces.
pub fn in_words(change: &Variation, data: &ClusterData) -> Option<String> {
    let (cluster, label) = (&data.cluster, &change.label);
    let settings = &cluster.settings.last().value;
    match change.flag {
        "--half-life" => Some(format!("{label} (today {})", prose::half_life(settings.half_life))),
        "--set-shares" => {
            let (name, shares) = label.rsplit_once('=')?;
            let today = cluster.roster.latest(subject::ever_named(cluster, name.trim()).ok()?[0]).shares.count();
            let today = today.map_or("parent".into(), |count| count.to_string());
            Some(format!("the shares of {} set to {shares} (today {today})", name.replace('@', " in ")))
        }
        "--weights" => {
            let (name, weights) = label.strip_prefix("weights ")?.split_once(':')?;
            let today = settings.partitions.get(name).into_iter().flat_map(|own| &own.billing_weights.0);
            let today: Vec<String> =
                today.map(|(tres, weight)| format!("{tres}={}", prose::short(*weight, 6))).collect();
            let today = if today.is_empty() { "none".into() } else { today.join(",") };
            Some(format!("the billing weights of {name} set to {weights} (today {today})"))
        }
        _ => None,
    }
}

impl WhatIf {
    pub fn of_shares(shares: &str) -> Self {
        Self { set_shares: vec![shares.into()], ..Self::default() }
    }

    pub fn is_asked(&self) -> bool {
        [&self.set_shares, &self.half_life, &self.weights, &self.without_job].iter().any(|values| !values.is_empty())
    }

    /// `heading`, and under it a line that names the changes, if there are any.
    pub fn under(&self, heading: &str) -> String {
        let mut described = Vec::new();
        for values in by_setting(self.changes().unwrap_or_default()) {
            let labels: Vec<&str> = values.iter().map(|change| change.label.as_str()).collect();
            let noun = if values[0].flag == "--set-shares" { "shares " } else { "" };
            described.push(format!("{noun}{}", labels.join(", or ")));
        }
        if described.is_empty() { heading.into() } else { format!("{heading}\nWhat if: {}", described.join("; ")) }
    }

    pub fn changes(&self) -> Result<Vec<Variation<'_>>> {
        let (mut changes, mut name) = (Vec::new(), "");
        for text in &self.set_shares {
            // In `astro=10,20`, the second value has the name of the first.
            name = text.rsplit_once('=').map_or(name, |(name, _)| name);
            let text = if text.contains('=') || name.is_empty() { text.clone() } else { format!("{name}={text}") };
            let (setting, label) = (format!("shares of {name}"), text.clone());
            changes.push(Variation::new("--set-shares", &setting, label, move |policy| {
                set_shares(&mut policy.data, &text)
            }));
        }
        for text in &self.half_life {
            let seconds = parse_duration(text).map_err(|error| error.at("--half-life"))?;
            // The label is in words, since a bare 14 is minutes to Slurm.
            changes.push(Variation::new(
                "--half-life",
                "PriorityDecayHalfLife",
                prose::half_life(seconds),
                move |policy| {
                    policy.data.set_half_life(seconds);
                    Ok(())
                },
            ));
        }
        for text in &self.weights {
            let setting = format!("weights of {}", text.split(':').next().unwrap_or_default());
            let label = format!("weights {text}");
            changes.push(Variation::new("--weights", &setting, label, |policy| set_weights(&mut policy.data, text)));
        }
        for id in &self.without_job {
            let (setting, label) = (format!("job {id}"), format!("no job {id}"));
            changes.push(Variation::new("--without-job", &setting, label, |policy| policy.data.drop_job(id)));
        }
        Ok(changes)
    }

    pub fn apply(&self, data: ClusterData) -> Result<ClusterData> {
        Ok(self.variants(data, 1)?.remove(0))
    }

    /// The changed cluster, once for each half-life that was asked for. The list is never empty.
    pub fn apply_each(&self, data: ClusterData) -> Result<Vec<ClusterData>> {
        self.variants(data, MOST_HALF_LIVES)
    }

    fn variants(&self, data: ClusterData, most_half_lives: usize) -> Result<Vec<ClusterData>> {
        let mut settings = by_setting(self.changes()?);
        for values in settings.iter().filter(|values| values.len() > 1) {
            let Variation { flag, setting, .. } = &values[0];
            if *flag != "--half-life" {
                let error = Error::new(format!("{flag} takes one value here for the {setting}"));
                return Err(error.hint("`sfair simulate` compares several"));
            } else if most_half_lives == 1 {
                return Err(Error::new("--half-life takes one value here").hint("`sfair backtest` compares several"));
            } else if values.len() > most_half_lives {
                return Err(Error::new(format!("--half-life takes at most {most_half_lives} values")));
            }
        }
        // So that the changes which all variants share are made, and noted, once.
        settings.sort_by_key(Vec::len);
        Ok(combinations(data, &settings)?.into_iter().map(|policy| policy.data).collect())
    }
}

/// For each setting, its different values.
pub fn by_setting(changes: Vec<Variation>) -> Vec<Vec<Variation>> {
    let mut settings = Vec::<Vec<Variation>>::new();
    for change in changes {
        match settings.iter_mut().find(|values| values[0].setting == change.setting) {
            Some(values) if values.iter().any(|known| known.label == change.label) => {}
            Some(values) => values.push(change),
            None => settings.push(vec![change]),
        }
    }
    settings
}

/// A policy for each way to take one value of every setting.
pub fn combinations(data: ClusterData, settings: &[Vec<Variation>]) -> Result<Vec<Policy>> {
    if settings.iter().fold(1_usize, |count, values| count.saturating_mul(values.len())) > MOST_COMBINATIONS {
        return Err(Error::new(format!("a sweep can have at most {MOST_COMBINATIONS} combinations of values")));
    }
    let mut policies = vec![Policy::unchanged(data)];
    for values in settings {
        for earlier in std::mem::take(&mut policies) {
            for (mut policy, change) in std::iter::repeat_n(earlier, values.len()).zip(values) {
                (change.apply)(&mut policy).map_err(|error| error.at(change.flag))?;
                policy.label += if policy.label.is_empty() { "" } else { ", " };
                policy.label += &change.label;
                policy.proposal.extend_from_slice(&change.words);
                policy.proposal.extend(change.words.is_empty().then(|| change.label.clone()));
                policies.push(policy);
            }
        }
    }
    Ok(policies)
}

fn set_shares(data: &mut ClusterData, text: &str) -> Result<()> {
    let shares = |count: &str| match count.parse::<u32>() {
        Ok(count) => Some(Shares::from_slurm(count.into())),
        Err(_) => count.eq_ignore_ascii_case("parent").then_some(Shares::Parent),
    };
    let (name, shares) =
        text.rsplit_once('=').and_then(|(name, count)| Some((name, shares(count.trim())?))).ok_or_else(|| {
            Error::new(format!("'{text}' does not give shares"))
                .hint("write ACCOUNT=N or USER@ACCOUNT=N, where N is a whole number from 0 up, or `parent`")
        })?;
    let is_too_many = shares.count().is_some_and(|count| i64::from(count) > MOST_SHARES);
    terminal::notes(is_too_many.then(|| format!("--set-shares: Slurm itself takes at most {MOST_SHARES} shares")));
    data.set_shares(name.trim(), shares)
}

fn set_weights(data: &mut ClusterData, text: &str) -> Result<()> {
    // A typed GRES has a colon of its own.
    let (partition, weights) = text
        .split_once(':')
        .filter(|(name, _)| !name.contains(['=', '/']))
        .ok_or_else(|| Error::new(format!("'{text}' names no partition")).hint("write PARTITION:CPU=1,GRES/gpu=8"))?;
    let weights = Weights::parse(weights.trim_matches('"'))?;
    if let Some(name) = weights.0.keys().find(|name| !name.contains('/') && !tres::BUILT_IN.contains(&name.as_str())) {
        return Err(Error::unknown("TRES", name, tres::BUILT_IN.into_iter().chain([tres::GPU])));
    }
    let sizes = &data.cluster.sizes;
    let is_absent = |name: &&Text| !sizes.is_empty() && sizes.iter().all(|size| size.tres.count(name) == 0);
    let absent = weights.0.keys().filter(|name| name.contains('/')).filter(is_absent);
    terminal::notes(absent.map(|name| format!("--weights: {} has never registered any {name}", data.cluster.name)));
    data.set_weights(partition.trim(), &weights)
}
