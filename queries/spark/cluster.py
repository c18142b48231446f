"""The driver's part of the job: a cluster's tree, the stretches of time that its usage is summed in, and the carry between them."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import chain, pairwise
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

Json = dict[str, Any]
# Account, user and partition.
Key = tuple[str, str, str]

ROOT: Key = ("root", "", "")
NEVER = 253_370_764_800


class Refusal(Exception):
    """Why the job cannot be done, for its user."""


class Reset(NamedTuple):
    """A counter set to zero: runs that had ended are gone, and the others count from the tick before."""

    first_surviving_end: int
    counted_from: int


@dataclass
class Bin:
    """A stretch of time with one set of settings, valued at its end."""

    start: int
    end: int
    period: int
    log_decay: float
    reset: Reset | None = None
    own_resets: dict[Key, Reset] = field(default_factory=dict)
    # Associations deleted within it and added again later: when, and the parent that keeps their usage.
    handovers: dict[Key, tuple[int, Key]] = field(default_factory=dict)

    def last_tick(self, time: int) -> int:
        return time - (time - self.end) % self.period

    def reset_of(self, key: Key) -> Reset | None:
        return max(filter(None, [self.reset, self.own_resets.get(key)]), default=None)


@dataclass
class Counter:
    """Raw usage, split by whether it was there before the last tick's own charges. Classic fairshare needs both."""

    settled: float = 0.0
    fresh: float = 0.0


def state_at(history: list[Json], time: int) -> Json:
    """The earliest row also stands for all time before it."""
    return history[max(bisect_right(history, time, key=lambda row: int(row["valid_from"])) - 1, 0)]


def parse_time(text: str, zone: ZoneInfo) -> int:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise Refusal(f"'{text}' is not a time; write 2026-03-03, 2026-03-03T12:00 or 2026-03-03T12:00:00+01:00") from None
    if time.tzinfo is None:
        time = time.replace(tzinfo=zone)
        if len(text) > len("2026-03-03") and time.utcoffset() != time.replace(fold=1).utcoffset():
            raise Refusal(f"the clocks of {zone} skip or repeat {text}; add an offset")
    return int(time.timestamp())


def period_start(period: str, time: int, zone: ZoneInfo) -> int:
    day = datetime.fromtimestamp(time, zone).date()
    months = {"month": 1, "quarter": 3, "year": 12}.get(period)
    if months:
        first = date(day.year, day.month - (day.month - 1) % months, 1)
    else:
        first = day - timedelta(days=day.isoweekday() % 7 if period == "week" else 0)
    return parse_time(first.isoformat(), zone)


class Cluster:
    def __init__(self, name: str, state: Json, associations: list[Json], config: Json, readings: list[Json]) -> None:
        self.name = name
        self.zone = ZoneInfo(config.get("timezone") or state["zone"])
        self.as_of: int = state["as_of"]
        self.eras: list[Json] = state["settings"]
        self.readings = {reading["at"]: reading["associations"] for reading in readings}
        histories: dict[Key, list[Json]] = {}
        for row in sorted(
            associations, key=lambda row: (not row["user"], row["user"], row["account"], row["partition"], row["valid_from"])
        ):
            histories.setdefault((row["account"], row["user"], row["partition"]), []).append(row)
        self.histories = {ROOT: [{"id": None, "parent": "", "deleted": False, "valid_from": 0}]} | histories
        holders: dict[object, set[Key]] = {}
        for key, history in self.histories.items():
            for row in history:
                holders.setdefault(row["id"], set()).add(key)
        # After a restore of the database an id can name several associations, and its runs go by their names.
        self.by_id = {id: keys.pop() for id, keys in holders.items() if id is not None and len(keys) == 1}
        self.usage_resets = [
            (parse_time(str(reset["at"]), self.zone), self.reset_target(reset)) for reset in config.get("usage_resets", [])
        ]
        self.outages: list[tuple[int, int]] = []
        for start, end in sorted(
            (parse_time(str(it["from"]), self.zone), parse_time(str(it["to"]), self.zone)) for it in config.get("outages", [])
        ):
            if self.outages and start < self.outages[-1][1]:
                start, end = self.outages[-1][0], max(end, self.outages.pop()[1])
            self.outages.append((start, end))

    def time_limits(self) -> Iterator[tuple[str | None, int | None, int | None]]:
        """Each partition, and None for any other: its MaxTime, and the seconds past a limit by which a job has been killed."""
        settings = state_at(self.eras, self.as_of)["value"]
        partitions: dict[str | None, Json] = {**settings["partitions"], None: {}}
        for name, partition in partitions.items():
            overtime = partition.get("over_time_limit") or settings.get("over_time_limit", {"seconds": 0})
            yield name, partition.get("max_time"), None if overtime == "unlimited" else overtime["seconds"] + settings.get("kill_wait", 30)

    def reset_target(self, reset: Json) -> Key:
        names = (reset["account"].lower(), reset.get("user", "").lower())
        for key in self.histories:
            if (key[0].lower(), key[1].lower()) == names and reset.get("partition", key[2]) == key[2]:
                return key
        raise Refusal(f"usage_resets of {self.name}: there is no association {'/'.join(filter(None, names))}")

    def path_up(self, key: Key, time: int) -> Iterator[Key]:
        """The association itself, then each account above it. Deleted accounts keep a stale parent, which can close a loop."""
        seen = {ROOT}
        while key not in seen and key in self.histories:
            yield key
            seen.add(key)
            key = (state_at(self.histories[key], time)["parent"], "", "")
        yield ROOT

    def bins(self, at: int) -> list[Bin]:
        """Time up to `at`, cut at changes of the settings, adopted readings of sshare, outages and some resets."""
        changes = [
            era["valid_from"] - (era["valid_from"] - at) % max(before["value"]["calc_period"], 1) for before, era in pairwise(self.eras)
        ]
        # A RawUsage=0 must not reach usage that the association had handed over before it.
        resets = [time - 1 - (time - 1 - at) % state_at(self.eras, time)["value"]["calc_period"] for time, _ in self.usage_resets]
        cuts = {end for end in [*changes, *self.readings, *resets, *chain(*self.outages)] if end < at} | {at}
        # The counters stand still in an outage.
        ends = sorted({next((start for start, until in self.outages if start < end < until), end) for end in cuts})
        return [self.bin(start, end) for start, end in pairwise([0, *ends])]

    def bin(self, start: int, end: int) -> Bin:
        settings = state_at(self.eras, end - 1)["value"]
        # slurmctld uses 0.693 here, not ln 2.
        log_decay = math.log(1 - 0.693 / settings["half_life"]) if settings["half_life"] > 0 else 0.0
        # When slurmctld comes back, it treats all the time since its last calculation as one period.
        made = Bin(start, end, end - start if (start, end) in self.outages else max(settings["calc_period"], 1), log_decay)
        if settings["reset_period"] and (due := period_start(settings["reset_period"], end, self.zone)) > start:
            made.reset = Reset(made.last_tick(due - 1) + made.period, made.last_tick(due - 1))
        for time, target in sorted(self.usage_resets):
            if start < time <= end:
                below = (key for key in self.histories if target in self.path_up(key, time))
                made.own_resets |= dict.fromkeys(below, Reset(time + 1, made.last_tick(time)))
        for key, history in self.histories.items():
            for row, following in pairwise(history):
                if row["deleted"] and not following["deleted"] and start < row["valid_from"] <= end and key != ROOT:
                    made.handovers[key] = (row["valid_from"], list(self.path_up(key, row["valid_from"]))[1])
        return made

    def carry(self, bins: list[Bin], charges: list[dict[Key, Counter]]) -> dict[Key, Counter]:
        """Each association's own raw usage at the last bin's end, from what was charged within each bin."""
        before: dict[Key, Counter] = {}
        for stretch, counters in zip(bins, charges, strict=True):
            decay = math.exp(stretch.log_decay * (stretch.end - stretch.start))
            for key, counter in before.items():
                if not stretch.reset_of(key):
                    heir = stretch.handovers[key][1] if key in stretch.handovers else key
                    counters.setdefault(heir, Counter()).settled += (counter.settled + counter.fresh) * decay
            before = self.adopt(self.readings[stretch.end], counters) if stretch.end in self.readings else counters
        return before

    def adopt(self, reading: list[Json], counters: dict[Key, Counter]) -> dict[Key, Counter]:
        totals: dict[Key, float] = {}
        for row in reading:
            by_name = [(row["account"], row["user"], row["partition"]), (row["account"], row["user"], ""), (row["account"], "", ""), ROOT]
            key = self.by_id.get(row["id"]) or next(key for key in by_name if key in self.histories)
            totals[key] = totals.get(key, 0.0) + row["raw_usage"]
        fresh = {key: min(counters.get(key, Counter()).fresh, max(total, 0.0)) for key, total in totals.items()}
        return {key: Counter(total - fresh[key], fresh[key]) for key, total in totals.items()}
