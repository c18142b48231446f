#!/usr/bin/env python3
"""How true the estimated starts and the replay are on other sites' traces, which lie beside the project in ../shared/public/traces."""
import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parent.parent
HOUR, WEEK = 3600, 7 * 86400
# For each trace, the kind and name of each file to import.
TRACES = {"ub-micro": [("sacct", "sacct.psv.gz"), ("sacctmgr", "tree.cfg.gz")], "kth-sp2": [("swf", "kth.swf.gz")],
          "des-164": [("sacct", "sacct.psv.gz")], "cea-curie": [("swf", "curie.swf.gz")]}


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


def measure(sfair: list[str], count: int) -> tuple[int, float, float, float]:
    """The instants with a queue, the mean part held over them, and the median of their median errors in hours, ours and the rival's."""
    started = rows(sfair, "query", "select job_label, submit, start from jobs where start is not null")
    waits = {row["job_label"]: Wait(unix(row["submit"]), unix(row["start"])) for row in started}
    submits = sorted(wait.submit for wait in waits.values())
    first, last = submits[len(submits) // 100], submits[-1]
    if last - first < WEEK:  # a short trace is submitted at once, and then drains
        last = max(wait.start for wait in waits.values())
    instants = [int(first + (last - first) * (0.15 + 0.8 * (place + 0.5) / count)) for place in range(count)]
    found = [own for at in instants if (own := forecasts(sfair, waits, at))]
    return (len(found), statistics.mean(statistics.mean(one.is_held for one in own) for own in found),
            statistics.median(statistics.median(one.error for one in own) for own in found) / HOUR,
            statistics.median(statistics.median(one.error_of_recent_waits for one in own) for own in found) / HOUR)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sfair", default=str(PROJECT / "target/release/sfair"))
    parser.add_argument("--instants", type=int, default=24, help="spread evenly from 15%% to 95%% of each trace")
    parser.add_argument("--only", nargs="+", choices=TRACES, default=list(TRACES))
    args, missed = parser.parse_args(), False
    print("| Trace | Instants | Ranges held | Median error | That of recent waits | Met |\n|---|--:|--:|--:|--:|---|")
    for name in args.only:
        folder = PROJECT.parent / "shared/public/traces" / name
        with tempfile.TemporaryDirectory() as store:
            sfair = [args.sfair, "--store", f"{store}/store"]
            for kind, file in TRACES[name]:
                subprocess.run([*sfair, "import", kind, folder / file, "--slurm-conf", folder / "slurm.conf", "--timezone", "UTC"],
                               capture_output=True, check=True)
            instants, held, error, rival = measure(sfair, args.instants)
        is_met = 0.7 <= held <= 0.9 and error <= rival
        missed |= not is_met
        print(f"| {name} | {instants} | {held:.0%} | {error:.2g} h | {rival:.2g} h | {'yes' if is_met else '**no**'} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
