-- Requested against used time in completed runs, by user
SELECT cluster, user, count(*) AS runs,
    sum(time_limit_seconds) / 3600.0 AS requested_hours,
    sum(elapsed_seconds) / 3600 AS used_hours,
    100 * sum(elapsed_seconds) / sum(time_limit_seconds) AS used_percent,
    100 * median(elapsed_seconds / time_limit_seconds) AS median_used_percent
FROM runs
WHERE state = 'COMPLETED' AND time_limit_seconds > 0
GROUP BY cluster, user
ORDER BY used_percent, cluster, user
