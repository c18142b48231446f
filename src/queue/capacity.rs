//! Node layouts side by side, and how to set up the floating one.

use std::borrow::Cow;

use crate::model::guarantee::Guarantee;
use crate::output::number::counted;
use crate::output::prose::{listed, wrap};
use crate::output::table::{Style, Table};
use crate::policy::layout::Pools;

pub fn caption(pools: &Pools) -> String {
    let [fixed, floating] = [pools.fixed_jobs(), pools.floating_jobs()].map(|jobs| jobs * pools.job_nodes);
    let (nodes, size) = (counted(pools.nodes as usize, "node"), pools.job_nodes);
    let answer = match floating {
        0 => format!("no {size}-node job can run on {nodes} in either layout"),
        _ if floating == fixed => {
            format!("fixed pools and floating guarantees both keep at most {fixed} of {nodes} busy")
        }
        _ => format!("fixed pools keep at most {fixed} of {nodes} busy, and floating guarantees at most {floating}"),
    };
    wrap(&format!("With {size}-node jobs waiting in every group, {answer}."))
}

pub fn table(pools: &Pools) -> Table<'_> {
    Table::of([("static", pools.fixed_jobs()), ("floating", pools.floating_jobs())])
        .text("layout", "Layout", |(name, _)| *name)
        .number("jobs", "Jobs", Style::Amount, |(_, jobs)| *jobs)
        .number("busy_nodes", "Busy nodes", Style::Amount, |(_, jobs)| jobs * pools.job_nodes)
        .number("idle_nodes", "Idle nodes", Style::Amount, |(_, jobs)| pools.nodes - jobs * pools.job_nodes)
        .build()
}

fn quoted(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}

pub fn recipes(pools: &Pools) -> String {
    let caps = format!(
        "A plain cap of {shared} on everyone else (GrpTRES=node={shared} on their partition's QOS; \
         max_run_res.nodect=[o:PBS_ALL={shared}] on their PBS queue) can fill the cluster as well, but does not keep \
         one guaranteed group from taking another's nodes.",
        shared = pools.shared
    );
    let most = "These are the most jobs that can run at once. A scheduler may stay below that, depending on whose jobs \
                start first.";
    [wrap(most), slurm(pools), pbs(pools), wrap(&caps)].join("\n\n")
}

fn slurm(pools: &Pools) -> String {
    let reserve = |Guarantee { account, nodes }: &Guarantee| {
        format!(
            "\n  scontrol create reservation ReservationName={} Accounts={} NodeCnt={nodes} \\\n    \
             StartTime=now Duration=infinite Flags=FLEX,MAGNETIC,REPLACE_DOWN",
            quoted(&format!("guarantee-{account}")),
            quoted(account)
        )
    };
    let how = "In Slurm (run on 22.05), keep all nodes in one partition and reserve a count for each group. Its jobs \
               use the reservation without naming it, and reach beyond it for the nodes that they lack:";
    let small = pools.guarantees.iter().filter(|guarantee| guarantee.nodes < pools.job_nodes);
    let small: Vec<String> = small.map(|guarantee| guarantee.account.to_string()).collect();
    let mut caveats = "Slurm ends an infinite reservation after a year, so renew them.".to_owned();
    if !small.is_empty() {
        caveats += &format!(
            " On 22.05 a job did not use a reservation smaller than itself, so raise the count of {} to {}.",
            listed(&small),
            pools.job_nodes
        );
    }
    format!("{}{}\n{}", wrap(how), pools.guarantees.iter().map(reserve).collect::<String>(), wrap(&caveats))
}

fn pbs(pools: &Pools) -> String {
    let names: Vec<String> = pools.guarantees.iter().map(|guarantee| guarantee.account.to_string()).collect();
    // The tag of everyone else must not be that of a group.
    let mut others = "others".to_owned();
    while names.contains(&others) {
        others.push('_');
    }
    let qmgr = |line: &str| format!("  qmgr -c {}", quoted(line));
    let tag = |nodes: u32, tags: &str, priority: u32| {
        let line = format!("set node NODE resources_available.open_to=\"{tags}\",priority={priority}");
        format!("{}    # on {}", qmgr(&line), counted(nodes as usize, "node"))
    };
    let mut lines = vec![
        wrap(&format!(
            "In PBS (run on OpenPBS 23.06), open each group's count of nodes to that group alone, and the rest to \
             all. Give {} a queue, since a job has its group's guarantee only there:",
            listed(&names)
        )),
        qmgr("create resource open_to type=string_array,flag=hr"),
    ];
    for name in &names {
        lines.push(qmgr(&format!("create queue {name} queue_type=execution,enabled=true,started=true")));
        lines.push(qmgr(&format!(
            "set queue {name} acl_group_enable=true,acl_groups={name},default_chunk.open_to={name}"
        )));
    }
    lines.push(qmgr(&format!("set server default_chunk.open_to={others}")));
    lines.extend(pools.guarantees.iter().map(|guarantee| tag(guarantee.nodes, &guarantee.account, 2)));
    lines.extend((pools.shared > 0).then(|| tag(pools.shared, &format!("{},{others}", names.join(",")), 1)));
    lines.extend([
        wrap(
            "In sched_config, add open_to to `resources`, keep node_sort_key at \"sort_priority HIGH\", and replace \
             the lines for by_queue, or one queue gets all the shared nodes:",
        ),
        "  by_queue: false ALL".into(),
        wrap(
            "Then send pbs_sched a SIGHUP. Until then, anyone can take the guaranteed nodes. So can the jobs that were \
             queued before, until you give each its own request again with `qalter -l select=...`.",
        ),
        wrap(&format!(
            "This does not stop a user who writes open_to={} with `qalter -l select`, although qsub refuses it.",
            names.first().map_or("GROUP", String::as_str)
        )),
    ]);
    lines.join("\n")
}
