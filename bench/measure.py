"""Times commands, and keeps each figure beside its peer's and its target."""
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

Command = Sequence[str | Path]
# The targets, in units of `shares`. At a million jobs, the first is half a second.
QUESTION, REPORT = 6, 30


class Clock:
    """Wall time or, for a machine that is busy with other work, processor time."""
    counts_cpu = False
    # The database servers that are running. What they do for a command is part of its cost.
    servers: ClassVar[set[int]] = set()

    @classmethod
    def now(cls) -> float:
        if not cls.counts_cpu:
            return time.perf_counter()
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        # Python lacks clock_getcpuclockid, so this is the id that Linux gives to a process's clock.
        return children.ru_utime + children.ru_stime + sum(time.clock_gettime(~pid << 3 | 2) for pid in cls.servers)


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float = 0.0


def once(command: Command, env: dict[str, str] | None = None, out: Path = Path("/dev/null")) -> Cost:
    """The whole process's time and peak resident memory. Exit 1 is one of sfair's answers."""
    with tempfile.NamedTemporaryFile("r") as memory, out.open("wb") as file:
        began = Clock.now()
        done = subprocess.run(["time", "-q", "-f", "%M", "-o", memory.name, *command], env=env, stdout=file,
                              stderr=subprocess.PIPE, text=True, check=False)
        seconds = Clock.now() - began
        if done.returncode > 1 or (done.returncode and "sfair" not in Path(command[0]).name):
            raise RuntimeError(f"{command} failed: {done.stderr}")
        return Cost(seconds, int(memory.read()) * 1024 / 1e6)


def bare(command: Command) -> Cost:
    """Only the time, for a command so brief that starting GNU time would be a third of it."""
    began = Clock.now()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return Cost(Clock.now() - began)


def in_turn(*runs: Callable[[], Cost], rounds: int) -> list[Cost]:
    """Each one's median time and highest peak. They take turns, so that a busy spell slows all alike."""
    costs = zip(*([run() for run in runs] for _ in range(rounds)))
    return [Cost(statistics.median(cost.seconds for cost in own), max(cost.megabytes for cost in own)) for own in costs]


def fresh(store: Path, command: Command) -> Cost:
    shutil.rmtree(store, ignore_errors=True)
    return once(command)


def disk_megabytes(folder: Path) -> float:
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024 / 1e6


class Table:
    """Prints a Markdown row for each figure as it comes."""

    def __init__(self) -> None:
        self.missed = 0
        print("| What | sfair | Peer | Peer's figure | Ratio | Target | Met |\n|---|--:|---|--:|--:|--:|---|", flush=True)

    def _row(self, cells: list[str], met: bool | None) -> None:
        self.missed += met is False
        print("| " + " | ".join([*cells, {True: "yes", False: "**no**", None: ""}[met]]) + " |", flush=True)

    def ratio(self, what: str, ours: float, peer: str, theirs: float, at_most: float | None, unit: str = "s") -> None:
        # A near miss must not be printed as the target itself.
        digits = 3 if at_most and abs(ours / theirs / at_most - 1) < 0.06 else 2
        cells = [what, f"{ours:.3g} {unit}", peer, f"{theirs:.3g} {unit}", f"{ours / theirs:.{digits}g}"]
        if at_most is None:
            self._row([*cells, ""], None)
        else:
            self._row([*cells, f"≤ {at_most:.3g}"], ours / theirs <= at_most)

    def size(self, what: str, megabytes: float, at_most: float | None) -> None:
        if at_most is None:
            self._row([what, f"{megabytes:.0f} MB", "", "", "", ""], None)
        else:
            self._row([what, f"{megabytes:.0f} MB", "", "", "", f"≤ {at_most:.0f} MB"], megabytes <= at_most)
