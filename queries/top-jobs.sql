-- The jobs with the most CPU time, an array as one
-- param top = 10: how many jobs
WITH totals AS (
    SELECT cluster, job, account, user, min(job_name) AS job_name, min(start) AS first_start,
        count(*) AS runs, sum(cpu_seconds) / 3600 AS cpu_hours, sum(gpu_seconds) / 3600 AS gpu_hours
    FROM (SELECT *, coalesce(array_job_id, job_id) AS job FROM runs) AS named
    GROUP BY cluster, job, account, user
    ORDER BY cpu_hours DESC, cluster, job
), ranked AS (
    SELECT *, row_number() OVER () AS place FROM totals
)
SELECT cluster, job AS job_id, account, user, job_name, first_start, runs, cpu_hours, gpu_hours
FROM ranked CROSS JOIN params
WHERE place <= params.top
ORDER BY place
