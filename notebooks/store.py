"""What the notebooks share: one cluster of an sfair store, read straight from its Parquet files."""

import json
import os
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import matplotlib as mpl
import numpy as np
import polars as pl
from numpy.typing import NDArray

HOUR = 3600
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999999"]


def use_style(zone: ZoneInfo) -> None:
    mpl.rc("axes", prop_cycle=f"cycler(color={COLOURS})", grid=True, axisbelow=True, titlelocation="left")
    mpl.rc("axes.spines", top=False, right=False)
    mpl.rc("figure", figsize=(9, 4), autolayout=True)
    mpl.rc("grid", alpha=0.3)
    mpl.rc("legend", frameon=False)
    mpl.rc("date", converter="concise")
    # A $ in a name is no formula.
    mpl.rc("text", parse_math=False)
    mpl.rcParams["timezone"] = zone.key


class Store:
    """`SFAIR_STORE` and `SFAIR_CLUSTER` choose what is read; without them, it is the demo's."""

    def __init__(self, path: str | None = None, cluster: str | None = None) -> None:
        self.root = root = Path(path or os.environ.get("SFAIR_STORE") or Path(__file__).parents[1] / "sfair-demo/store")
        # Resolved once, so that a pull meanwhile cannot change what is read.
        self.folder = (root / "current").resolve()
        if not self.folder.is_dir():
            raise FileNotFoundError(f"there is no store at {root}: set SFAIR_STORE, or run `sfair demo` at the top of the checkout")
        manifest = json.loads((self.folder / "manifest.json").read_text())
        if manifest["format_version"] > 3:
            raise ValueError(f"the store has format version {manifest['format_version']}: take the notebooks from a newer sfair")
        names = list(manifest["clusters"])
        self.cluster = cluster or os.environ.get("SFAIR_CLUSTER") or (names[0] if len(names) == 1 else "")
        if self.cluster not in names:
            raise ValueError(f"set SFAIR_CLUSTER to one of {', '.join(names)}")
        self.zone = ZoneInfo(manifest["clusters"][self.cluster]["zone"])
        self.as_of = datetime.fromtimestamp(manifest["clusters"][self.cluster]["as_of"], self.zone)

    def table(self, name: str) -> pl.LazyFrame:
        """The cluster's rows of one table, with local times."""
        rows = pl.scan_parquet(sorted((self.folder / name).rglob("*.parquet")), glob=False).filter(cluster=self.cluster)
        return rows.with_columns(pl.selectors.datetime().dt.convert_time_zone(self.zone.key))

    def accounts(self) -> pl.DataFrame:
        """Each account as it last stood, with `top`: the account directly under the root that it belongs to."""
        dated = self.table("associations").filter(pl.col("user") == "", pl.col("account") != "root")
        accounts = dated.sort("valid_from").unique("account", keep="last").sort("account").collect()
        parents = dict(accounts.select("account", "parent").iter_rows())

        def top(account: str) -> str:
            seen = {account}
            while parents[account] in parents and parents[account] not in seen:
                seen.add(account := parents[account])
            return account

        return accounts.with_columns(top=pl.Series([top(account) for account in parents], dtype=pl.String))

    def top_accounts(self) -> pl.DataFrame:
        """The accounts directly under the root, with `share`: their part of all shares there, root's own user included."""
        latest = self.table("associations").sort("valid_from").unique(["account", "user", "partition"], keep="last")
        members = latest.filter(~pl.col("deleted"), parent="root").with_columns(share=pl.col("shares") / pl.col("shares").sum())
        return members.filter(pl.col("user") == "", pl.col("share") > 0).sort("account").collect()

    def runs(self) -> pl.LazyFrame:
        """The runs that held resources, from `began` to `ended`, with their `seconds` less suspension, and their `top` account."""
        jobs = self.table("jobs")
        resizes = jobs.filter(state="RESIZING").select("job_id", submit="end", resumed=True).unique()
        as_of = pl.lit(self.as_of).dt.cast_time_unit("ms")
        # An open run whose time limit is past has lost its end.
        allowed = pl.duration(seconds=pl.col("time_limit_seconds") + pl.col("suspended_seconds").fill_null(0), time_unit="ms")
        ended = pl.coalesce("end", pl.min_horizontal(as_of, pl.col("began") + allowed))
        return (
            jobs.filter(pl.col("start").is_not_null(), pl.col("cpus").is_not_null())
            .join(resizes, on=["job_id", "submit"], how="left")
            .join(self.accounts().lazy().select("account", "top"), on="account", how="left")
            # After a resize, the new row's start can revert to the job's first. It really begins at its submit time.
            .with_columns(began=pl.when("resumed").then(pl.max_horizontal("start", "submit")).otherwise("start"))
            .with_columns(pl.col("resumed").fill_null(False), top=pl.coalesce("top", "account"), ended=ended)
            .filter(pl.col("ended") > pl.col("began"))
            .with_columns(seconds=(pl.col("ended") - pl.col("began")).dt.total_seconds() - pl.col("suspended_seconds").fill_null(0))
        )

    def hours(self, start: datetime) -> pl.Series:
        """Every hour from `start` until the data ends."""
        return pl.datetime_range(start, self.as_of, "1h", time_unit="ms", eager=True).alias("time")

    def hours_used(self, count: pl.Expr, times: pl.Series) -> dict[str, NDArray[np.float64]]:
        """For each top account, the hours of `count`, such as CPUs, that it used from the first of `times` until each of them."""
        grid = times.dt.epoch("s").to_numpy()
        began, ended = (pl.col(edge).dt.epoch("s") - int(grid[0]) for edge in ["began", "ended"])
        # A suspension is spread evenly over its run.
        runs = self.runs().select("top", began, ended, rate=count * pl.col("seconds") / (ended - began)).collect()
        grid = grid - grid[0]
        used = {}
        for (account,), own in runs.sort("top").group_by("top", maintain_order=True):
            # A run adds its rate from its start on, and takes it away again from its end on.
            edges = np.clip(np.concatenate([own["began"], own["ended"]]), 0, grid[-1])
            steps, bins = np.concatenate([own["rate"], -own["rate"]]), np.searchsorted(grid, edges)
            rate, offset = (np.bincount(bins, weights, len(grid)).cumsum() for weights in [steps, steps * edges])
            used[str(account)] = np.maximum(rate * grid - offset, 0) / HOUR
        return used
