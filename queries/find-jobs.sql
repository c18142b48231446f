-- The jobs with an id or a name
-- param job: a job's id, an array's id, or a whole job name
SELECT cluster, job_label, job_name, account, user, partition, state, submit, start, "end", cpus, gpus
FROM jobs CROSS JOIN params
WHERE job_name = params.job OR job_label = params.job
    OR CAST(job_id AS TEXT) = params.job OR CAST(array_job_id AS TEXT) = params.job
ORDER BY cluster, job_id, submit
