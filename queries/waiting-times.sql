-- Percentiles of the wait from eligible to start, by partition and QOS
SELECT cluster, partition, qos, count(*) AS runs,
    median(wait_seconds) / 60 AS median_minutes,
    quantile_cont(wait_seconds, 0.9) / 60 AS p90_minutes,
    quantile_cont(wait_seconds, 0.99) / 60 AS p99_minutes,
    max(wait_seconds) / 60 AS longest_minutes
FROM runs
WHERE wait_seconds IS NOT NULL
GROUP BY cluster, partition, qos
ORDER BY cluster, partition, qos
