//! Flaws of policy as findings, with their evidence and remedies.

use std::collections::BTreeSet;

use super::number::{amount, counted, percent};
use super::prose::{duration, listed};
use crate::analysis::policy_checks::{Flaw, GPU_DAYS, HeldLimit, Holder, Overdue};
use crate::model::Text;
use crate::model::finding::{Finding, Severity};
use crate::model::settings::Settings;
use crate::model::time::DAY;
use crate::model::tres::Tres;
use crate::model::units::{Minutes, Seconds};

/// What a finding is about.
enum Subject<'a> {
    Cluster,
    Account(&'a Text),
    Qos(&'a Text),
    Partition(&'a Text),
}

impl<'a> From<&'a Holder> for Subject<'a> {
    fn from(holder: &'a Holder) -> Self {
        match holder {
            Holder::Account(name) => Self::Account(name),
            Holder::Qos(name) => Self::Qos(name),
        }
    }
}

/// The remedy is the same for all findings of a kind that share a sort of subject, so that they can be summed up.
pub fn finding(flaw: &Flaw, settings: &Settings) -> Finding {
    let enforce = || {
        let words: Vec<&str> = settings.enforce.iter().map(String::as_str).collect();
        format!("AccountingStorageEnforce is {}", if words.is_empty() { "not set".into() } else { words.join(",") })
    };
    match flaw {
        Flaw::DecayingLimit { holder, user, minutes, half_life } => decaying_limit(holder, user, minutes, *half_life),
        Flaw::UnenforcedLimits { holder, limits } => Finding {
            summary: format!("The limits of {} are set but not enforced.", name(holder)),
            evidence: format!("It has {}, but {}.", names(limits), enforce()),
            remedy: "Add limits,safe to AccountingStorageEnforce in slurm.conf, and restart slurmctld.".into(),
            ..blank("unenforced-limits", holder.into(), Severity::Warning)
        },
        Flaw::LethalLimits { holder, limits } => Finding {
            summary: format!("When {} reaches its limit, Slurm kills its running jobs.", name(holder)),
            evidence: format!("It has {}, and {}, without safe.", names(limits), enforce()),
            remedy: "Add safe to AccountingStorageEnforce in slurm.conf, and restart slurmctld: a job that could \
                     not finish within the limit then waits."
                .into(),
            ..blank("limits-kill-jobs", holder.into(), Severity::Warning)
        },
        Flaw::WeightlessFairshare { .. } if settings.pbs.is_some() => Finding {
            evidence: "fair_share is off.".into(),
            remedy: "In sched_config, set fair_share to true ALL.".into(),
            ..weightless_fairshare(None, 0.0)
        },
        Flaw::WeightlessFairshare { weight, all_weights } => weightless_fairshare(*weight, *all_weights),
        Flaw::SharesOutOfLine { account, tres, of_shares, of_budgets } => Finding {
            summary: format!("The shares of {account} are out of line with its budget."),
            evidence: format!(
                "Among its siblings with a {tres} budget, it has {} of the shares and {} of the budgets.",
                percent(*of_shares),
                percent(*of_budgets)
            ),
            remedy: "Set shares in proportion to budgets, or export a factor that follows the budgets.".into(),
            command: Some("sfair compare --formulas slurm,budget".into()),
            ..blank("shares-out-of-line", Subject::Account(account), Severity::Notice)
        },
        Flaw::UnreadableBudgets(error) => Finding {
            summary: "The budget sheet cannot be read, so shares were not checked against it.".into(),
            evidence: error.cause.clone(),
            remedy: "Correct the sheet that the config file names.".into(),
            command: Some("sfair budgets".into()),
            ..blank("unreadable-budgets", Subject::Cluster, Severity::Warning)
        },
        Flaw::UnbilledGpus { partition, gpu_seconds } => Finding {
            summary: format!("GPUs in partition {partition} are not billed, so they cost no fairshare."),
            evidence: format!(
                "Its jobs held {} GPU-hours in the last {GPU_DAYS} days that its TRESBillingWeights put no price on.",
                amount(Seconds(*gpu_seconds).hours())
            ),
            remedy: "Give GRES/gpu a weight in the partition's TRESBillingWeights, such as a node's CPUs over \
                     its GPUs."
                .into(),
            command: Some(format!("sfair shares --weights {}", quoted(&format!("{partition}:CPU=1,GRES/gpu=8")))),
            ..blank("unbilled-gpus", Subject::Partition(partition), Severity::Notice)
        },
        Flaw::UsageWithoutShares { account, of_usage } => Finding {
            summary: format!("{account} has usage but no shares, so its jobs always rank last among its siblings'."),
            evidence: format!("Its RawShares is 0, and it has {} of the cluster's recent usage.", percent(*of_usage)),
            remedy: "Unless it is meant to run only on spare capacity, give it shares with sacctmgr.".into(),
            command: Some(format!("sfair shares --set-shares {}", quoted(&format!("{account}=1")))),
            ..blank("usage-without-shares", Subject::Account(account), Severity::Notice)
        },
        Flaw::Runaways { account, runs } if settings.pbs.is_some() => Finding {
            remedy: "Import the accounting logs in which these jobs end.".into(),
            command: None,
            ..runaways(account, runs)
        },
        Flaw::Runaways { account, runs } => runaways(account, runs),
    }
}

fn blank(kind: &str, subject: Subject, severity: Severity) -> Finding {
    let (key, account) = match subject {
        Subject::Cluster => (kind.to_owned(), None),
        Subject::Account(name) => (format!("{kind}/{name}"), Some(name.clone())),
        Subject::Qos(name) => (format!("{kind}/qos:{name}"), None),
        Subject::Partition(name) => (format!("{kind}/partition:{name}"), None),
    };
    Finding {
        key,
        severity,
        account,
        summary: String::new(),
        evidence: String::new(),
        remedy: String::new(),
        command: None,
    }
}

fn decaying_limit(holder: &Holder, user: &Text, minutes: &Tres, half_life: i64) -> Finding {
    let (tres, count) = minutes.iter().find(|(_, count)| *count > 0).unwrap_or_default();
    let hours = Minutes(count).hours();
    // At the limit, the counter loses as much as is added to it.
    let monthly = hours * std::f64::consts::LN_2 * (30 * DAY) as f64 / half_life as f64;
    let owner = if user.is_empty() { name(holder) } else { format!("{user} in {}", name(holder)) };
    let (remedy, command) = match holder {
        Holder::Qos(_) => ("Give the QOS the flag NoDecay with sacctmgr.", None),
        Holder::Account(_) => (
            "Keep the budgets in a sheet and have `sfair plan limits` enforce them, or set PriorityDecayHalfLife=0 \
             with a PriorityUsageResetPeriod.",
            Some("sfair budgets".into()),
        ),
    };
    Finding {
        summary: format!("The GrpTRESMins of {owner} decays, so it is no budget."),
        evidence: format!(
            "Slurm's counter halves every {}, so a limit of {} hours ({tres}) lets another {} through every 30 days.",
            duration(half_life.into()),
            amount(hours),
            amount(monthly)
        ),
        remedy: remedy.into(),
        command,
        ..blank("decaying-limit", holder.into(), Severity::Warning)
    }
}

fn weightless_fairshare(weight: Option<f64>, all_weights: f64) -> Finding {
    let evidence = match weight {
        None => "PriorityType is priority/basic: jobs run in the order in which they came.".into(),
        Some(0.0) => "PriorityWeightFairshare is 0.".into(),
        Some(weight) => format!("PriorityWeightFairshare is {}, of {} in all.", amount(weight), amount(all_weights)),
    };
    let (how_much, severity) =
        if weight > Some(0.0) { ("almost no", Severity::Notice) } else { ("no", Severity::Warning) };
    Finding {
        summary: format!("Fairshare has {how_much} weight in job priority."),
        evidence,
        remedy: "In slurm.conf, set PriorityType=priority/multifactor and a PriorityWeightFairshare as large as \
                 the other weights."
            .into(),
        ..blank("no-fairshare-weight", Subject::Cluster, severity)
    }
}

fn runaways(account: &Text, runs: &[Overdue]) -> Finding {
    let ids: Vec<i64> = runs.iter().map(|run| run.job_id).collect();
    let cpu_seconds: f64 = runs.iter().map(|run| run.cpus as f64 * run.seconds as f64).sum();
    Finding {
        summary: format!("{account} has {} left open long past the time limit.", counted(runs.len(), "job")),
        evidence: format!(
            "No end is recorded for {}, up to {} past the limit. sfair counts up to the limit; sacct and sreport count {} CPU-hours more.",
            super::audit::jobs(&ids),
            duration(runs.first().map_or(0, |run| run.seconds).into()),
            amount(Seconds(cpu_seconds).hours())
        ),
        remedy: "Have sacctmgr close the runaway jobs that slurmctld no longer knows, then pull.".into(),
        command: Some("sacctmgr show runawayjobs".into()),
        ..blank("runaway-jobs", Subject::Account(account), Severity::Warning)
    }
}

fn name(holder: &Holder) -> String {
    match holder {
        Holder::Account(name) => name.to_string(),
        Holder::Qos(name) => format!("QOS {name}"),
    }
}

/// `GrpTRES and MaxJobs on users`
fn names(limits: &BTreeSet<HeldLimit>) -> String {
    let word = |held: &HeldLimit| format!("{:?}{}", held.limit, if held.is_on_users { " on users" } else { "" });
    listed(&limits.iter().map(word).collect::<Vec<_>>())
}

/// For a shell. `shlex` alone would also quote every `=`.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:=,/".contains(c));
    if is_plain { word.into() } else { shlex::try_quote(word).unwrap_or_default().into_owned() }
}
