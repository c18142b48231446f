//! Node layouts, and guarantees in the history.

use crate::support::{Lab, Recording, Sandbox, assert_near, number};

#[test]
fn floating_guarantees_keep_more_nodes_busy_than_fixed_pools() {
    let sandbox = Sandbox::new();
    let busy = |flags: &str| {
        let rows = sandbox.rows(&format!("capacity {flags}"));
        assert_eq!([&rows[0]["layout"], &rows[1]["layout"]], ["static", "floating"]);
        [0, 1].map(|layout| number(&rows[layout]["busy_nodes"]))
    };
    assert_eq!(busy("--nodes 100 --guarantee a=10 --guarantee b=10 --job-nodes 6"), [90.0, 96.0]);
    assert_eq!(busy("--nodes 64 --guarantee a=7 b=7 c=7 --job-nodes 8"), [40.0, 64.0]);
    assert_eq!(busy("--nodes 4 --guarantee a=1 --job-nodes 8"), [0.0, 0.0]);
    sandbox.run("capacity --nodes 15 --guarantee a=10,b=10 --job-nodes 6").refused(&["add up to 20"]);
    sandbox.run("capacity --nodes 15 --guarantee a=1,A=2 --job-nodes 6").refused(&["two guarantees"]);
    sandbox.run("capacity --nodes 15 --guarantee a=x --job-nodes 6").refused(&["'a=x'"]);
    sandbox.run("capacity --nodes 15 --job-nodes 6").refused(&["no guarantee"]);
    sandbox.write("sfair.toml", "[cluster.big]\nguarantees = { a = 10, b = 10 }");
    assert_eq!(busy("--nodes 100 --job-nodes 6"), [90.0, 96.0]);
}

/// A reservation attracts a job only in a later pass of the scheduler.
fn starts(lab: &mut Lab, job: &str) -> bool {
    (0..30).any(|_| {
        lab.advance(2);
        lab.run(&format!("sleep 0.2; squeue -h -j {job} -o %T")).stdout.contains("RUNNING")
    })
}

#[test]
fn the_printed_slurm_layout_keeps_a_guarantee_and_lets_a_job_reach_beyond_it() {
    let Some(mut lab) = Lab::start("churn", "2026-06-01T00:00:00") else { return };
    lab.run("scontrol create partition=all nodes=n1,n2,g1 DefMemPerCPU=100").ok();
    lab.run("sfair capacity --nodes 3 --guarantee a=2 --job-nodes 2 | grep -A1 'scontrol create' | sh -e").ok();
    let others = [(); 2].map(|()| lab.submit("u03", "b1", 600, 20, "-p all --exclusive"));
    let first = lab.submit("u01", "a", 600, 20, "-p all --exclusive");
    assert!(starts(&mut lab, &first) && starts(&mut lab, &others[0]));
    lab.run(&format!("squeue -h -j {} -o %T", others[1])).says(&["PENDING"]);
    lab.run(&format!("scancel {} {}", others[1], others[0])).ok();
    let wide = lab.submit("u01", "a", 600, 20, "-p all --exclusive -N 2");
    assert!(starts(&mut lab, &wide));
}

#[test]
fn shortfalls_equal_a_count_over_every_stretch_between_two_events() {
    let sandbox = Recording::named("churn-26.05").imported();
    sandbox.write("sfair.toml", "[cluster.tundra]\nguarantees = { a = 1, b = 3 }");
    let rows = sandbox.rows("guarantees --from 2026-06-02 --to 2026-06-12");
    for (row, (accounts, nodes)) in rows.iter().zip([("a", 1), ("b%", 3)]) {
        let expected = sandbox.duckdb(&format!(
            "with j as (select epoch(eligible) e, epoch(coalesce(start, \"end\", '2027-01-01')) s,
                    epoch(coalesce(\"end\", '2027-01-01')) f,
                    coalesce(nodes, regexp_extract(tres_req, 'node=(\\d+)', 1)::int) n
                from jobs where account like '{accounts}'),
            cuts as (select distinct least(greatest(t, 1780358400), 1781222400) t from (select unnest([e, s, f]) t from j)),
            steps as (select t, lead(t) over (order by t) - t as secs,
                {nodes} - (select coalesce(sum(n), 0) from j where s <= t and t < f) room from cuts),
            missed as (select *, (select sum(n) from j where e <= t and t < s and s - e > 5 and n <= room) wanted from steps),
            numbered as (select *, count(*) filter (wanted is null) over (order by t) stretch from missed),
            long as (select sum(secs) as seconds, sum(secs * least(room, wanted)) node_seconds from numbered
                where wanted > 0 group by stretch having sum(secs) > 5)
            select sum(seconds) as seconds, sum(node_seconds) node_seconds, count(*) episodes from long"
        ));
        assert_near(&row["shortfall_seconds"], number(&expected[0]["seconds"]), 0.0);
        assert_near(&row["shortfall_node_seconds"], number(&expected[0]["node_seconds"]), 0.0);
        assert_eq!(row["episodes"], expected[0]["episodes"]);
    }
    let episodes = sandbox.rows("guarantees --from 2026-06-02 --to 2026-06-12 --guarantee a=1 --episodes");
    assert_near(&rows[0]["shortfall_seconds"], episodes.iter().map(|row| number(&row["shortfall_seconds"])).sum(), 0.0);
    sandbox.run("guarantees --guarantee bb=1").refused(&["unknown account 'bb'", "nearest"]);
}

#[test]
fn sacct_text_gives_the_same_shortfalls_and_balances_as_the_database() {
    let recording = Recording::named("budgets-26.05");
    let (from_dump, from_text) = (recording.imported(), Sandbox::new());
    for (kind, file) in [("sacctmgr", "sacctmgr-dump.cfg"), ("sacct", "sacct.psv")] {
        let file = recording.file(recording.last(), file);
        from_text.run(&format!("import {kind} '{}' {}", file.display(), recording.flags(recording.last()))).ok();
    }
    let answers = [&from_dump, &from_text].map(|sandbox| {
        let missed = sandbox.rows("guarantees --guarantee students=2 --to 2026-10-31");
        (missed, sandbox.rows("budgets --budget-period month")[0]["used_hours"].clone())
    });
    assert_eq!(answers[0], answers[1]);
    from_text.write("s.csv", "account,hours,period,from\nlab-x,9,once,2026-10-24\nlab-y,10%,month\n");
    from_text.run("budgets --budgets s.csv").ok().says(&["history too short", "cluster size unknown"]);
}

#[test]
fn a_pbs_job_counts_under_its_place_in_the_resource_group_tree() {
    let sandbox = Sandbox::new();
    // Eligible at 08:00, it runs on 2 nodes with 8 CPUs from 08:10 to 09:10.
    sandbox.write(
        "log",
        "03/03/2026 09:10:00;E;1.demo;user=bob group=staff queue=workq ctime=1772524800 qtime=1772524800 \
         etime=1772524800 start=1772525400 exec_host=n1/0*4+n2/0*4 exec_vnode=(n1:ncpus=4)+(n2:ncpus=4) \
         Resource_List.ncpus=8 Resource_List.nodect=2 end=1772529000 Exit_status=0 resources_used.walltime=01:00:00\n",
    );
    sandbox.write("tree", "physics 10 root 50\nbob 11 physics 1\n");
    sandbox.run("import pbs log --resource-group tree --timezone UTC").ok();
    let missed = &sandbox.rows("guarantees --guarantee physics=2")[0];
    assert_eq!([&missed["shortfall_seconds"], &missed["shortfall_node_seconds"]], [600, 1200]);
    sandbox.write("s.csv", "account,hours,period\nphysics,5,once\n");
    let balance = &sandbox.rows("budgets --budgets s.csv")[0];
    assert!(balance["remaining_hours"] == -3.0 && balance["slurm_counter_hours"].is_null(), "{balance}");
}

#[test]
fn the_seconds_that_the_scheduler_takes_are_no_miss() {
    let sandbox = Recording::named("churn-26.05").imported();
    // 35 more times, a job of b started within two seconds.
    assert_eq!(sandbox.rows("guarantees --guarantee b=2")[0]["episodes"], 4);
    sandbox.run("guarantees --guarantee b=2 --from 2020-01-01").ok().says(&["from 1 June 2026", "up to 5 seconds"]);

    // For ten minutes there is always a job that waits, but each starts after two seconds.
    let sandbox = Sandbox::new();
    let job = |id: i64| {
        let [submit, start, end] = [0, 2, 3].map(|later| 1_772_442_000 + id + later);
        format!("{id}|a|{submit}|{submit}|{start}|{end}|1|1\n")
    };
    sandbox.write(
        "jobs",
        format!("JobID|Account|Submit|Eligible|Start|End|NCPUS|NNodes\n{}", String::from_iter((1..600).map(job))),
    );
    sandbox.run("import sacct jobs").ok();
    assert_eq!(sandbox.rows("guarantees --guarantee a=9")[0]["episodes"], 0);
}
