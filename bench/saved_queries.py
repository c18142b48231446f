"""Each saved query in sfair, and the same SQL in DuckDB over the same files."""
import functools
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import Clock, Command, Cost, Table, in_turn, once
from workload import PROJECT

QUERIES = sorted((PROJECT / "queries").glob("*.sql"))
JOB = 1000007
# sfair works these out from the tree and the manifest. DuckDB is given them ready.
SMALL_TABLES = ["tree", "ancestors", "clusters"]
# These views are right only where no run was suspended, resized or lost, as among the grown jobs.
VIEWS = """
create view runs as
    select *, seconds as elapsed_seconds, cpus * seconds as cpu_seconds, coalesce(gpus, 0) * seconds as gpu_seconds
    from (select jobs.*, coalesce("end", as_of) as counted_end, epoch(counted_end) - epoch(start) as seconds,
                 epoch(start) - epoch(eligible) as wait_seconds
          from jobs join clusters using (cluster))
    where seconds > 0;
create view usage as
    select cluster, strftime(start, '%Y-%m') as month, account, cpu_seconds, gpu_seconds, billing * seconds as billing_seconds,
           billing_seconds as charged_billing_seconds, gpu_seconds as charged_gpu_seconds
    from runs;
"""
# Python's start and the import of DuckDB are left out of its time.
RUN = """
import duckdb, sys, time
clock = time.process_time if sys.argv[3] == "True" else time.perf_counter
duckdb.execute(sys.argv[1])
began = clock()
duckdb.execute(f"copy ({sys.argv[2]}) to '/dev/null' (format csv, use_tmp_file false)")
print(clock() - began)
"""


def runner(sfair: Command, query: Path) -> Callable[[], Cost]:
    flags = ["--param", f"job={JOB}"] if "-- param job:" in query.read_text() else []
    return functools.partial(once, [*sfair, "query", "--format", "csv", query.stem, *flags])


def measure(binary: Path, python: Path, store: Path, table: Table) -> None:
    views = "set timezone = 'Europe/Berlin';"
    for name in ["jobs", "associations", "events"]:
        views += f"create view {name} as from '{store}/current/{name}/**/*.parquet';"

    def duckdb(sql: str, parameters: dict[str, str]) -> Cost:
        values = ", ".join(f"{value} as {name}" for name, value in parameters.items()) or "1"
        setup = f"{views} {VIEWS} create table params as select {values}"
        return Cost(float(subprocess.check_output([python, "-c", RUN, setup, sql, str(Clock.counts_cpu)]).split()[-1]))

    with tempfile.TemporaryDirectory() as folder:
        for name in SMALL_TABLES:
            rows = subprocess.check_output([binary, "--store", store, "query", "--format", "json", f"select * from {name}"])
            Path(folder, name).write_bytes(rows)
            times = " replace (as_of::timestamptz as as_of, window_from::timestamptz as window_from, window_to::timestamptz as window_to)"
            views += f"create table {name} as select *{times * (name == 'clusters')} from read_json('{folder}/{name}');"
        for path in QUERIES:
            sql = path.read_text()
            parameters = dict(re.findall(r"^-- param (\w+) = ([\d.]+):", sql, re.MULTILINE))
            if "-- param job:" in sql:
                parameters["job"] = f"'{JOB}'"
            ours, theirs = in_turn(runner([binary, "--store", store], path), functools.partial(duckdb, sql, parameters), rounds=3)
            table.ratio(f"`query {path.stem}`", ours.seconds, "DuckDB", theirs.seconds, None)
