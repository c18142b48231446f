//! Flaws of policy as findings, with their evidence and remedies.

use std::collections::BTreeSet;

use super::{DecayingLimit, Flaw, GPU_DAYS, HeldLimit, Holder, Holdings, Overdue};
use crate::audit::findings::some_of;
use crate::model::Text;
use crate::model::finding::{Finding, Severity};
use crate::model::settings::Settings;
use crate::model::time::DAY;
use crate::model::units::{Minutes, Seconds};
use crate::output::number::{amount, counted, percent};
use crate::output::prose::{duration, listed};

/// What a finding is about.
enum Subject<'a> {
    Cluster,
    Account(&'a Text),
    Qos(&'a Text),
    Partition(&'a Text),
}

/// It shows the setting, and the file that holds it.
const SHOW_ENFORCE: &str = "scontrol show config | grep -E 'AccountingStorageEnforce|SLURM_CONF'";

/// The remedy is the same for all findings of a kind that share a sort of subject, so that they can be summed up.
pub fn finding(flaw: &Flaw, settings: &Settings) -> Finding {
    let enforce = || {
        let words: Vec<&str> = settings.enforce.iter().map(String::as_str).collect();
        format!("AccountingStorageEnforce is {}", if words.is_empty() { "not set".into() } else { words.join(",") })
    };
    let enforce_with = |more: &[&str]| {
        let words: BTreeSet<&str> = settings.enforce.iter().map(String::as_str).chain(more.iter().copied()).collect();
        let line = format!("AccountingStorageEnforce={}", Vec::from_iter(words).join(","));
        format!("Add {} in slurm.conf, so that it reads {line}, and restart slurmctld", more.join(","))
    };
    match flaw {
        Flaw::DecayingLimits { limits, half_life } => decaying_limits(limits, *half_life),
        Flaw::UnenforcedLimits(holdings) => Finding {
            summary: format!("The limits of {} are set but not enforced.", whose(&holders(holdings))),
            evidence: format!("{}, but {}.", have(holdings), enforce()),
            remedy: format!("{}.", enforce_with(&["limits", "safe"])),
            command: Some(SHOW_ENFORCE.into()),
            ..of_setting("unenforced-limits", &holders(holdings))
        },
        Flaw::LethalLimits(holdings) => Finding {
            summary: format!(
                "When {}{} reaches its limit, Slurm kills its running jobs.",
                if holdings.len() > 1 { "any of " } else { "" },
                whose(&holders(holdings))
            ),
            evidence: format!("{}, and {}, without safe.", have(holdings), enforce()),
            remedy: format!("{}: a job that could not finish within the limit then waits.", enforce_with(&["safe"])),
            command: Some(SHOW_ENFORCE.into()),
            ..of_setting("limits-kill-jobs", &holders(holdings))
        },
        Flaw::WeightlessFairshare { .. } if settings.pbs.is_some() => Finding {
            evidence: "fair_share is off.".into(),
            remedy: "In sched_config, set fair_share to true ALL.".into(),
            command: None,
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
            remedy: "Unless it is meant to run only on spare capacity, give it shares: sacctmgr modify account NAME set FairShare=1.".into(),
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

/// One setting is one finding, however many it affects. It has an account only if it affects no other.
fn of_setting(kind: &str, holders: &[&Holder]) -> Finding {
    let account = if let [Holder::Account(name)] = holders { Some(name.clone()) } else { None };
    Finding { account, ..blank(kind, Subject::Cluster, Severity::Warning) }
}

fn holders(holdings: &Holdings) -> Vec<&Holder> {
    holdings.iter().map(|(holder, _)| holder).collect()
}

/// `team-a`, or `500 accounts and 2 QOS`.
fn whose(holders: &[&Holder]) -> String {
    if let [only] = holders {
        return name(only);
    }
    let qos = holders.iter().filter(|holder| matches!(holder, Holder::Qos(_))).count();
    let counts = [
        (holders.len() > qos).then(|| counted(holders.len() - qos, "account")),
        (qos > 0).then(|| format!("{qos} QOS")),
    ];
    listed(&counts.into_iter().flatten().collect::<Vec<_>>())
}

/// `team-a and team-b have GrpTRESMins`
fn have(holdings: &Holdings) -> String {
    let limits: BTreeSet<HeldLimit> = holdings.iter().flat_map(|(_, limits)| limits).copied().collect();
    let is_alike = holdings.iter().all(|(_, own)| *own == limits);
    match holdings.len() {
        1 => format!("It has {}", names(&limits)),
        _ => {
            let who = some_of(holdings.iter().map(|(holder, _)| name(holder)));
            format!("{who} have {}{}", if is_alike { "" } else { "between them " }, names(&limits))
        }
    }
}

fn decaying_limits(limits: &[DecayingLimit], half_life: i64) -> Finding {
    let DecayingLimit { holder, user, minutes } = &limits[0];
    let holders: Vec<&Holder> = limits.iter().map(|limit| &limit.holder).collect();
    let (tres, count) = minutes.iter().find(|(_, count)| *count > 0).unwrap_or_default();
    let hours = Minutes(count).hours();
    // At the limit, the counter loses as much as is added to it.
    let monthly = hours * std::f64::consts::LN_2 * (30 * DAY) as f64 / half_life as f64;
    let owner = if user.is_empty() { name(holder) } else { format!("{user} in {}", name(holder)) };
    let (remedy, command, blank) = match holder {
        Holder::Qos(qos) => (
            "Give the QOS the flag NoDecay.",
            format!("sacctmgr modify qos {} set Flags+=NoDecay", quoted(qos)),
            blank("decaying-limit", Subject::Qos(qos), Severity::Warning),
        ),
        Holder::Account(_) => (
            "Keep the budgets in a sheet and have `sfair plan limits` enforce them, or set PriorityDecayHalfLife=0 \
             with a PriorityUsageResetPeriod.",
            "sfair budgets --write-sheet draft-budgets.csv".into(),
            of_setting("decaying-limit", &holders),
        ),
    };
    let (whose, likewise) = match &holders[1..] {
        [] => (owner.clone(), String::new()),
        others => (whose(&holders), format!(" Likewise {}.", some_of(others.iter().map(|other| name(other))))),
    };
    Finding {
        summary: format!("The GrpTRESMins of {whose} decays, so it is no budget."),
        evidence: format!(
            "Slurm's counter halves every {}, so the limit of {owner}, {} hours ({tres}), lets another {} through every 30 days.{likewise}",
            duration(half_life.into()),
            amount(hours),
            amount(monthly)
        ),
        remedy: remedy.into(),
        command: Some(command),
        ..blank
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
        command: Some("scontrol show config | grep -E '^Priority(Type|Weight)|SLURM_CONF'".into()),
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
            crate::audit::words::jobs(&ids),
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
pub fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:=,/".contains(c));
    if is_plain { word.into() } else { shlex::try_quote(word).unwrap_or_default().into_owned() }
}
