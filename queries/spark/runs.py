"""The executors' part of the job: what each run held, who pays for it, and what it adds to a counter."""

import json
from itertools import pairwise
from typing import Any

from cluster import NEVER, Bin, Cluster, Json
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, StructType

PAYER = "struct<account: string, user: string, partition: string>"


def small(rows: list[Any], columns: str) -> DataFrame:
    """A table that the driver makes and every executor gets. It travels as JSON, so that executors need no Python."""
    kind = ArrayType(StructType.fromDDL(columns))
    parsed = F.from_json(F.lit(json.dumps(named(rows, kind))), kind, {"mode": "FAILFAST"})
    return F.broadcast(SparkSession.active().range(0, 1, 1, 1).select(F.inline(parsed)))


def named(value: Any, kind: DataType) -> Any:
    """`value`, with each tuple that stands for a struct as a dict."""
    if isinstance(kind, ArrayType):
        return [named(item, kind.elementType) for item in value]
    if isinstance(kind, StructType) and value is not None:
        return {field.name: named(item, field.dataType) for field, item in zip(kind.fields, value, strict=True)}
    return value


def held(jobs: DataFrame, clusters: list[Cluster]) -> DataFrame:
    """The runs that held resources for more than zero seconds, from `began` to `ended`."""
    jobs = jobs.withColumns({name: F.unix_seconds(name) for name in ["submit", "start", "end"]})
    resizes = jobs.where("state = 'RESIZING'").select("cluster", "job_id", F.col("end").alias("submit"), F.lit(True).alias("resized"))
    runs = (
        jobs.where("start IS NOT NULL AND tres_alloc <> ''")
        .join(F.broadcast(resizes.distinct()), ["cluster", "job_id", "submit"], "left")
        # After a resize, the new row's start can revert to the job's first. It really begins at its submit time.
        .withColumn("resumed", F.expr("coalesce(resized, false)"))
        .withColumn("began", F.expr("if(resumed, greatest(submit, start), start)"))
    )
    return with_end(runs, clusters).where("ended > began")


def with_end(runs: DataFrame, clusters: list[Cluster]) -> DataFrame:
    """Adds `ended`. An open run ends at the as-of time, or else when Slurm must have killed it."""
    facts = small(
        [(cluster.name, cluster.as_of, cluster.outages, list(cluster.time_limits())) for cluster in clusters],
        "cluster string, as_of long, outages array<struct<since: long, until: long>>, limits array<struct<name: string, max_time: long, grace: long>>",
    )
    since, until = "cast(split_part(pair, '-', 1) AS long)", f"coalesce(try_cast(split_part(pair, '-', 2) AS long), {NEVER})"
    # A job's time does not run while it is suspended, and no job is killed while slurmctld is down.
    resumed = f"""if(suspensions = '', killed + coalesce(suspended_seconds, 0),
        aggregate(split(suspensions, ','), killed, (time, pair) -> if({since} < time, time + {until} - {since}, time)))"""
    spared = "get(filter(outages, outage -> outage.since < killed AND killed < outage.until), 0).until + own.grace"
    return (
        runs.join(facts, "cluster")
        .withColumn("own", F.expr("filter(limits, it -> it.name IS NULL OR it.name = partition)[0]"))
        .withColumn("killed", F.expr("began + coalesce(time_limit_seconds, own.max_time) + own.grace"))
        .withColumn("killed", F.expr(resumed))
        .withColumn("ended", F.coalesce("end", F.expr(f"least(as_of, coalesce({spared}, killed))")))
    )


def with_payer(runs: DataFrame, clusters: list[Cluster]) -> DataFrame:
    """Adds `payer`: the association with the run's id, or else the one that Slurm would choose by name."""
    ids = [(cluster.name, id, key) for cluster in clusters for id, key in cluster.by_id.items()]
    runs = runs.join(small(ids, f"cluster string, assoc_id long, by_id {PAYER}"), ["cluster", "assoc_id"], "left")
    keys = [(cluster.name, *key, key) for cluster in clusters for key in cluster.histories]
    known = small(keys, f"cluster string, account string, user string, partition string, named {PAYER}")
    names = ["cluster", "account", "user", "partition"]
    for used, alias in [(4, "by_partition"), (3, "by_user"), (2, "by_account")]:
        candidates = known.where(F.concat(F.lit(""), *names[used:]) == "").select(*names[:used], F.col("named").alias(alias))
        runs = runs.join(candidates, names[:used], "left")
    # Where associations are not enforced, a job can run without one, and no one is charged.
    return runs.withColumn("payer", F.expr("if(assoc_id <=> 0, null, coalesce(by_id, by_partition, by_user, by_account))"))


def billing_terms(weights: dict[str, float], flags: list[str]) -> list[tuple[str, float, bool]]:
    """Each TRES, its weight, and whether it counts only if it is the largest such term."""
    gres_is_summed = "MAX_TRES_GRES" in flags
    takes_largest = gres_is_summed or "MAX_TRES" in flags
    return [
        (name, float(weight), takes_largest and (name in ["cpu", "mem", "node"] or (name.startswith("gres/") and not gres_is_summed)))
        for name, weight in weights.items()
        if name != "billing"
    ]


def with_rate(runs: DataFrame, clusters: list[Cluster]) -> DataFrame:
    """Adds `rate`: the billing with its fraction, or Slurm's stored integer where the known weights do not give that."""
    prices = [
        (cluster.name, name, since, until, billing_terms(partition["billing_weights"], era["value"]["flags"]))
        for cluster in clusters
        for era, (since, until) in zip(cluster.eras, stretches(cluster.eras), strict=True)
        for name, partition in era["value"]["partitions"].items()
        if partition["billing_weights"]
    ]
    terms = "array<struct<name: string, weight: double, competes: boolean>>"
    priced = small(prices, f"price_cluster string, price_partition string, since long, until long, terms {terms}")
    term = "term.weight * coalesce(cast(tres[term.name] AS long), 0)"
    weighted = f"""aggregate(terms, 0D, (largest, term) -> if(term.competes, greatest(largest, {term}), largest))
        + aggregate(terms, 0D, (total, term) -> if(term.competes, total, total + {term}))"""
    # Slurm sums the terms in another order, which can land on the other side of a whole number.
    differs = "computed < billing - 1e-9 OR computed >= billing + 1 + 1e-9 OR computed = billing + 1"
    return (
        runs.join(priced, F.expr("cluster = price_cluster AND partition = price_partition AND since <= began AND began < until"), "left")
        .withColumn("tres", F.expr("str_to_map(tres_alloc, ',', '=')"))
        .withColumn("computed", F.expr(f"if(terms IS NULL, cpus, {weighted})"))
        .withColumn("rate", F.expr(f"if({differs}, billing, computed)"))
    )


def stretches(history: list[Json]) -> list[tuple[int, int]]:
    """From when until when each row holds. The earliest also stands for all time before it."""
    return list(pairwise([-NEVER, *(row["valid_from"] for row in history[1:]), NEVER]))


def wall_time(runs: DataFrame, windows: dict[str, tuple[int, int]]) -> DataFrame:
    """What `sfair usage` counts, for each payer: wall time within the window, less suspension."""
    edges = small([(name, *window) for name, window in windows.items()], "cluster string, window_from long, window_to long")
    clipped = """greatest(0, least(stop, coalesce(try_cast(split_part(pair, '-', 2) AS long), stop))
        - greatest(go, cast(split_part(pair, '-', 1) AS long)))"""
    # sacct gives only the total, which is then spread evenly.
    suspended = f"""if(suspensions = '', cast(coalesce(suspended_seconds, 0) AS double) * (stop - go) / (ended - began),
        aggregate(split(suspensions, ','), 0L, (total, pair) -> total + {clipped}))"""
    return (
        runs.join(edges, "cluster")
        .withColumns({"go": F.greatest("began", "window_from"), "stop": F.least("ended", "window_to")})
        .where("stop > go")
        .withColumn("seconds", F.expr(f"greatest(0D, stop - go - {suspended})"))
        .groupBy("cluster", "payer")
        .agg(
            F.expr("count(*) AS runs"),
            F.expr("sum(cpus * seconds) AS cpu_seconds"),
            F.expr("sum(gpus * seconds) AS gpu_seconds"),
            F.expr("sum(if(billing > 0, billing, floor(rate)) * seconds) AS billing_seconds"),
        )
    )


def charges(runs: DataFrame, bins: dict[str, list[Bin]], qos: dict[tuple[str, str], list[Json]]) -> DataFrame:
    """What each payer was charged within each bin, valued at the bin's end."""
    slices = with_usage_factor(within_bins(runs.where("payer IS NOT NULL"), bins), qos).where("go < stop")
    last, earlier = charge(F.col("bin_end") - F.col("go"), F.col("bin_end") - F.col("stop"))
    price = F.col("rate") * F.coalesce("factor", F.lit(1.0))
    is_fresh = F.col("stop") == F.col("bin_end")
    return slices.groupBy("cluster", "bin", "payer").agg(
        F.sum(price * (earlier + F.when(is_fresh, 0.0).otherwise(last))).alias("settled"),
        F.sum(price * F.when(is_fresh, last).otherwise(0.0)).alias("fresh"),
    )


def last_tick(time: str) -> str:
    return f"({time} - pmod({time} - bin_end, period))"


def within_bins(runs: DataFrame, bins: dict[str, list[Bin]]) -> DataFrame:
    """A row for each run and each bin that it overlaps, with the part from `go` to `stop` that outlives the bin's resets."""
    numbered = [(name, index, stretch) for name, own in bins.items() for index, stretch in enumerate(own)]
    reset = "struct<first_surviving_end: long, counted_from: long>"
    all_bins = small(
        [(name, index, stretch.start, stretch.end, stretch.period, stretch.log_decay, stretch.reset) for name, index, stretch in numbered],
        f"cluster string, bin int, bin_start long, bin_end long, period long, log_decay double, bin_reset {reset}",
    )
    particular = small(
        [
            (name, index, key, stretch.reset_of(key), *stretch.handovers.get(key, (None, None)))
            for name, index, stretch in numbered
            for key in {*stretch.own_resets, *stretch.handovers}
        ],
        f"cluster string, bin int, payer {PAYER}, own_reset {reset}, deleted long, heir {PAYER}",
    )
    # slurmctld still knows a resized job by its first start, so it charges the whole period of the resize.
    began = f"if(resumed, {last_tick('began')}, began)"
    return (
        runs.join(all_bins, "cluster")
        .where("began < bin_end AND ended > bin_start")
        .join(particular, ["cluster", "bin", "payer"], "left")
        .withColumn("reset", F.coalesce("own_reset", "bin_reset"))
        .where("reset IS NULL OR ended >= reset.first_surviving_end")
        .withColumn("go", F.expr(f"greatest({began}, bin_start, reset.counted_from)"))
        .withColumn("stop", F.least("ended", "bin_end"))
        .withColumn("payer", F.expr("if(ended <= deleted, heir, payer)"))
    )


def with_usage_factor(slices: DataFrame, qos: dict[tuple[str, str], list[Json]]) -> DataFrame:
    """Cuts each row where its QOS's usage factor changed, which takes effect from the tick before."""
    rows: list[tuple[str, str, int, int, float]] = []
    for names, history in qos.items():
        steps = history[:1] + [row for before, row in pairwise(history) if row["usage_factor"] != before["usage_factor"]]
        rows += [(*names, *stretch, step["usage_factor"]) for step, stretch in zip(steps, stretches(steps), strict=True)]
    factors = small(rows, "cluster string, qos string, factor_from long, factor_until long, factor double")
    return (
        slices.join(factors, ["cluster", "qos"], "left")
        .where("factor IS NULL OR factor_from < stop")
        .withColumn("go", F.expr(f"greatest(go, {last_tick('factor_from')})"))
        .withColumn("stop", F.expr(f"if(factor_until < stop, {last_tick('factor_until')}, stop)"))
    )


def charge(began: Column, ended: Column) -> tuple[Column, Column]:
    """What a rate of 1 has left on the counter, from its last slice and from those before. Times are seconds before the bin's end.

    slurmctld decays every counter once a period, and charges each running job for the seconds since. That is a geometric series.
    """
    period, log_decay = F.col("period"), F.col("log_decay")

    def decay(seconds: Column) -> Column:
        return F.exp(log_decay * seconds)

    def charged(seconds: Column) -> Column:
        return seconds * decay(seconds)

    # The ticks that close the first and the last slice.
    first, last = (began - 1) - (began - 1) % period, ended - ended % period
    # A job that ends between ticks is charged at once, and then takes the next tick's whole decay.
    final = charged(F.least(began, last + period) - ended) * decay(F.when(ended == last, last).otherwise(last + period))
    series = (decay(last + period) - decay(first)) / (1 - decay(period))
    between = F.when(log_decay == 0, (first - last) / period - 1).otherwise(series)
    return final, F.when(first > last, charged(began - first) * decay(first) + charged(period) * between).otherwise(0.0)
