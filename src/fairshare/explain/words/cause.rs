//! Why: the level that decided the factor, and the jobs that weigh most.

use super::headline::spent;
use super::phrases::may_name;
use super::phrases::{Words, hours, part, sentences};
use crate::fairshare::explain::heaviest::HeavyJob;
use crate::fairshare::explain::levels::TreeLevel;
use crate::model::association::Shares;
use crate::model::error::excerpt;
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::Seconds;
use crate::output::number::counted;
use crate::output::prose::{duration, listed, short};
use crate::policy::formula::Formula;
use crate::policy::formula::definition::Basis;
use crate::policy::formula::levels::ratio;

/// How many jobs the prose names.
const NAMED: usize = 3;
/// A cluster that delivers less of its capacity than this is called quiet.
const QUIET: f64 = 0.5;

pub(super) fn paragraph(words: &Words) -> String {
    match (words.explainer.basis, words.it.deciding()) {
        _ if words.explainer.lacks_capacity => String::new(),
        (Basis::Budget { curve }, _) => budget(words, curve),
        (Basis::Other, _) => site(words),
        (_, None) => String::new(),
        (Basis::Rank, Some(level)) => sentences([rank(words, level), tie(words), on_parent(words)]),
        (Basis::Delivered | Basis::Capacity { .. }, Some(level)) => {
            sentences([halving(words, level), on_parent(words)])
        }
    }
}

/// `cfd has 48.4% of the recent usage within engineering, on a share of 38.1%`
fn usage_and_share(words: &Words, level: &TreeLevel) -> String {
    format!("{} {}", words.does(level.assoc, ["have", "has"]), holding(words, level))
}

fn holding(words: &Words, level: &TreeLevel) -> String {
    let whole = match level.within {
        Tree::ROOT if words.explainer.basis.is_capacity() => "what the cluster could have delivered".into(),
        Tree::ROOT => format!("the cluster's {}", words.usage()),
        within => format!("the {} within {}", words.usage(), words.name(within)),
    };
    let amount = if level.usage > 0.0 { part(level.usage) } else { "none".into() };
    let share = level.share.map(|share| format!(", on a share of {}", part(share))).unwrap_or_default();
    format!("{amount} of {whole}{share}")
}

fn no_shares(words: &Words, level: &TreeLevel) -> String {
    if level.within == Tree::ROOT {
        "no shares".into()
    } else {
        format!("no shares within {}", words.name(level.within))
    }
}

fn rank(words: &Words, level: &TreeLevel) -> String {
    let rule = "At each level of the account tree, whoever has used the least of their share goes first.".to_owned();
    if words.it.places.is_none() {
        return format!("{}.", usage_and_share(words, level));
    }
    if level.ahead == 0 {
        return sentences([rule, format!("{}, and no one is ahead of you.", usage_and_share(words, level))]);
    }
    let has = match (words.name(level.assoc), level.multiple()) {
        _ if words.is_you(level.assoc) => "you have".into(),
        (name, Some(multiple)) if multiple > 1.0 && multiple.is_finite() => {
            format!("{name} has used more than its share, and that holds you back most. It has")
        }
        (name, _) => format!("you lose most places because of where {name} stands. It has"),
    };
    let though = match level.multiple() {
        _ if level.is_tied => "",
        Some(0.0) => " Others have no usage either, but Slurm ranks one account's users at a time.",
        Some(..1.0) => " That is within the share, but others have used less of theirs.",
        _ => "",
    };
    let why = match level.share {
        Some(0.0) => {
            format!("{has} {}. Whoever has no shares comes last, whatever their usage.", no_shares(words, level))
        }
        _ => format!("{has} {}.{though}", holding(words, level)),
    };
    let others = words.it.levels.iter().filter(|other| other.assoc != level.assoc && other.ahead > 0);
    let others: Vec<String> =
        others.map(|other| format!("{} within {}", other.ahead, words.name(other.within))).collect();
    let more = if others.is_empty() { String::new() } else { format!("; you lose another {}", listed(&others)) };
    sentences([rule, why, format!("This costs you {}{more}.", counted(level.ahead, "place"))])
}

fn tie(words: &Words) -> String {
    let Some(level) = words.it.levels.iter().find(|level| level.is_tied) else { return String::new() };
    format!(
        "{} exactly level with another account, and Slurm's order of the two is arbitrary, so sshare may show \
         another place.",
        words.does(level.assoc, ["are", "is"])
    )
}

fn on_parent(words: &Words) -> String {
    let Some(level) = words.it.levels.last().filter(|level| level.share.is_none()) else { return String::new() };
    let (tree, within) = (words.explainer.tree(), words.name(level.within));
    if !words.it.association().is_user() {
        return format!(
            "You have no shares of your own (fairshare=parent): your members compete directly within {within}."
        );
    }
    let is_fellow = |&&user: &&AssocIndex| {
        user != level.assoc
            && tree.association(user).shares == Shares::Parent
            && tree.fairshare_parent(user) == Some(level.within)
    };
    let fellows: Vec<&AssocIndex> = words.explainer.users_of(level.within).iter().filter(is_fellow).collect();
    let others = match fellows[..] {
        _ if level.within == Tree::ROOT => return String::new(),
        [] => return format!("You use the shares of {within}, so all of its usage counts for you, whoever ran it."),
        [&only] if may_name(words.it, only, words.voice) && words.name(only) != words.name(level.assoc) => {
            words.name(only)
        }
        _ => format!("{} of {within}", counted(fellows.len(), "other user")),
    };
    format!("You and {others} share one factor, whoever ran the jobs.")
}

fn halving(words: &Words, level: &TreeLevel) -> String {
    let (explainer, usage) = (words.explainer, &words.explainer.snapshot.raw_usage);
    if level.share == Some(0.0) {
        return format!(
            "{} {}, and without shares the factor is 0 whatever the usage.",
            words.does(level.assoc, ["have", "has"]),
            no_shares(words, level)
        );
    }
    if usage[Tree::ROOT] == 0.0 {
        return format!("The cluster has no {}, so everyone with shares is level.", words.usage());
    }
    let (multiple, dampening) = (explainer.multiple(words.it.assoc), words.settings.dampening);
    let is_only_level = words.it.levels.iter().all(|other| other.assoc == level.assoc || other.share.is_none());
    let local = level.multiple().filter(|&local| local > 0.0).map(|local| format!(": {} that share", times(local)));
    let lead = (!is_only_level).then(|| format!("Your factor is decided mostly {}.", words.within(level.within)));
    let why = format!("{}{}.", usage_and_share(words, level), local.unwrap_or_default());
    let overall = match () {
        _ if is_only_level => String::new(),
        _ if multiple == 0.0 => "With every level taken together, nothing counts against you.".into(),
        _ if explainer.formula == Formula::DEPTH_OBLIVIOUS => {
            format!("With every level taken together, you are at {} your share.", times(multiple))
        }
        _ => {
            format!("The usage of the accounts above you counts too, which puts you at {} your share.", times(multiple))
        }
    };
    let [once, twice] = [1.0, 2.0].map(|multiple: f64| short((-multiple / dampening).exp2(), 2));
    let rule = match dampening {
        _ if multiple == 0.0 => String::new(),
        1.0 => {
            format!("The factor halves for each multiple of the share: using it once gives {once}, and twice {twice}.")
        }
        _ => {
            let multiples = short(dampening, 2);
            format!(
                "The factor halves for every {multiples} multiples of the share: using it once gives {once}, and twice {twice}."
            )
        }
    };
    sentences([quiet(words, level), lead.unwrap_or_default(), why, overall, rule])
}

/// On a quiet cluster, a little usage is a large part of the whole.
fn quiet(words: &Words, level: &TreeLevel) -> String {
    let snapshot = &words.explainer.snapshot;
    let Some(capacity) = snapshot.capacity(false) else { return String::new() };
    let busy = ratio(snapshot.raw_usage[Tree::ROOT], capacity);
    let is_over = level.within == Tree::ROOT && level.multiple().is_some_and(|multiple| multiple > 1.0);
    if words.explainer.basis != Basis::Delivered || !is_over || busy == 0.0 || busy >= QUIET {
        return String::new();
    }
    let total = words.hours(Seconds(snapshot.raw_usage[Tree::ROOT]));
    format!("The cluster has been quiet: {total} of {}, or {} of what it could have run.", words.usage(), part(busy))
}

/// `26 times`, `40% of`.
fn times(multiple: f64) -> String {
    if multiple < 0.995 {
        format!("{} of", part(multiple))
    } else {
        format!("{} times", short(multiple, if multiple < 2.0 { 2 } else { usize::from(multiple < 10.0) }))
    }
}

fn budget(words: &Words, curve: &str) -> String {
    let Some(budget) = &words.it.budget else { return "Neither your account nor any above it has a budget.".into() };
    sentences([spent(words, budget), curve.into(), "What other accounts run has no bearing on it.".into()])
}

fn site(words: &Words) -> String {
    let Formula::Site(site) = &words.explainer.formula else { return words.explainer.formula.description() };
    let input = |(name, value): &(&str, Option<f64>)| {
        format!(
            "{name} is {}",
            value.map_or("not set".into(), |value| short(value, if value.abs() < 100.0 { 6 } else { 1 }))
        )
    };
    let inputs: Vec<String> = words.it.inputs.iter().map(input).collect();
    let values = if inputs.is_empty() {
        String::new()
    } else {
        format!(" For {}, {}.", words.it.association().account, listed(&inputs))
    };
    // An expression that tests an account's name would give it away.
    let names_accounts = site.columns.iter().any(|column| column == "account" || column == "parent");
    let rule =
        if names_accounts && words.is_private() { String::new() } else { format!(": {}", excerpt(&site.expression)) };
    format!("It is this site's own formula, kept between 0 and 1{rule}.{values}")
}

pub(super) fn jobs(words: &Words) -> String {
    let it = words.it;
    let total = words.explainer.snapshot.raw_usage[it.payer];
    if !words.explainer.basis.weighs_shares() || it.jobs.is_empty() {
        return String::new();
    }
    let none = match words.explainer.snapshot.raw_usage[it.assoc] {
        0.0 => format!("You have no {} yourself.", words.usage()),
        _ => String::new(),
    };
    let weighted =
        if words.explainer.is_weighted { " (CPUs, memory and GPUs, as the cluster weights them)" } else { "" };
    let has = format!(
        "{} {} of {}{weighted}.",
        words.does(it.payer, ["have", "has"]),
        words.hours(Seconds(total)),
        words.usage()
    );
    let reading = words.explainer.snapshot.cluster.reading_at(words.explainer.snapshot.at).map(|reading| {
        format!(
            "Usage up to {} is {}'s own figure, which the stored jobs need not add up to.",
            words.date(reading.at),
            words.settings.scheduler()
        )
    });
    // A job outweighs the total only where the reading was taken after a reset that cleared it.
    if it.jobs[0].left > 1.001 * total {
        return sentences([none, has, reading.unwrap_or_default()]);
    }
    let jobs: Vec<&HeavyJob> = it.jobs.iter().filter(|job| may_name(it, job.assoc, words.voice)).collect();
    let named =
        jobs.iter().copied().take(NAMED).enumerate().filter(|(index, job)| *index == 0 || job.left >= 0.01 * total);
    let from = |(index, job): (usize, &HeavyJob)| {
        format!("{} {}from {}", hours(Seconds(job.left)), if index == 0 { "are " } else { "" }, job_name(words, job))
    };
    let heaviest = match jobs[..] {
        [] => String::new(),
        [only, ..] if only.left >= 0.9995 * total => format!("All of it is from {}.", job_name(words, only)),
        _ => format!("Of that, {}.", listed(&named.map(from).collect::<Vec<_>>())),
    };
    sentences([none, has, heaviest, idle(words), reading.unwrap_or_default()])
}

/// Idle allocation is the one cause of a low factor that users can remove without running less.
fn idle(words: &Words) -> String {
    let Some(idle) = words.it.idle_part().filter(|&idle| idle > 0.5) else { return String::new() };
    // The job that shows it best may be a colleague's.
    if words.is_private() && words.it.association().is_user() && words.it.payer != words.it.assoc {
        return format!("Most of the usage, at least {}%, was allocated and left idle.", (100.0 * idle).floor());
    }
    format!(
        "Most of the usage, at least {}%, was allocated and left idle. A job is charged for what it holds, so asking \
         for less would lower it: `sfair efficiency --job {}` shows how much is enough.",
        (100.0 * idle).floor(),
        words.it.idle.job
    )
}

/// `job 78 (u01, 40 CPUs for 45 hours)`
fn job_name(words: &Words, job: &HeavyJob) -> String {
    let mut facts = Vec::new();
    let owner = words.explainer.tree().association(job.assoc);
    facts.extend((job.assoc != words.it.payer && owner.is_user()).then(|| owner.user.to_string()));
    let gpus = if job.gpus > 0 { format!(" and {}", counted(job.gpus as usize, "GPU")) } else { String::new() };
    let size = format!("{}{gpus}", counted(job.cpus as usize, "CPU"));
    facts.push(match job.runs {
        1 => format!("{size} for {}", duration(job.seconds.into())),
        runs => format!(
            "{} of {size}, {} in all",
            counted(runs, if job.is_array { "task" } else { "run" }),
            duration(job.seconds.into())
        ),
    });
    facts.extend(match job.usage_factor {
        1.0 => None,
        2.0 => Some(format!("charged double in QOS {}", job.qos)),
        0.5 => Some(format!("charged half in QOS {}", job.qos)),
        factor => Some(format!("charged {} times in QOS {}", short(factor, 3), job.qos)),
    });
    format!("{} {} ({})", if job.is_array { "array" } else { "job" }, job.id, facts.join(", "))
}
