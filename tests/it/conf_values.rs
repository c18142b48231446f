//! `--set` takes only what Slurm takes.

use std::process::Command;

use crate::support::{Recording, not_installed};

/// Lines of slurm.conf, and a word of sfair's refusal. It is empty where Slurm's own parser takes the lines.
const PARSED: [(&[&str], &str); 22] = [
    (&["PriorityWeightAge=4294967295"], ""),
    (&["PriorityWeightAge=4294967296"], "4294967295"),
    (&["PriorityWeightAge=1.5"], "whole number"),
    (&["PriorityWeightAge=1e3"], "whole number"),
    (&["PriorityWeightQOS=none"], "whole number"),
    (&["PriorityWeightQOS="], "whole number"),
    (&["FairShareDampeningFactor=2"], ""),
    (&["FairShareDampeningFactor=1.5"], "whole number"),
    (&["FairShareDampeningFactor=65536"], "65535"),
    (&["PriorityCalcPeriod=0"], "minutes"),
    (&["PriorityFavorSmall=perhaps"], "perhaps"),
    (&["AccountingStorageEnforce=limits,safe"], ""),
    (&["AccountingStorageEnforce=limts"], "limits"),
    (&["PreemptMode=REQUEUE"], "without a PreemptType"),
    (&["PreemptType=preempt/qos"], "PreemptMode is OFF"),
    (&["PreemptType=preempt/qos", "PreemptMode=REQUEUE"], ""),
    (&["PreemptType=preempt/qos", "PreemptMode=SUSPEND"], "SUSPEND,GANG"),
    (&["PreemptType=preempt/qos", "PreemptMode=SUSPEND,GANG"], ""),
    (&["PreemptType=preempt/qos", "PreemptMode=CANCEL,REQUEUE"], "only one"),
    (&["PartitionName=batch PriorityTier=65533"], ""),
    (&["PartitionName=batch PriorityTier=65536"], "65533"),
    (&["PartitionName=batch PriorityJobFactor=1.5"], "whole number"),
];

#[test]
fn a_value_is_refused_where_slurms_parser_refuses_it() {
    let sandbox = Recording::named("busy-22.05").imported();
    for (lines, word) in PARSED {
        let flags: String = lines.iter().map(|line| format!(" --set '{line}'")).collect();
        let ran = sandbox.run(&format!("queue --at 2026-09-01T00:10{flags}"));
        drop(if word.is_empty() { ran.ok() } else { ran.refused(&["--set", word]) });
    }
    for (lines, word) in PARSED {
        let conf =
            sandbox.write("slurm.conf", format!("ClusterName=c\nSlurmctldHost=localhost\n{}\n", lines.join("\n")));
        // This reads slurm.conf, and asks no daemon.
        let Ok(slurm) = Command::new("scontrol").args(["show", "hostnames", "a"]).env("SLURM_CONF", conf).output()
        else {
            return not_installed("Slurm is not installed");
        };
        assert_eq!(slurm.stderr.is_empty(), word.is_empty(), "{lines:?}: {slurm:?}");
    }
}

/// slurmctld stops on these, or logs an error and uses its default, only when it loads its plugins.
#[test]
fn a_value_is_refused_where_slurms_plugins_would_not_use_it() {
    let sandbox = Recording::named("busy-22.05").imported();
    let queue = |line: &str| sandbox.run(&format!("queue --at 2026-09-01T00:10 --set {line}"));
    for (line, word) in [
        ("bf_window=-5", "43200"),
        ("bf_window=43201", "43200"),
        ("bf_interval=0", "10800"),
        ("SchedulerParameters=bf_resolution=0", "3600"),
        ("PriorityWeightTRES=cpus=1000", "unknown TRES 'cpus'"),
        ("PriorityWeightTRES=GRES/gpus=1000", "gres/gpu"),
        ("PreemptType=qos", "preempt/qos"),
    ] {
        queue(line).refused(&[word]);
    }
    queue("bf_interval=-1").ok();
    queue("PriorityWeightTRES=CPU=1000,GRES/gpu=50").ok();
}
