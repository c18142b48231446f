//! Picks the options that bear on scheduling out of a job's `submit_line`. The rest of the line can hold secrets.
//!
//! Slurm joins the command's words with spaces and drops their quotes. So reading stops where a word could be the
//! user's own text: at the script or program, and at an option that takes free text.

use std::collections::BTreeMap;

use crate::model::Text;
use crate::model::run::Run;

/// The options that are kept, each with its short form.
const KEPT: [(&str, &str); 34] = [
    ("array", "a"),
    ("begin", "b"),
    ("contiguous", ""),
    ("cpus-per-gpu", ""),
    ("cpus-per-task", "c"),
    ("deadline", ""),
    ("dependency", "d"),
    ("distribution", "m"),
    ("exclude", "x"),
    ("exclusive", ""),
    ("gpus", "G"),
    ("gpus-per-node", ""),
    ("gpus-per-task", ""),
    ("hint", ""),
    ("hold", "H"),
    ("licenses", "L"),
    ("mincpus", ""),
    ("nice", ""),
    ("no-requeue", ""),
    ("nodelist", "w"),
    ("nodes", "N"),
    ("ntasks", "n"),
    ("ntasks-per-core", ""),
    ("ntasks-per-gpu", ""),
    ("ntasks-per-node", ""),
    ("ntasks-per-socket", ""),
    ("overcommit", "O"),
    ("oversubscribe", "s"),
    ("partition", "p"),
    ("requeue", ""),
    ("spread-job", ""),
    ("switches", ""),
    ("threads-per-core", ""),
    ("time-min", ""),
];

/// The options of sbatch, salloc and srun whose value, if they have one, is never a word of its own.
const FLAGS: &str = "bcast bell compress consolidate-segments contiguous disable-status exact exclusive \
    external-launcher get-user-env hold ignore-pbs immediate interactive kill-command kill-on-bad-exit label multi-prog \
    nice no-allocate no-bell no-kill no-requeue no-shell oom-kill-step overcommit overlap oversubscribe parsable \
    preserve-env propagate pty quiet quit-on-interrupt reboot requeue send-libs spread-job spread-segments stepmgr \
    test-only unbuffered use-min-nodes verbose wait x11";
const SHORT_FLAGS: &str = "EHOQWXZlsuv";
const SHORT_WITH_OPTIONAL_VALUE: &str = "IKk";
const FREE_TEXT: [&str; 3] = ["comment", "extra", "wrap"];

/// Such as `cpus-per-task=4 hold nice=100`: by long name, in order of name. Only a heterogeneous job has a
/// `component` other than 0.
pub fn scheduling_options(line: &str, job_name: &str, component: usize) -> Text {
    let mut words = line.split(" : ").nth(component).unwrap_or_default().split(' ').peekable();
    if component == 0 {
        words.next();
    }
    let mut kept = BTreeMap::new();
    while let Some(word) = words.next() {
        let (name, attached, is_flag) = if let Some(long) = word.strip_prefix("--") {
            let (name, attached) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            let name = full_name(name);
            (name, attached, attached.is_none() && FLAGS.split(' ').any(|flag| flag == name))
        } else if let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) {
            // In `-Hn4`, flags come before one option with a value.
            let rest = letters.trim_start_matches(|letter| SHORT_FLAGS.contains(letter));
            let flags = letters[..letters.len() - rest.len()].matches(|_| true).filter_map(long_name);
            kept.extend(flags.map(|name| (name, None)));
            let Some((letter, attached)) = rest.split_at_checked(1) else { continue };
            let name = if letter == "J" { "job-name" } else { long_name(letter).unwrap_or(letter) };
            (name, Some(attached).filter(|value| !value.is_empty()), SHORT_WITH_OPTIONAL_VALUE.contains(letter))
        } else {
            break;
        };
        if name.is_empty() || FREE_TEXT.iter().any(|free| name.len() > 2 && free.starts_with(name)) {
            break;
        }
        let value = attached.or_else(|| words.next_if(|next| !is_flag && !next.starts_with('-')));
        if name == "job-name" {
            // The job's own name tells how many words it takes up.
            job_name.split(' ').skip(1).for_each(|part| _ = words.next_if_eq(&part));
        } else if name == "partition" && !value.is_some_and(|names| names.contains(',')) {
            // A single partition has a column of its own. Of a list, that column keeps only the one that the job got.
            kept.remove(name);
        } else if KEPT.iter().any(|(long, _)| *long == name) && value.is_none_or(is_plain) {
            kept.insert(name, value);
        }
    }
    joined(kept)
}

/// Options in their stored form.
pub fn joined(kept: BTreeMap<&str, Option<&str>>) -> Text {
    let mut options = Text::default();
    for (name, value) in kept {
        options.extend([if options.is_empty() { "" } else { " " }, name]);
        options.extend(value.into_iter().flat_map(|value| ["=", value]));
    }
    options
}

/// Sets the columns that come from the command line. The run's name and component must be set already.
pub fn read_into(run: &mut Run, line: &str) {
    run.submit_options = scheduling_options(line, &run.job_name, run.het_offset.unwrap_or(0) as usize);
    run.array_throttle = array_throttle(&run.submit_options);
}

/// The `%4` of `array=1-8%4` among the kept `options`.
pub fn array_throttle(options: &str) -> Option<i64> {
    let array = options.split(' ').find_map(|option| option.strip_prefix("array="))?;
    array.split_once('%')?.1.parse().ok().filter(|&tasks| tasks > 0)
}

fn long_name(letter: &str) -> Option<&'static str> {
    KEPT.iter().find(|(_, short)| *short == letter).map(|(long, _)| *long)
}

/// Slurm takes any beginning of a name that only one option has.
fn full_name(given: &str) -> &str {
    let names = || KEPT.iter().map(|(long, _)| *long);
    match given {
        "tasks-per-node" => "ntasks-per-node",
        "" | "time" => given,
        _ => names()
            .find(|&long| long == given)
            .or_else(|| names().find(|long| long.starts_with(given)))
            .unwrap_or(given),
    }
}

/// Counts, times, lists of hosts and dependencies need no other characters. A list of hosts in a file has a slash.
pub fn is_plain(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+,-.:=?@[]_*%".contains(&byte))
        || value.bytes().all(|byte| byte.is_ascii_digit() || b"/-:".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::scheduling_options;

    #[test]
    fn options_are_kept_by_their_long_names() {
        let cases = [
            ("sbatch --parsable -A a -t 60 -c 2 --nice=500", "cpus-per-task=2 nice=500"),
            ("/usr/bin/sbatch -Hn4 -N 1-2 --exclusive job.sh", "exclusive hold nodes=1-2 ntasks=4"),
            (
                "sbatch --dep=afterok:7?afterany:8 --time 5 -b now+1hour",
                "begin=now+1hour dependency=afterok:7?afterany:8",
            ),
            ("srun --pty -w n[1-3] --tasks-per-node 2 -n1 -n 6 bash", "nodelist=n[1-3] ntasks=6 ntasks-per-node=2"),
            ("sbatch -J md run -n 2 --nice=-5 job.sh", "nice=-5 ntasks=2"),
            ("sbatch -a 1-8%4 --account a", "array=1-8%4"),
            ("", ""),
        ];
        for (line, expected) in cases {
            assert_eq!(scheduling_options(line, "md run", 0), expected, "{line}");
        }
    }

    #[test]
    fn the_users_own_words_are_never_kept() {
        let lines = [
            "sbatch -n 2 job.sh -d secret",
            "sbatch -n 2 --exclusive=é --parsable job -w secret",
            "sbatch -n 2 --wrap curl -d secret",
            "sbatch -n 2 --wrap=curl -d secret",
            "sbatch -n 2 --comment x -d secret",
            "sbatch --export=KEY=secret -n 2 -w /home/secret/hosts -J md run job -d secret",
            "srun -n 2 -- -d secret",
        ];
        for line in lines {
            assert_eq!(scheduling_options(line, "md run", 0), "ntasks=2", "{line}");
        }
    }

    #[test]
    fn each_component_of_a_heterogeneous_job_has_its_own_options() {
        let options = [0, 1, 2].map(|component| scheduling_options("sbatch -n 1 : -n 8 job.sh", "job.sh", component));
        assert_eq!(options, ["ntasks=1", "ntasks=8", ""]);
    }
}
