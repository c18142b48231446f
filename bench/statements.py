"""A month's statements for 500 budgets against `shares`: before any month is closed, and after a year of closed ones."""
import functools
import shutil
from pathlib import Path

from measure import QUESTION, REPORT, Command, Table, in_turn, once

CLOSED = [f"2025-{month:02}" for month in range(3, 13)] + ["2026-01", "2026-02"]
MONTH = "2026-03"


def measure(binary: Path, work: Path, jobs: int, table: Table) -> None:
    """It closes months, and so works on a copy of the pulled store."""
    folder = work / "statements"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(work / f"store-{jobs}", folder / "store", symlinks=True)
    budgets, rates = folder / "budgets.csv", folder / "rates.csv"
    rows = (f"proj{project},20000,month,2025-03-21,25%\nproj{project},20000,opening,2025-03-21,\n" for project in range(500))
    budgets.write_text("account,hours,period,from,carry_over\n" + "".join(rows))
    rates.write_text("tres,rate,qos,from\ncpu,0.02,,\ncpu,0.03,high,\ncpu,0.025,,2026-03-10\ngpu,1,,\ngpu:a100,1.5,,\n")
    sfair: Command = [binary, "--store", folder / "store"]
    statement: Command = [*sfair, "statement", "--budgets", budgets, "--rates", rates, "--format", "csv", "--month"]

    def compare(what: str, flags: Command, times: int) -> None:
        runs = [functools.partial(once, command) for command in ([*statement, MONTH, *flags], [*sfair, "shares"])]
        ours, shares = in_turn(*runs, rounds=7)
        table.ratio(what, ours.seconds, "`shares`", shares.seconds, times)
        table.size("Its memory", ours.megabytes, 500)

    compare("`statement` for a month, 500 budgets", [], QUESTION)
    compare("The same with the pages", ["--out", folder / "pages"], REPORT)
    for month in CLOSED:
        once([*statement, month, "--close"])
    compare("The same without pages, after 12 closed months", [], QUESTION)
