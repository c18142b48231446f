-- Whether slurmdbd still writes to the database. Each query gives one number.
-- The signs of life are asked for in this order, until one is recent. Their ? is the present time.

-- name: sign
SELECT MAX(`hourly_rollup`) FROM `{cluster}_last_ran_table` WHERE `hourly_rollup` <= ?;

-- name: sign
SELECT MAX(`time_end`) FROM `{cluster}_job_table` WHERE `time_end` <= ?;

-- name: sign
SELECT MAX(GREATEST(`time_submit`, `time_start`, `mod_time`)) FROM `{cluster}_job_table`
WHERE `time_end` = 0 AND GREATEST(`time_submit`, `time_start`, `mod_time`) <= ?;

-- name: sign
SELECT MAX(GREATEST(`time_start`, `mod_time`)) FROM `{cluster}_usage_hour_table`
WHERE GREATEST(`time_start`, `mod_time`) <= ?;

-- name: sign
SELECT MAX(GREATEST(`time_start`, `time_end`)) FROM `{cluster}_event_table` WHERE GREATEST(`time_start`, `time_end`) <= ?;

-- name: sign
SELECT MAX(`timestamp`) FROM `txn_table` WHERE `timestamp` <= ?;

-- How many rollups have run since a time.
-- name: rollups_since
SELECT COUNT(DISTINCT `mod_time`) FROM `{cluster}_usage_hour_table` WHERE `mod_time` > ?;

-- The other clients that could write to the database. Without the PROCESS privilege, the server lists only our own user's.
-- name: other_clients
SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE `DB` = DATABASE() AND `ID` <> CONNECTION_ID() AND NOT @@read_only;
