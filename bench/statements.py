"""A month's statements for 500 accounts against `shares`: under a site's own policy, and before and after a year of closed months."""
import functools
import shutil
from pathlib import Path

from measure import QUESTION, REPORT, Command, Table, disk_megabytes, in_turn, once

CLOSED = [f"2025-{month:02}" for month in range(3, 13)] + ["2026-01", "2026-02"]
MONTH = "2026-03"
POLICY = """budgets = "two-each.csv"
[charges]
su = "nodes * GREATEST(hours, 0.25) * CASE WHEN partition = 'gpu' THEN 2 ELSE 1 END"
[[stage]]
name = "month spent"
at = 100
budgets = ["month"]
factor = 0
[statements]
rates = "su-rates.csv"
"""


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

    def compare(what: str, command: Command, times: int) -> None:
        ours, shares = in_turn(functools.partial(once, command), functools.partial(once, [*sfair, "shares"]), rounds=7)
        table.ratio(what, ours.seconds, "`shares`", shares.seconds, times)
        table.size("Its memory", ours.megabytes, 500)

    rows = (f"proj{project},month,su,2000,month,2025-04-01\nproj{project},award,su,20000,once,2025-04-01\n" for project in range(500))
    (folder / "two-each.csv").write_text("account,budget,tres,hours,period,from\n" + "".join(rows))
    (folder / "su-rates.csv").write_text("tres,rate\nsu,0.5\n")
    (folder / "policy.toml").write_text(POLICY)
    policy: Command = [*sfair, "--config", folder / "policy.toml"]
    compare("`budgets`, two for each account in a site's own unit", [*policy, "budgets"], 10)
    compare("A month's `statement` of those", [*policy, "statement", "--format", "csv", "--month", MONTH], 10)

    compare("`statement` for a month, 500 budgets", [*statement, MONTH], QUESTION)
    compare("The same with the pages", [*statement, MONTH, "--out", folder / "pages"], REPORT)
    for month in CLOSED:
        once([*statement, month, "--close"])
    compare("The same without pages, after 12 closed months", [*statement, MONTH], QUESTION)
    table.size("Those months on disk", disk_megabytes(folder / "store/statements"), 4.2)
