"""sfair at a site where every job has ten steps."""
import functools
import itertools
import shlex
from pathlib import Path

from measure import QUESTION, Command, Cost, Table, disk_megabytes, fresh, in_turn, once
from workload import FIRST_GROWN, NAME, Database, pulled_columns

YEAR: Command = ["--from", "2025-03-20", "--to", "2026-03-20"]
JOBS_AT_ONCE = 20_000
# A batch step, an extern step, and eight that srun starts one after another.
ADD_STEPS = """
insert into alpine_step_table (job_db_inx, id_step, nodelist, nodes_alloc, state, step_name, task_cnt, time_start, time_end,
                               user_sec, user_usec, sys_sec, sys_usec, tres_usage_in_tot, tres_usage_in_max)
select job_db_inx, id, nodelist, 1, 3, 'solver', 1, began, began + took, cpu, mem % 1000000, cpu div 50, mem % 999983, used, used
from (select *, concat('1=', cpu * 1000, ',2=', mem, ',3=0,6=', mem div 7, ',7=', mem * 2, ',8=0') used
      from (select *, time_start + greatest(id, 0) * took began,
                   if(id < 0, 0, took * cpus_req * (crc32(job_db_inx) % 100) div 100) cpu,
                   4096 * (crc32(concat(job_db_inx, id)) % if(id < 0, 2000, 400000 * cpus_req)) + 4096 mem
            from (select job_db_inx, nodelist, cpus_req, time_start, if(seq < 2, cast(seq as signed) - 5, cast(seq as signed) - 2) id,
                         (time_end - time_start) div if(seq < 2, 1, 8) took
                  from alpine_job_table straight_join seq_0_to_9 where job_db_inx between {} and {}) steps) drawn) worded
order by job_db_inx, id"""
AS_SACCT = """
select 'JobID|Account|User|Start|End|State|AllocTRES|NTasks|TotalCPU|MaxRSS';
select concat_ws('|', concat(job_db_inx, '.', if(id_step = -5, 'batch', if(id_step = -4, 'extern', id_step))), '', '',
                 time_start, time_end, 'COMPLETED', 'cpu=1', 1, sec_to_time(user_sec % 86400), user_usec)
from alpine_step_table where job_db_inx >= {}"""
# Puts a job's row before its batch step, which comes first.
ADD_JOB_ROWS = r"""awk -F'|' '/\.batch/ { print int($1) "|proj0|user0|" $4 "|" $5 "|COMPLETED|cpu=4,mem=8G|||" } 1'"""


def add_steps(database: Database, first: int, count: int) -> None:
    for low in range(first, first + count, JOBS_AT_ONCE):
        database.sql(ADD_STEPS.format(low, min(low + JOBS_AT_ONCE, first + count) - 1))


def measure(binary: Path, work: Path, jobs: int, table: Table) -> None:
    plain, store = Database(work / f"db-{jobs}-steps"), work / "store-steps"
    with plain.running(jobs):
        pass

    def sfair(*arguments: str | Path) -> Command:
        return [binary, "--store", store, *arguments]

    with plain.variant("ten", lambda copy: add_steps(copy, FIRST_GROWN, jobs)) as database:
        def piped(source: str, kind: str) -> Cost:
            importer = shlex.join(map(str, sfair("import", kind, "-", *database.site)))
            return fresh(store, ["bash", "-o", "pipefail", "-c", f"{source} | {importer}"])
        dump = shlex.join(["mariadb-dump", *database.client[1:], NAME])
        listing = shlex.join([*database.client, "--quick", "-N", NAME, "-e", AS_SACCT.format(FIRST_GROWN)])
        table.size("Memory of `import dump`, ten steps a job", piped(dump, "dump").megabytes, 300)
        table.size("Memory of `import sacct`, ten steps a job", piped(f"{listing} | {ADD_JOB_ROWS}", "sacct").megabytes, 300)
        pulls(database, sfair("pull", "--db", database.url(), *database.site), store, jobs, table)

    shares = functools.partial(once, sfair("shares"))
    asked: list[tuple[str, Command]] = [
        ("`efficiency` for a year", ["efficiency", *YEAR]),
        ("The same by user", ["efficiency", *YEAR, "--by", "user"]),
        ("`efficiency --job`", ["efficiency", "--job", str(FIRST_GROWN + jobs // 2)]),
        ("`explain`, with steps", ["explain", "user0"]),
    ]
    for what, arguments in asked:
        ours, theirs = in_turn(functools.partial(once, sfair(*arguments)), shares, rounds=9)
        table.ratio(what, ours.seconds, "`shares`", theirs.seconds, QUESTION)
        table.size("Its memory", ours.megabytes, 300)


def pulls(database: Database, pull: Command, store: Path, jobs: int, table: Table) -> None:
    """Leaves a store with every job and step."""
    sql = ";".join(pulled_columns(name) for name in ("steps", "jobs"))
    peer = functools.partial(once, [*database.client, "--quick", NAME, "-e", sql])
    without, theirs, full = in_turn(lambda: fresh(store, [*pull, "--no-steps"]), peer, lambda: fresh(store, pull), rounds=3)
    table.ratio("Full `pull`, ten steps a job", full.seconds, "`mariadb --quick`", theirs.seconds, 1)
    table.size("Its memory", full.megabytes, 300)
    table.size("That store on disk", disk_megabytes(store), 30)
    table.ratio("The same with `--no-steps`", without.seconds, "with steps", full.seconds, None)
    firsts = itertools.count(FIRST_GROWN + jobs, 3000)

    def night() -> Cost:
        first = next(firsts)
        database.add_a_days_jobs(first)
        add_steps(database, first, 3000)
        return once(pull)
    try:
        [busy] = in_turn(night, rounds=5)
    finally:
        for name in ("job", "step"):
            database.sql(f"delete from alpine_{name}_table where job_db_inx >= {FIRST_GROWN + jobs}")
    table.ratio("A night's `pull`, 3,000 new jobs with their steps", busy.seconds, "a full one", full.seconds, 0.05)
