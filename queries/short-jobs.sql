-- The users who load the scheduler with very short jobs
-- param minutes = 5: what counts as short
WITH totals AS (
    SELECT cluster, user, count(*) AS runs,
        sum(CASE WHEN elapsed_seconds < 60 * params.minutes THEN 1 ELSE 0 END) AS short_runs
    FROM runs CROSS JOIN params
    WHERE "end" IS NOT NULL
    GROUP BY cluster, user
)
SELECT *, 100.0 * short_runs / runs AS short_percent
FROM totals
WHERE short_runs > 0
ORDER BY short_runs DESC, cluster, user
