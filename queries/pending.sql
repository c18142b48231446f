-- The jobs that were waiting when the data was taken, by account and reason
SELECT cluster, account, reason, sum(greatest(coalesce(array_pending, 1), 1)) AS jobs,
    max(extract(epoch FROM as_of) - extract(epoch FROM submit)) / 3600.0 AS longest_hours
FROM jobs JOIN clusters USING (cluster)
WHERE start IS NULL AND "end" IS NULL
GROUP BY cluster, account, reason
ORDER BY jobs DESC, cluster, account, reason
