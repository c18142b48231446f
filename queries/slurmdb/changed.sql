-- The conditions of an incremental pull. Each ? takes a whole number or a list of them.
-- No release indexes a job's mod_time, and several changes do not set it, so none of these uses it.

-- name: open
`time_end` = 0;

-- name: ended_since
`time_end` >= ?;

-- name: ended_at
`time_end` = ?;

-- The open rows have been read already. The + 0 keeps the server to the primary key.
-- name: keys_between
`job_db_inx` BETWEEN ? AND ? AND `time_end` + 0 <> 0;

-- name: steps_between
`job_db_inx` BETWEEN ? AND ?;

-- name: keys
`job_db_inx` IN (?);

-- name: job_ids
`id_job` IN (?);

-- name: changes_after
`id` > ?;

-- name: open_or_ended_since
`time_end` = 0 OR `time_end` >= ?;

-- name: rolled_since
`mod_time` > ? OR (`mod_time` = ? AND `time_start` > ?);

-- 22.05 indexes the rollups by time_start, and later releases by mod_time.
-- name: started_since
`time_start` >= ? AND `mod_time` >= ?;
