"""sfair on a database that is ten years old, and at a site with many accounts or clusters."""
import functools
import itertools
import runpy
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from measure import Command, Cost, Table, disk_megabytes, fresh, in_turn, once
from workload import FIRST_GROWN, PROJECT, Database

# `tests/lab/age` writes the tables of this release.
RECORDING = PROJECT / "tests/data/recordings/fairtree-26.05"
USUAL: dict[str, int] = {shape.__name__: size for shape, size in runpy.run_path(str(PROJECT / "tests/lab/age"))["USUAL"].items()}
LOG_SHAPES = ["changes", "hot_changes", "wide_changes"]
PULL, NIGHT, REPORT = "Full `pull`", "A night's `pull`", "`report`"


@dataclass
class Aged:
    binary: Path
    work: Path
    jobs: int
    table: Table

    def sfair(self, store: Path, *arguments: str | Path) -> Command:
        return [self.binary, "--store", store, *arguments]

    def store_of(self, database: Database) -> Path:
        return database.folder / "store"

    def pull(self, database: Database) -> Command:
        return self.sfair(self.store_of(database), "pull", "--db", database.url(), *database.site)

    def questions(self, database: Database) -> dict[str, Command]:
        asked: dict[str, Command] = {
            "`shares`": ["shares"], "`explain`": ["explain", "user0"], REPORT: ["report", "--out", self.work / "report"]}
        return {what: self.sfair(self.store_of(database), *arguments) for what, arguments in asked.items()}

    def tidy(self) -> Database:
        database = Database(self.work / f"db-26.05-{self.jobs}", RECORDING)
        with database.running(self.jobs):
            fresh(self.store_of(database), self.pull(database))
        return database

    def all_shapes(self) -> None:
        tidy = self.tidy()
        with tidy.variant("old", lambda copy: copy.lab("age")) as old:
            [full] = in_turn(lambda: fresh(self.store_of(old), self.pull(old)), rounds=3)
            self.table.size("Memory of a full `pull`, ten years on", full.megabytes, 300)
            self.table.size("That store on disk", disk_megabytes(self.store_of(old)), None)
            for (what, command), plain in zip(self.questions(old).items(), self.questions(tidy).values()):
                ours, theirs = in_turn(functools.partial(once, command), functools.partial(once, plain), rounds=3 if what == REPORT else 7)
                self.table.ratio(f"{what}, ten years on", ours.seconds, "the tidy store", theirs.seconds, 6)
                self.table.size("Its memory", ours.megabytes, 500 if what == REPORT else 300)
            [idle] = in_turn(lambda: once(self.pull(old)), rounds=5)
            for news, night in [("nothing new", idle), ("a day's jobs and changes", self.busy_night(old))]:
                self.table.ratio(f"{NIGHT} ten years on, {news}", night.seconds, "a full one", full.seconds, 0.15)
                self.table.size("Its memory", night.megabytes, 300)

    def busy_night(self, old: Database) -> Cost:
        """3,000 new jobs, a new priority for 500 waiting ones, and 500 changes of shares."""
        last_change = old.sql("select max(id) from txn_table")
        nights = itertools.count(1)

        def night() -> Cost:
            number = next(nights)
            old.add_a_days_jobs(FIRST_GROWN + self.jobs + 3000 * number)
            old.sql(f"""update alpine_job_table set priority = priority + 1 where id_job between 50000001 and 50000500;
                        insert into txn_table (timestamp, action, name, actor, cluster, info)
                            select {1775500000 + 1000 * number} + seq, 1429, concat('(id_assoc=', 10000 + seq, ')'), 'root', 'alpine',
                                   'shares={number}' from seq_1_to_500""")
            return once(self.pull(old))
        try:
            return in_turn(night, rounds=5)[0]
        finally:
            old.sql(f"""delete from alpine_job_table where job_db_inx between {FIRST_GROWN + self.jobs} and {FIRST_GROWN + 2 * self.jobs};
                        delete from txn_table where id > {last_change}""")

    def with_shape(self, tidy: Database, shape: str, size: int) -> dict[str, Cost]:
        with tidy.variant(f"{shape}-{size}", lambda copy: copy.lab("age", f"{shape}={size}")) as database:
            # The first pull brings the tables into the server's memory.
            fresh(self.store_of(database), self.pull(database))
            costs = {PULL: fresh(self.store_of(database), self.pull(database)), NIGHT: once(self.pull(database))}
        costs |= {what: once(command) for what, command in self.questions(database).items()}
        # All eighteen would take 20 GB.
        shutil.rmtree(database.folder)
        return costs

    def each_shape(self) -> None:
        tidy = self.tidy()
        for shape, size in USUAL.items():
            one, ten = (self.with_shape(tidy, shape, times * size) for times in (1, 10))
            for what, cost in ten.items():
                self.table.ratio(f"{what}, `{shape}={10 * size}`", cost.seconds, "a tenth of that", one[what].seconds, 12)
                at_most = 1.5 if shape in LOG_SHAPES else None
                self.table.ratio("Its memory", cost.megabytes, "a tenth of that", one[what].megabytes, at_most, "MB")

    def runs_of_one_job(self) -> None:
        store, listing = self.work / "store-imported", self.work / "requeued.psv"

        def imported(runs: int) -> Cost:
            minutes = [f"{datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=minute):%FT%T}" for minute in range(runs + 1)]
            rows = (f"7|proj0|user0|{start}|{start}|{end}|REQUEUED|cpu=1\n" for start, end in itertools.pairwise(minutes))
            listing.write_text("JobID|Account|User|Submit|Start|End|State|AllocTRES\n" + "".join(rows))
            return fresh(store, self.sfair(store, "import", "sacct", listing, "--cluster", "alpine", "--timezone", "UTC"))
        ten, one = in_turn(lambda: imported(50_000), lambda: imported(5000), rounds=3)
        self.table.ratio("`import sacct`, 50,000 runs of one job", ten.seconds, "a tenth of that", one.seconds, 12)

    def reports(self, site: str, store: Path) -> None:
        out = self.work / "report-wide"
        # Without a PATH, the night asks no `sshare` that this machine may have.
        night: Command = ["env", "PATH=", *self.sfair(store, "nightly", "--no-pull", "--out", out)]
        for what, command in [(REPORT, self.sfair(store, "report", "--out", out)), ("`nightly`", night)]:
            cost = fresh(out, command)
            self.table.size(f"Memory of {what}, {site} ({cost.seconds:.2g} s)", cost.megabytes, 500)
        self.table.size("One night's report on disk", disk_megabytes(out), None)
        shutil.rmtree(out)

    def many_accounts(self) -> None:
        database = Database(self.work / f"db-26.05-{self.jobs}-accounts", RECORDING)
        with database.running(self.jobs, faculties=200):
            pulled = fresh(self.store_of(database), self.pull(database))
        self.table.size("Memory of a full `pull`, 5,200 accounts", pulled.megabytes, 300)
        self.reports("5,200 accounts", self.store_of(database))

    def many_clusters(self) -> None:
        names = [f"copy{number}" for number in range(1, 20)]

        def add_clusters(database: Database) -> None:
            tables = database.sql(r"show tables like 'alpine\_%'").split()
            for name in names:
                for table in tables:
                    copy = table.replace("alpine", name)
                    # A copy has only the last tenth of the jobs: they cover the days that a report shows.
                    kept = f"job_db_inx >= {FIRST_GROWN + 0.9 * self.jobs:.0f}" if table == "alpine_job_table" else "true"
                    database.sql(f"create table {copy} like {table}; insert into {copy} select * from {table} where {kept}")
                database.sql(f"""create temporary table one select * from cluster_table where name = 'alpine';
                                 update one set name = '{name}'; insert into cluster_table select * from one""")

        with self.tidy().variant("clusters", add_clusters) as database:
            for name in names:
                conf = database.folder / f"{name}.conf"
                conf.write_text((RECORDING / "slurm.conf").read_text().replace("ClusterName=alpine", f"ClusterName={name}"))
                database.site = [*database.site, "--slurm-conf", conf]
            pulled = fresh(self.store_of(database), self.pull(database))
        self.table.size("Memory of a full `pull`, 20 clusters", pulled.megabytes, 300)
        self.reports("20 clusters", self.store_of(database))
