#!/usr/bin/env python3
"""Time `sfair apply` against one sacctmgr call for each account, every account with a value of its own.

Run it on a live lab cluster; it prints one JSON object:

    tests/lab/record bare OUT --then python3 bench/apply.py target/release/sfair
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def seconds(work: Callable[[], object]) -> float:
    """By the kernel's uptime, since the lab's clock stands still."""

    def uptime() -> float:
        return float(Path("/proc/uptime").read_text().split()[0])

    start = uptime()
    work()
    return round(uptime() - start, 2)


def check(cluster: str, wanted: dict[str, int]) -> None:
    listing = run("sacctmgr", "-nP", "show", "assoc", "where", f"cluster={cluster}", "format=Account,Priority")
    found = dict(line.split("|") for line in listing.splitlines())
    if any(found[account] != str(priority) for account, priority in wanted.items()):
        raise SystemExit("Slurm does not have the priorities that were set")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sfair", type=Path, help="the binary")
    parser.add_argument("--accounts", type=int, default=500)
    args = parser.parse_args()
    database = f"mysql://root@localhost/slurm_acct_db?socket={os.environ['LAB_ROOT']}/mysql.sock"
    cluster = run("sacctmgr", "-nP", "show", "clusters", "format=Cluster").strip()
    planned = {f"bench{number:04}": 1000 + number for number in range(args.accounts)}
    by_hand = {account: priority + args.accounts for account, priority in planned.items()}
    run("sacctmgr", "-i", "add", "account", ",".join(planned), f"cluster={cluster}")

    with tempfile.TemporaryDirectory() as folder:
        sheet, plan = Path(folder, "values.csv"), Path(folder, "values.plan")
        sfair = (args.sfair.resolve(), "--store", Path(folder, "store"))
        sheet.write_text("account,fairshare\n" + "".join(f"{name},{value / 1e6:.6f}\n" for name, value in planned.items()))
        run(*sfair, "pull", "--db", database, "--slurm-conf", os.environ["SLURM_CONF"])
        run(*sfair, "plan", "priority", "--values", sheet, "--out", plan)
        apply_seconds = seconds(lambda: run(*sfair, "apply", plan, "--yes"))
    check(cluster, planned)

    def one_call_each() -> None:
        for name, priority in by_hand.items():
            run("sacctmgr", "-i", "modify", "account", "where", f"name={name}", f"cluster={cluster}", "set", f"priority={priority}")

    each_seconds = seconds(one_call_each)
    check(cluster, by_hand)
    print(json.dumps({"accounts": args.accounts, "apply_seconds": apply_seconds, "one_call_each_seconds": each_seconds}))


if __name__ == "__main__":
    main()
