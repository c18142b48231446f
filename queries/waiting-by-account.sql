-- The accounts whose jobs wait longest, and how many wait long
-- param hours = 1: what counts as a long wait
SELECT cluster, account, count(*) AS runs,
    avg(wait_seconds) / 60 AS mean_minutes,
    median(wait_seconds) / 60 AS median_minutes,
    quantile_cont(wait_seconds, 0.9) / 60 AS p90_minutes,
    100 * avg(CASE WHEN wait_seconds > 3600 * params.hours THEN 1.0 ELSE 0.0 END) AS long_percent
FROM runs CROSS JOIN params
WHERE wait_seconds IS NOT NULL
GROUP BY cluster, account
ORDER BY mean_minutes DESC, cluster, account
