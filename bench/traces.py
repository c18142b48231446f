#!/usr/bin/env python3
"""How true the estimated starts are in the lab, and on other sites' traces, which lie beside the project in ../shared/public/traces."""
import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parent.parent
HOUR, WEEK = 3600, 7 * 86400
# For each trace, the kind and name of each file to import.
TRACES = {"ub-micro": [("sacct", "sacct.psv.gz"), ("sacctmgr", "tree.cfg.gz")], "kth-sp2": [("swf", "kth.swf.gz")],
          "des-164": [("sacct", "sacct.psv.gz")], "cea-curie": [("swf", "curie.swf.gz")]}
# For each row of the lab's, its recordings. They last a few days, and each is asked at so many instants.
LAB, LAB_INSTANTS = {"campus": "recordings/campus*", "drawn": "sites/*", "busy": "recordings/busy*"}, 8


@dataclass(frozen=True)
class Wait:
    submit: int
    start: int


@dataclass(frozen=True)
class Forecast:
    """How one estimate turned out. The errors are in seconds."""
    is_held: bool
    error: int
    error_of_recent_waits: int


def unix(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp())


def rows(sfair: list[str], *arguments: str) -> list[dict[str, Any]]:
    return list(json.loads(subprocess.run([*sfair, *arguments, "--format", "json"], capture_output=True, check=True).stdout))


def forecasts(sfair: list[str], waits: dict[str, Wait], at: int) -> list[Forecast]:
    """For the jobs that have an estimate at that instant, and started later. The rival takes the median of the last week's longer waits."""
    recent, found = [wait.start - wait.submit for wait in waits.values() if at - WEEK < wait.start <= at], []
    for row in rows(sfair, "queue", "--at", datetime.fromtimestamp(at, UTC).isoformat()):
        if row["estimated_start"] and (own := waits.get(row["job_label"])):
            longer = [wait for wait in recent if wait > at - own.submit]
            rival = own.submit + statistics.median_high(longer) if longer else at + (at - own.submit)
            found.append(Forecast(unix(row["earliest_start"]) <= own.start <= unix(row["latest_start"]),
                                  abs(unix(row["estimated_start"]) - own.start), abs(rival - own.start)))
    return found


def stores(binary: str, name: str) -> Iterator[list[str]]:
    """The command for each of the row's stores, which lasts until the next is asked for."""
    for folder in sorted((PROJECT / "tests/data").glob(LAB[name])) if name in LAB else [PROJECT.parent / "shared/public/traces" / name]:
        imports: list[list[str | Path]] = [[kind, folder / file] for kind, file in TRACES.get(name, [])]
        if name in LAB:
            last = json.loads((folder / "recording.json").read_text())["snapshots"][-1]
            imports = [["dump", folder / last["name"] / "slurm_acct_db.sql.gz", "--as-of", last["time"]]]
        with tempfile.TemporaryDirectory() as store:
            sfair = [binary, "--store", f"{store}/store"]
            for source in imports:
                subprocess.run([*sfair, "import", *source, "--slurm-conf", folder / "slurm.conf", "--timezone", "UTC"], capture_output=True, check=True)
            yield sfair


def measure(sfair: list[str], count: int) -> list[list[Forecast]]:
    """For each of `count` instants at which jobs waited."""
    started = rows(sfair, "query", "select job_label, submit, start from jobs where start is not null")
    waits = {row["job_label"]: Wait(unix(row["submit"]), unix(row["start"])) for row in started}
    submits = sorted(wait.submit for wait in waits.values())
    first, last = submits[len(submits) // 100], submits[-1]
    if last - first < 12 * HOUR:  # a short trace is submitted at once, and then drains
        last = max(wait.start for wait in waits.values())
    instants = [int(first + (last - first) * (0.15 + 0.8 * (place + 0.5) / count)) for place in range(count)]
    return [own for at in instants if (own := forecasts(sfair, waits, at))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sfair", default=str(PROJECT / "target/release/sfair"))
    parser.add_argument("--instants", type=int, default=72, help="spread evenly from 15%% to 95%% of each trace")
    parser.add_argument("--only", nargs="+", choices=[*LAB, *TRACES], default=[*LAB, *TRACES])
    args, missed = parser.parse_args(), False
    print("| Site | Instants | Ranges held | Median error | That of recent waits | Met |\n|---|--:|--:|--:|--:|---|")
    for name in args.only:
        found = [own for sfair in stores(args.sfair, name) for own in measure(sfair, LAB_INSTANTS if name in LAB else args.instants)]
        held = statistics.mean(statistics.mean(one.is_held for one in own) for own in found)
        error = statistics.median(statistics.median(one.error for one in own) for own in found) / HOUR
        rival = statistics.median(statistics.median(one.error_of_recent_waits for one in own) for own in found) / HOUR
        is_met = 0.7 <= held <= 0.9 and error <= rival
        missed |= not is_met
        print(f"| {name} | {len(found)} | {held:.0%} | {error:.2g} h | {rival:.2g} h | {'yes' if is_met else '**no**'} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
