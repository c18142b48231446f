-- The users with the most CPU time
-- param top = 10: how many users
WITH totals AS (
    SELECT cluster, user, count(*) AS runs, sum(cpu_seconds) / 3600 AS cpu_hours, sum(gpu_seconds) / 3600 AS gpu_hours
    FROM runs
    GROUP BY cluster, user
    ORDER BY cpu_hours DESC, cluster, user
), ranked AS (
    SELECT *, row_number() OVER () AS place, 100 * cpu_hours / sum(cpu_hours) OVER (PARTITION BY cluster) AS cpu_percent
    FROM totals
)
SELECT cluster, user, runs, cpu_hours, gpu_hours, cpu_percent
FROM ranked CROSS JOIN params
WHERE place <= params.top
ORDER BY place
