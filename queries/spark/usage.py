"""Usage and decayed raw usage for each association, from one or more sfair stores, as a CSV file for `sfair shares --usage`."""

import argparse
import csv
import json
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfoNotFoundError

import runs
from cluster import NEVER, ROOT, Cluster, Counter, Json, Key, Refusal, parse_time
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

# The latest versions that this job knows: of a store, of its readings and the config file, and of its own output.
STORE_VERSION = 3
READS_VERSION = 1
FORMAT_VERSION = 1
WALL_TIME = ["runs", "cpu_seconds", "gpu_seconds", "billing_seconds"]
COLUMNS = ["cluster", "account", "user", "partition", "at", "raw_usage", "own_raw_usage", "own_settled_usage", *WALL_TIME, "format_version"]
# Stands for the runs that no association pays for.
NOBODY: Key = ("", "", "")


def read_file(path: Path, latest: int = READS_VERSION) -> Json:
    try:
        content: Json = (tomllib.loads if path.suffix != ".json" else json.loads)(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Refusal(f"cannot read {path}: {error}") from None
    if (version := content.get("format_version") or content.get("version") or 1) > latest:
        raise Refusal(f"{path} has format version {version}, and this job reads up to {latest}; take it from a newer sfair")
    return content


class Stores:
    """One generation of each store, so that a pull meanwhile cannot change what is read."""

    def __init__(self, roots: list[Path], only: list[str]) -> None:
        self.states: dict[str, Json] = {}
        self.readings: dict[str, list[Json]] = {}
        self.files: dict[str, list[Path]] = defaultdict(list)
        for root in roots:
            folder = (root / "current").resolve()
            manifest = read_file(folder / "manifest.json", STORE_VERSION)
            states = {name: state for name, state in manifest["clusters"].items() if not only or name in only}
            if twice := sorted(states.keys() & self.states.keys()):
                raise Refusal(f"{root} holds {twice[0]}, and so does an earlier store; give each cluster once")
            if pbs := [name for name, state in states.items() if state["settings"][-1]["value"].get("pbs")]:
                raise Refusal(f"{pbs[0]} runs PBS, and this job counts as Slurm does; name the other clusters with --cluster")
            self.states |= states
            if (root / "readings.json").exists():
                self.readings |= {name: own for name, own in read_file(root / "readings.json")["clusters"].items() if name in states}
            for entry in manifest["files"]:
                # The empty file of a store without runs belongs to no cluster.
                if entry["cluster"] in states or entry["rows"] == 0:
                    self.files[entry["table"]].append(folder / entry["path"])
        if missing := sorted(set(only) - self.states.keys()):
            raise Refusal(f"no store holds the cluster {missing[0]}")

    def table(self, name: str) -> DataFrame:
        # Spark takes every path as a pattern.
        return SparkSession.active().read.parquet(*("file://" + re.sub(r"([][{}*?\\])", r"\\\1", str(path)) for path in self.files[name]))

    def dated(self, name: str, *columns: str) -> list[Json]:
        """A small table, on the driver, in order of time."""
        rows = (
            self.table(name).select("cluster", F.unix_seconds("valid_from").alias("valid_from"), *columns).collect()
            if self.files[name]
            else []
        )
        return sorted((row.asDict() for row in rows), key=lambda row: int(row["valid_from"]))

    def clusters(self, config: Json) -> list[Cluster]:
        own = {name.lower(): section for name, section in config.get("cluster", {}).items()}
        associations = defaultdict(list)
        for row in self.dated("associations", "id", "account", "user", "partition", "parent", "deleted"):
            associations[row["cluster"]].append(row)
        return [
            Cluster(name, state, associations[name], own.get(name.lower(), {}), self.readings.get(name, []))
            for name, state in sorted(self.states.items())
        ]


def compute(stores: Stores, clusters: list[Cluster], args: argparse.Namespace) -> Iterator[Json]:
    def times(text: str | None, default: int | None) -> dict[str, int]:
        return {each.name: parse_time(text, each.zone) if text else each.as_of if default is None else default for each in clusters}

    at, starts, ends = times(args.at, None), times(args.start, 0), times(args.to or args.at, NEVER)
    if any(ends[name] <= starts[name] for name in at):
        raise Refusal("the window ends before it starts: --to, or else --at, must be after --from")
    bins = {cluster.name: cluster.bins(at[cluster.name]) for cluster in clusters}
    qos = defaultdict(list)
    for row in stores.dated("qos", "name", "usage_factor"):
        qos[row["cluster"], row["name"]].append(row)
    charges: dict[str, list[dict[Key, Counter]]] = {name: [{} for _ in own] for name, own in bins.items()}
    wall_time: dict[str, dict[Key, Json]] = defaultdict(dict)
    if stores.files["jobs"]:
        held = runs.with_rate(runs.with_payer(runs.held(stores.table("jobs"), clusters), clusters), clusters)
        for found in runs.charges(held, bins, qos).collect():
            charges[found.cluster][found.bin][tuple(found.payer)] = Counter(found.settled, found.fresh)
        for found in runs.wall_time(held, {name: (starts[name], ends[name]) for name in at}).collect():
            wall_time[found.cluster][tuple(found.payer) if found.payer else NOBODY] = {column: found[column] for column in WALL_TIME}
    for cluster in clusters:
        yield from rows_of(cluster, at[cluster.name], cluster.carry(bins[cluster.name], charges[cluster.name]), wall_time[cluster.name])


def rows_of(cluster: Cluster, at: int, counters: dict[Key, Counter], wall_time: dict[Key, Json]) -> Iterator[Json]:
    totals: dict[Key, float] = defaultdict(float)
    for key, counter in sorted(counters.items()):
        for above in cluster.path_up(key, at):
            totals[above] += counter.settled + counter.fresh
    # The root comes last, so that a file that was cut short lacks it.
    for key in sorted({*cluster.histories, *wall_time}, key=lambda key: (key == ROOT, key)):
        own = counters.get(key, Counter())
        # A spreadsheet would run such a name as a formula.
        names = [re.sub(r"^(?=[-=+@])", "'", name) for name in (cluster.name, *key)]
        numbers = [totals[key], own.settled + own.fresh, own.settled, *(wall_time.get(key, {}).get(column, 0) for column in WALL_TIME)]
        yield dict(zip(COLUMNS, [*names, datetime.fromtimestamp(at, cluster.zone).isoformat(), *numbers, FORMAT_VERSION], strict=True))


def arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Times are local to each cluster: 2026-03-03, or 2026-03-03T12:00.")
    parser.add_argument("stores", nargs="+", type=Path, metavar="STORE", help="a store, at the same path on every executor")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the CSV file to write")
    parser.add_argument("--config", type=Path, metavar="FILE", help="sfair's config file, for usage_resets, outages and time zones")
    parser.add_argument("--cluster", action="append", default=[], metavar="NAME", help="only this cluster; may be repeated")
    parser.add_argument("--at", metavar="TIME", help="the instant of raw usage (default: the time each cluster is complete up to)")
    parser.add_argument("--from", dest="start", metavar="TIME", help="the start of the window for runs and seconds")
    parser.add_argument("--to", metavar="TIME", help="its end, which is not part of it (default: --at)")
    return parser.parse_args(argv)


def main(argv: list[str]) -> int:
    args = arguments(argv)
    try:
        stores, config = Stores(args.stores, args.cluster), read_file(args.config) if args.config else {}
        SparkSession.builder.appName("sfair usage").getOrCreate().sparkContext.setLogLevel("ERROR")
        rows = list(compute(stores, stores.clusters(config), args))
        with args.out.open("w", newline="", encoding="utf-8") as out:
            writer = csv.DictWriter(out, COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
    except (Refusal, OSError, ZoneInfoNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
