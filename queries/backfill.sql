-- How much the backfill scheduler starts, by partition
SELECT cluster, partition, count(*) AS runs,
    100 * avg(CASE WHEN backfilled THEN 1.0 ELSE 0.0 END) AS backfilled_runs_percent,
    sum(cpu_seconds) / 3600 AS cpu_hours,
    100 * sum(CASE WHEN backfilled THEN cpu_seconds ELSE 0.0 END) / sum(cpu_seconds) AS backfilled_cpu_percent
FROM runs
WHERE backfilled IS NOT NULL
GROUP BY cluster, partition
ORDER BY cluster, partition
