-- What sfair reads from slurmdbd's database. The dump reader takes the same columns.
-- {cluster} is a cluster's name, and {grain} is hour, day or month.
-- A column that a release lacks is read as NULL; src/source/slurmdb/query.rs lists those.

-- name: clusters
SELECT `name`, `creation_time`, `deleted`, `rpc_version` FROM `cluster_table`;

-- name: tres
SELECT `id`, `type`, `name` FROM `tres_table`;

-- name: qos
SELECT `id`, `name`, `creation_time`, `mod_time`, `deleted`, `flags`, `priority`, `usage_factor`, `usage_thres`,
       `limit_factor`, `grp_jobs`, `grp_jobs_accrue`, `grp_submit_jobs`, `grp_wall`, `grp_tres`, `grp_tres_mins`,
       `grp_tres_run_mins`, `max_jobs_pa`, `max_jobs_per_user`, `max_submit_jobs_pa`, `max_submit_jobs_per_user`,
       `max_wall_duration_per_job`, `max_tres_pa`, `max_tres_pj`, `max_tres_pn`, `max_tres_pu`, `max_tres_mins_pj`,
       `max_tres_run_mins_pa`, `max_tres_run_mins_pu`, `min_tres_pj`, `preempt`, `preempt_mode`,
       `max_jobs_accrue_pa`, `max_jobs_accrue_pu`
FROM `qos_table`;

-- name: changes
SELECT `id`, `timestamp`, `action`, `name`, `actor`, `cluster`, `info` FROM `txn_table`;

-- name: associations
SELECT `id_assoc`, `acct`, `user`, `partition`, `parent_acct`, `creation_time`, `mod_time`, `deleted`, `is_def`,
       `shares`, `priority`, `def_qos_id`, `qos`, `delta_qos`, `grp_jobs`, `grp_jobs_accrue`, `grp_submit_jobs`,
       `grp_wall`, `grp_tres`, `grp_tres_mins`, `grp_tres_run_mins`, `max_jobs`, `max_jobs_accrue`,
       `max_submit_jobs`, `max_wall_pj`, `max_tres_pj`, `max_tres_pn`, `max_tres_mins_pj`, `max_tres_run_mins`
FROM `{cluster}_assoc_table`;

-- name: jobs
SELECT `job_db_inx`, `id_job`, `id_assoc`, `id_qos`, `id_resv`, `id_user`, `id_group`, `id_array_job`,
       `id_array_task`, `array_task_pending`, `array_task_str`, `het_job_id`, `het_job_offset`, `state`,
       `state_reason_prev`, `flags`, `exit_code`, `priority`, `timelimit`, `cpus_req`, `time_submit`,
       `time_eligible`, `time_start`, `time_end`, `time_suspended`, `account`, `partition`, `job_name`, `nodelist`,
       `wckey`, `tres_alloc`, `tres_req`, `qos_req`, `constraints`, `array_max_tasks`, `submit_line`,
       `licenses`, `exclusive`
FROM `{cluster}_job_table`;

-- name: steps
SELECT `job_db_inx`, `id_step`, `state`, `time_start`, `time_end`, `nodes_alloc`, `task_cnt`, `user_sec`, `user_usec`,
       `sys_sec`, `sys_usec`, `tres_usage_in_tot`, `tres_usage_in_max`
FROM `{cluster}_step_table`;

-- name: suspensions
SELECT `job_db_inx`, `time_start`, `time_end` FROM `{cluster}_suspend_table`;

-- name: events
SELECT `node_name`, `time_start`, `time_end`, `state`, `reason`, `cluster_nodes`, `tres` FROM `{cluster}_event_table`;

-- name: reservations
SELECT `id_resv`, `resv_name`, `time_start`, `time_end`, `time_force`, `deleted`, `flags`, `assoclist`, `nodelist`, `tres`
FROM `{cluster}_resv_table`;

-- name: association_rollups
SELECT `id`, `id_tres`, `time_start`, `mod_time`, `alloc_secs` FROM `{cluster}_assoc_usage_{grain}_table`;

-- name: cluster_rollups
SELECT `id_tres`, `time_start`, `mod_time`, `count`, `alloc_secs`, `down_secs`, `pdown_secs`, `idle_secs`,
       `plan_secs`, `resv_secs`, `over_secs`
FROM `{cluster}_usage_{grain}_table`;

-- name: rollup_dates
SELECT `time_start`, `mod_time` FROM `{cluster}_usage_{grain}_table`;
