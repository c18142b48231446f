"""A pull every five minutes, into a store that holds the workload's year already."""
import shutil
import statistics
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from measure import Command, Table, disk_megabytes, fresh, in_turn, once
from workload import AS_OF, FIRST_GROWN, Database

INTERVAL = 300
# At the full million jobs. A smaller workload gets fewer.
PULLS_A_MONTH = 30 * 288
# Each pull finds so many new jobs. Each waits for eight hours and runs for eight, so a thousand wait and a thousand run.
NEW_JOBS, STAY = 10, 8 * 3600


def measure(binary: Path, work: Path, jobs: int, table: Table, database: Database) -> None:
    store, peer = work / "store-frequent", work / "store-frequent-peer"
    shutil.rmtree(store, ignore_errors=True)
    shutil.copytree(work / f"store-{jobs}", store, symlinks=True)
    first, pulls = FIRST_GROWN + jobs, PULLS_A_MONTH * jobs // 1_000_000
    zone = ZoneInfo("Europe/Berlin")
    now = int(datetime.fromisoformat(AS_OF).replace(tzinfo=zone).timestamp())

    def pull(into: Path) -> Command:
        site = [*database.site[:-1], datetime.fromtimestamp(now, zone).isoformat()]
        return [binary, "--store", into, "pull", "--db", database.url(), *site]

    seconds = []
    try:
        for number in range(pulls):
            now += INTERVAL
            keys = f"job_db_inx = job_db_inx + {jobs + number * NEW_JOBS}, id_job = job_db_inx"
            waits = f"time_submit = {now}, time_eligible = {now}, time_start = 0, time_end = 0, state = 0, mod_time = {now}"
            database.copy_jobs("slurm_acct_db", FIRST_GROWN, NEW_JOBS, f"{keys}, {waits}")
            update = f"update alpine_job_table set mod_time = {now},"
            database.sql(f"""{update} state = 1, time_start = {now} where job_db_inx >= {first} and time_submit = {now - STAY};
                             {update} state = 3, time_end = {now} where job_db_inx >= {first} and time_start = {now - STAY}""")
            seconds.append(once(pull(store)).seconds)
        full = fresh(peer, pull(peer))
    finally:
        database.sql(f"delete from alpine_job_table where job_db_inx >= {first}")
    table.ratio(f"One of the last of {pulls:,} five-minute pulls", statistics.median(seconds[-50:]), "a full one", full.seconds, None)
    ours, theirs = in_turn(lambda: once([binary, "--store", store, "shares"]), lambda: once([binary, "--store", peer, "shares"]), rounds=9)
    table.ratio("`shares` after them", ours.seconds, "a fresh store", theirs.seconds, 1.2)
    table.ratio("That store on disk", disk_megabytes(store), "a fresh store", disk_megabytes(peer), 2, "MB")
