//! Node layouts side by side, and how to set up the floating one.

use std::borrow::Cow;

use crate::model::guarantee::Guarantee;
use crate::output::number::counted;
use crate::output::prose::{listed, wrap};
use crate::output::table::{Column, Style, Table};
use crate::policy::layout::Pools;

pub fn caption(pools: &Pools) -> String {
    let [fixed, floating] = [pools.fixed_jobs(), pools.floating_jobs()].map(|jobs| jobs * pools.job_nodes);
    let (nodes, size) = (counted(pools.nodes as usize, "node"), pools.job_nodes);
    let answer = match floating {
        0 => format!("no {size}-node job can run on {nodes} in either layout"),
        _ if floating == fixed => format!("fixed pools and floating guarantees both keep {fixed} of {nodes} busy"),
        _ => format!("fixed pools keep {fixed} of {nodes} busy, and floating guarantees {floating}"),
    };
    wrap(&format!("With {size}-node jobs waiting in every group, {answer}."))
}

pub fn table(pools: &Pools) -> Table<'_> {
    let columns = vec![
        Column::text("layout", "Layout"),
        Column::new("jobs", "Jobs", Style::Amount),
        Column::new("busy_nodes", "Busy nodes", Style::Amount),
        Column::new("idle_nodes", "Idle nodes", Style::Amount),
    ];
    let row = |(name, jobs): (&str, u32)| {
        let busy = jobs * pools.job_nodes;
        vec![name.into(), jobs.into(), busy.into(), (pools.nodes - busy).into()]
    };
    Table::new(columns, [("static", pools.fixed_jobs()), ("floating", pools.floating_jobs())].map(row))
}

fn quoted(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}

pub fn recipes(pools: &Pools) -> String {
    let caps = format!(
        "A plain cap of {shared} on everyone else (GrpTRES=node={shared} on their partition's QOS; \
         max_run_res.nodect=[o:PBS_ALL={shared}] on their PBS queue) fills the cluster as well, but does not keep \
         one guaranteed group from taking another's nodes.",
        shared = pools.shared
    );
    [slurm(pools), pbs(pools), wrap(&caps)].join("\n\n")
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
    let names = || pools.guarantees.iter().map(|guarantee| guarantee.account.to_string());
    let mut lines = vec!["create resource open_to type=string_array,flag=h".to_owned()];
    for name in names() {
        lines.push(format!("create queue {name} queue_type=execution,enabled=true,started=true"));
        lines.push(format!("set queue {name} acl_group_enable=true,acl_groups={name},default_chunk.open_to={name}"));
    }
    lines.push("set queue workq default_chunk.open_to=others".into());
    let tag = |nodes: u32, tags: String, priority: u32| {
        let line = format!("set node NODE resources_available.open_to=\"{tags}\",priority={priority}");
        format!("\n  qmgr -c {}    # on {}", quoted(&line), counted(nodes as usize, "node"))
    };
    let own = pools.guarantees.iter().map(|guarantee| tag(guarantee.nodes, guarantee.account.to_string(), 2));
    let everyone = names().chain(["others".into()]).collect::<Vec<_>>().join(",");
    let tags: String = own.chain((pools.shared > 0).then(|| tag(pools.shared, everyone, 1))).collect();
    let how = format!(
        "In PBS (not run: try it on a test server first), open each group's count of nodes to that group alone, and \
         the rest to all. Add open_to to `resources` in sched_config, keep node_sort_key at \"sort_priority HIGH\", \
         and give {} a queue:",
        listed(&names().collect::<Vec<_>>())
    );
    wrap(&how) + &lines.iter().map(|line| format!("\n  qmgr -c {}", quoted(line))).collect::<String>() + &tags
}
