#!/usr/bin/env python3
"""Runs sfair and its peers on the same workload, and prints the ratios. docs/performance.md has the method."""
import argparse
import csv
import functools
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

sys.dont_write_bytecode = True
import frequent
import replay
import saved_queries
import statements
import steps
from aged import Aged
from measure import QUESTION, REPORT, Clock, Command, Cost, Table, bare, disk_megabytes, fresh, in_turn, once
from workload import FIRST_GROWN, NAME, PROJECT, Database, pulled_columns

YEAR = ("2025-03-20", "2026-03-20")
SACCT_FIELDS = ("JobID,JobIDRaw,Cluster,Account,User,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,State,ExitCode,"
                "NNodes,NCPUS,ReqTRES,AllocTRES,NodeList,JobName")
# Python's start and the import of DuckDB are left out of its time.
DECAYED_SUM = """
import duckdb, sys, time
clock = time.process_time if sys.argv[2] == "True" else time.perf_counter
for _ in range(int(sys.argv[3])):
    began = clock()
    duckdb.sql(f'''
        select assoc_id, sum(billing * (pow(0.5, (1775556000 - coalesce(epoch("end"), 1775556000)) / 604800)
                                      - pow(0.5, (1775556000 - epoch(start)) / 604800))) * 604800 / ln(2)
        from read_parquet('{sys.argv[1]}/current/jobs/**/*.parquet') where start is not null group by assoc_id''').fetchall()
print(clock() - began)
"""


class Bench:
    def __init__(self, sfair: Path, work: Path, jobs: int) -> None:
        self.binary, self.work, self.jobs, self.table = sfair, work, jobs, Table()
        self.database, self.store = Database(work / f"db-{jobs}"), work / f"store-{jobs}"
        self.python = work / "python/bin/python"
        # Fewer jobs hide less of what the rest of a database costs.
        self.aged = Aged(sfair, work, jobs // 5, self.table)

    def sfair(self, *arguments: str | Path, store: Path | None = None) -> Command:
        return [self.binary, "--store", store or self.store, *arguments]

    def pull(self, url: str, store: Path) -> Command:
        return self.sfair("pull", "--db", url, *self.database.site, store=store)

    def shares(self, store: Path | None = None) -> Cost:
        return once(self.sfair("shares", store=store))

    def duckdb(self, queries: int) -> Cost:
        """The time of the last of so many queries in one process."""
        command: Command = [self.python, "-c", DECAYED_SUM, self.store, str(Clock.counts_cpu), str(queries)]
        return Cost(float(subprocess.check_output(command).split()[-1]))

    def pulls(self) -> None:
        pull = self.pull(self.database.url(), self.store)
        peer = functools.partial(once, [*self.database.client, "--quick", NAME, "-e", pulled_columns("jobs")])
        ours, theirs = in_turn(lambda: fresh(self.store, pull), peer, rounds=15)
        self.table.ratio("Full `pull`", ours.seconds, "`mariadb --quick`", theirs.seconds, 1)
        self.table.size("Memory of `pull`", ours.megabytes, 300)
        self.table.size("The store on disk", disk_megabytes(self.store), 30)
        again, theirs = in_turn(lambda: once([*pull, "--full"]), peer, rounds=15)
        self.table.ratio("`pull --full` into the filled store", again.seconds, "`mariadb --quick`", theirs.seconds, None)
        self.table.size("Its memory", again.megabytes, 300)
        # The later parts want a fresh store, without replaced generations.
        fresh(self.store, pull)
        nightly = self.work / "store-nightly"
        shutil.rmtree(nightly, ignore_errors=True)
        shutil.copytree(self.store, nightly, symlinks=True)
        # Otherwise the first commits would pay for writing out the copy.
        os.sync()
        [idle] = in_turn(lambda: once(self.pull(self.database.url(), nightly)), rounds=9)
        self.table.ratio("A night's `pull`, nothing new", idle.seconds, "a full one", ours.seconds, 0.05)
        firsts = itertools.count(FIRST_GROWN + self.jobs, 3000)

        def busy_night() -> Cost:
            self.database.add_a_days_jobs(next(firsts))
            return once(self.pull(self.database.url(), nightly))
        try:
            [busy] = in_turn(busy_night, rounds=5)
        finally:
            self.database.sql(f"delete from alpine_job_table where job_db_inx >= {FIRST_GROWN + self.jobs}")
        self.table.ratio("A night's `pull`, 3,000 new jobs", busy.seconds, "a full one", ours.seconds, 0.05)

    def questions(self) -> None:
        ours, theirs, warm = in_turn(self.shares, lambda: self.duckdb(1), lambda: self.duckdb(3), rounds=9)
        self.table.ratio("`shares`", ours.seconds, "DuckDB's decayed sum", theirs.seconds, 1)
        self.table.ratio("`shares`", ours.seconds, "the same in a warm DuckDB", warm.seconds, None)
        self.table.size("Memory of `shares`", ours.megabytes, 300)
        sheet, sshare = self.work / "budgets.csv", self.work / "sshare.psv"
        sheet.write_text("account,hours\n" + "".join(f"proj{project},20000\n" for project in range(500)))
        by_tres, slower_decay = self.work / "budgets-by-tres.csv", self.work / "sshare-slower-decay.psv"
        rows = (f"proj{project},{tres},20000\n" for project in range(500) for tres in ("cpu", "gpu", "billing"))
        by_tres.write_text("account,tres,hours\n" + "".join(rows))
        for listing, flags in [(sshare, []), (slower_decay, ["--half-life", "14-0"])]:
            write_sshare(json.loads(subprocess.check_output(self.sfair("shares", *flags, "--format", "json"))), listing)
        backtest: Command = ["backtest", "--from", YEAR[0], "--to", YEAR[1], "--formulas", "fair-tree,classic,budget", "--budgets", sheet]
        # Only a user whom this machine knows gets a file, and the workload has none.
        one_job, own_files = self.work / "one-job.psv", self.work / "me"
        one_job.write_text("JobID|Cluster|Account|User|Start|End|State|AllocTRES\n"
                           "1|alpine|proj0|nobody|2026-01-01T00:00:00|2026-01-02T00:00:00|COMPLETED|cpu=1\n")
        small = self.work / "store-one-job"
        fresh(small, self.sfair("import", "sacct", one_job, "--timezone", "UTC", store=small))
        once(self.sfair("me", "--write", "--me-dir", own_files, store=small))
        line = self.sfair("me", "--short", "--user", "nobody", "--me-dir", own_files)
        ours, shares = in_turn(lambda: bare(line), lambda: bare(self.sfair("shares")), rounds=25)
        self.table.ratio("`me --short`", ours.seconds, "`shares`", shares.seconds, 0.1)
        asked: list[tuple[str, Command, float | None]] = [
            ("`explain`", ["explain", "user0"], QUESTION),
            ("`explain --vs`", ["explain", "user0", "--vs", "user1"], QUESTION),
            ("`audit`", ["audit", "--sshare", sshare], QUESTION),
            ("`budgets`, 500 of them", ["budgets", "--budgets", sheet], QUESTION),
            ("`limits`", ["limits", "user0"], QUESTION),
            ("`fits`", ["fits", "--user", "user0", "--account", "proj0", "--cpus", "4", "--time", "60"], QUESTION),
            ("`me`", ["me"], QUESTION),
            ("A year's `backtest` of three formulas", backtest, REPORT),
            ("The same as CSV, six million rows", [*backtest, "--format", "csv"], REPORT),
            ("`report`, 520 accounts", ["report", "--out", self.work / "report", "--budgets", sheet], REPORT),
            ("A year's `report`", ["report", "--out", self.work / "report-year", "--from", YEAR[0], "--to", YEAR[1]], REPORT),
            ("`budgets --history`, 1,500 of them over 14 months", ["budgets", "--budgets", by_tres, "--history"], None),
            ("`audit` that searches for Slurm's half-life", ["audit", "--sshare", slower_decay], None),
        ]
        for what, arguments, times in asked:
            is_long = times == REPORT
            ours, shares = in_turn(self.runner(arguments), self.shares, rounds=3 if is_long else 9)
            self.table.ratio(what, ours.seconds, "`shares`", shares.seconds, times)
            if is_long:
                self.table.size(f"Memory of `{arguments[0]}`", ours.megabytes, 500)

    def queries(self) -> None:
        saved_queries.measure(self.binary, self.python, self.store, self.table)

    def statements(self) -> None:
        statements.measure(self.binary, self.work, self.jobs, self.table)

    def steps(self) -> None:
        steps.measure(self.binary, self.work, self.jobs, self.table)

    def replay(self) -> None:
        replay.measure(self.binary, self.work, self.jobs, self.table)

    def old(self) -> None:
        self.aged.all_shapes()

    def shapes(self) -> None:
        self.aged.each_shape()
        self.aged.runs_of_one_job()

    def wide(self) -> None:
        self.aged.many_accounts()
        self.aged.many_clusters()

    def runner(self, arguments: Command) -> Callable[[], Cost]:
        return lambda: once(self.sfair(*arguments))

    def imports(self) -> None:
        listing, dump, store = self.work / "sacct.psv", self.work / "dump.sql", self.work / "store-imported"
        with self.database.slurmdbd() as env:
            sacct = ["sacct", "-a", "-X", "-D", "-P", "-S", YEAR[0], "-E", YEAR[1], "-o"]
            listed = once([*sacct, "JobID,Account,Start,End,AllocTRES"], env)
            once([*sacct, SACCT_FIELDS], env, listing)
        [usage] = in_turn(self.runner(["usage", "--by", "account", "--from", YEAR[0], "--to", YEAR[1]]), rounds=5)
        self.table.ratio("`usage --by account` for a year", usage.seconds, "`sacct`", listed.seconds, 1 / 20)

        sample = self.work / "sacct.csv"
        with listing.open() as rows, sample.open("w", newline="") as file:
            csv.writer(file).writerows(row.rstrip("\n").split("|") for row in itertools.islice(rows, self.jobs // 10 + 1))
        (self.work / "slurm2sql.db").unlink(missing_ok=True)
        theirs = once([self.python.with_name("slurm2sql"), "--csv-input", sample, self.work / "slurm2sql.db"])
        [ours] = in_turn(lambda: fresh(store, self.sfair("import", "sacct", listing, *self.database.site, store=store)), rounds=3)
        self.table.ratio("`import sacct`", ours.seconds, "slurm2sql, from a tenth of the rows", 10 * theirs.seconds, 1 / 100)
        self.table.size("Memory of `import sacct`", ours.megabytes, 300)

        once(["mariadb-dump", *self.database.client[1:], NAME], out=dump)
        imported = fresh(store, self.sfair("import", "dump", dump, *self.database.site, store=store))
        self.table.size("Memory of `import dump`", imported.megabytes, 300)

    def nights(self) -> None:
        store, each = self.work / "store-nights", -(-self.jobs // 365)
        shutil.rmtree(store, ignore_errors=True)
        self.database.load("nights")
        self.database.sql(f"insert ignore into alpine_assoc_table select * from {NAME}.alpine_assoc_table; delete from alpine_job_table",
                          "nights")
        for night in range(365):
            self.database.copy_jobs("nights", FIRST_GROWN + night * each, each)
            once(self.pull(self.database.url("nights"), store))
        self.database.sql("drop database nights")
        aged, new = in_turn(lambda: self.shares(store), self.shares, rounds=15)
        self.table.ratio("`shares` after 365 nightly pulls", aged.seconds, "a fresh store", new.seconds, 1.2)
        self.table.ratio("That store on disk", disk_megabytes(store), "a fresh store", disk_megabytes(self.store), 2, "MB")

    def frequent(self) -> None:
        frequent.measure(self.binary, self.work, self.jobs, self.table, self.database)

    def tenfold(self) -> None:
        large, store = Database(self.work / f"db-{10 * self.jobs}"), self.work / f"store-{10 * self.jobs}"
        with large.running(10 * self.jobs):
            pulls = in_turn(lambda: fresh(store, self.pull(large.url(), store)),
                            lambda: fresh(self.store, self.pull(self.database.url(), self.store)), rounds=3)
        for what, (ten, one) in [("`pull`", pulls), ("`shares`", in_turn(lambda: self.shares(store), self.shares, rounds=5))]:
            self.table.ratio(f"{what}, ten times the jobs", ten.seconds, "itself", one.seconds, 12)
            self.table.ratio("Its memory", ten.megabytes, "itself", one.megabytes, 1.5, "MB")

    def spark(self) -> None:
        tools = PROJECT / "target/python/bin"
        env = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
        job: Command = [PROJECT / "queries/spark/usage.py", self.store, "--out", self.work / "spark.csv"]
        theirs = once([tools / "spark-submit", "--master", "local[*]", "--conf", "spark.ui.enabled=false", *job], env)
        self.table.ratio("`shares`", in_turn(self.shares, rounds=5)[0].seconds, "our Spark job, locally", theirs.seconds, 1)

    def apply(self) -> None:
        lab: Command = [PROJECT / "tests/lab/record", "bare", self.work / "lab", "--then"]
        shutil.rmtree(self.work / "lab", ignore_errors=True)
        times = json.loads(subprocess.check_output([*lab, sys.executable, PROJECT / "bench/apply.py", self.binary]).splitlines()[-1])
        self.table.ratio("`apply`, 500 accounts", times["apply_seconds"], "one `sacctmgr` for each", times["one_call_each_seconds"], 1 / 3)


def write_sshare(rows: list[dict[str, object]], path: Path) -> None:
    """What sshare would print: the workload has no controller to ask."""
    columns = {"Account": "account", "User": "user", "Partition": "partition", "RawShares": "raw_shares", "NormShares": "norm_shares",
               "RawUsage": "raw_usage", "EffectvUsage": "effective_usage", "FairShare": "fairshare"}

    def printed(column: str, value: object) -> str:
        if isinstance(value, float):
            return str(int(value)) if column == "raw_usage" else f"{value:.6f}"
        return "" if value is None else str(value)
    lines = ["|".join(columns), *("|".join(printed(column, row[column]) for column in columns.values()) for row in rows)]
    path.write_text("\n".join(lines) + "\n")


def main() -> int:
    parts = ["pulls", "questions", "queries", "statements", "steps", "replay", "old", "shapes", "wide",
             "imports", "nights", "frequent", "tenfold", "spark", "apply"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=lambda text: re.split(r"\W+", text), default=parts, help=f"some of {','.join(parts)}")
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--work", type=Path, default=PROJECT / "target/bench", help="where the workload is kept between runs")
    parser.add_argument("--sfair", type=Path, help="a binary to measure, instead of a new release build")
    parser.add_argument("--cpu", action="store_true", help="compare processor time, the server's included: for a busy machine")
    args = parser.parse_args()
    Clock.counts_cpu = args.cpu
    if unknown := set(args.only) - set(parts):
        parser.error(f"--only has no part called {', '.join(unknown)}")
    if not args.sfair:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=PROJECT, check=True)
    work = args.work.resolve()
    if not (work / "python/bin/slurm2sql").exists():
        subprocess.run([sys.executable, "-m", "venv", work / "python"], check=True)
        subprocess.run([work / "python/bin/pip", "install", "-q", "--disable-pip-version-check", "duckdb", "slurm2sql"], check=True)
    bench = Bench((args.sfair or PROJECT / "target/release/sfair").resolve(), work, args.jobs)
    os.chdir(work)
    with bench.database.running(args.jobs):
        fresh(bench.store, bench.pull(bench.database.url(), bench.store))
        for part in args.only:
            getattr(bench, part)()
    return int(bench.table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
