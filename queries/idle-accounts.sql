-- Accounts in and below which nothing has run lately
-- param days = 30: how long before the window's end the last run ended
WITH own AS (
    SELECT cluster, account, max(least(counted_end, window_to)) AS last_run
    FROM runs JOIN clusters USING (cluster)
    GROUP BY cluster, account
), latest AS (
    SELECT cluster, ancestor, max(last_run) AS last_run
    FROM own JOIN ancestors USING (cluster, account)
    GROUP BY cluster, ancestor
), accounts AS (
    SELECT tree.cluster, account, parent, shares, last_run,
        (extract(epoch FROM window_to) - extract(epoch FROM last_run)) / 86400.0 AS idle_days
    FROM tree
    JOIN clusters ON clusters.cluster = tree.cluster
    LEFT JOIN latest ON latest.cluster = tree.cluster AND latest.ancestor = tree.account
    WHERE user = '' AND parent <> ''
)
SELECT cluster, account, parent, shares, last_run, idle_days
FROM accounts CROSS JOIN params
WHERE last_run IS NULL OR idle_days >= params.days
ORDER BY last_run NULLS FIRST, cluster, account
