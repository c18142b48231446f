-- Each change to an association's shares, and who made it
WITH states AS (
    SELECT cluster, valid_from, account, user, partition, actor,
        coalesce(CAST(shares AS TEXT), 'parent') AS new_shares
    FROM associations
), steps AS (
    SELECT *, lag(new_shares) OVER (PARTITION BY cluster, account, user, partition ORDER BY valid_from) AS old_shares
    FROM states
)
SELECT cluster, valid_from AS "time", account, user, partition, old_shares, new_shares, actor
FROM steps JOIN clusters USING (cluster)
WHERE old_shares <> new_shares AND valid_from >= window_from AND valid_from <= window_to
ORDER BY "time", cluster, account, user, partition
