-- CPU time in runs that failed, timed out or ran out of memory, by account
WITH totals AS (
    SELECT cluster, account, sum(cpu_seconds) / 3600 AS cpu_hours,
        sum(CASE WHEN state = 'FAILED' THEN cpu_seconds ELSE 0.0 END) / 3600 AS failed_hours,
        sum(CASE WHEN state = 'TIMEOUT' THEN cpu_seconds ELSE 0.0 END) / 3600 AS timeout_hours,
        sum(CASE WHEN state = 'OUT_OF_MEMORY' THEN cpu_seconds ELSE 0.0 END) / 3600 AS out_of_memory_hours,
        sum(CASE WHEN state IN ('NODE_FAIL', 'BOOT_FAIL') THEN cpu_seconds ELSE 0.0 END) / 3600 AS node_fail_hours
    FROM runs
    GROUP BY cluster, account
), lost AS (
    SELECT *, failed_hours + timeout_hours + out_of_memory_hours + node_fail_hours AS lost_hours FROM totals
)
SELECT cluster, account, failed_hours, timeout_hours, out_of_memory_hours, node_fail_hours, lost_hours,
    100 * lost_hours / cpu_hours AS lost_percent
FROM lost
WHERE lost_hours > 0
ORDER BY lost_hours DESC, cluster, account
