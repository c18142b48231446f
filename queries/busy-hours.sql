-- Runs and their waits, by the hour of the day in which they were submitted
SELECT cluster, hour, count(*) AS runs, avg(wait_seconds) / 60 AS mean_wait_minutes
FROM (SELECT *, extract(hour FROM submit) AS hour FROM runs) AS timed
WHERE wait_seconds IS NOT NULL
GROUP BY cluster, hour
ORDER BY cluster, hour
