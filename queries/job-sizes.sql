-- Runs, CPU time and waits by size of job, in powers of two
WITH sizes AS (
    SELECT cluster, up_to_cpus, count(*) AS runs, sum(cpu_seconds) / 3600 AS cpu_hours,
        median(wait_seconds) / 60 AS median_wait_minutes
    FROM (SELECT *, CAST(pow(2.0, ceil(log2(greatest(cpus, 1)))) AS BIGINT) AS up_to_cpus FROM runs) AS sized
    GROUP BY cluster, up_to_cpus
    ORDER BY cluster, up_to_cpus
)
SELECT cluster, up_to_cpus, runs, 100.0 * runs / sum(runs) OVER (PARTITION BY cluster) AS runs_percent,
    cpu_hours, 100 * cpu_hours / sum(cpu_hours) OVER (PARTITION BY cluster) AS cpu_percent, median_wait_minutes
FROM sizes
ORDER BY cluster, up_to_cpus
