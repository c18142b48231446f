-- GPU time by account and user, and the CPU time held beside it
SELECT cluster, account, user, count(*) AS runs, sum(gpu_seconds) / 3600 AS gpu_hours, sum(cpu_seconds) / 3600 AS cpu_hours,
    max(gpus) AS most_gpus
FROM runs
WHERE gpus > 0
GROUP BY cluster, account, user
ORDER BY gpu_hours DESC, cluster, account, user
