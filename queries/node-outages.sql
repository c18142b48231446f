-- The time for which each node was down or drained, by reason
WITH clipped AS (
    SELECT cluster, node, reason,
        extract(epoch FROM least(coalesce("end", window_to), window_to))
            - extract(epoch FROM greatest(start, window_from)) AS seconds
    FROM events JOIN clusters USING (cluster)
    WHERE node <> ''
)
SELECT cluster, node, reason, count(*) AS outages, sum(seconds) / 3600.0 AS down_hours
FROM clipped
WHERE seconds > 0
GROUP BY cluster, node, reason
ORDER BY down_hours DESC, cluster, node, reason
