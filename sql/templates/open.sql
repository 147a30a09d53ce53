-- The lag keeps the job id's Arrow buffer alive until the query ends. Its release then cancels and frees the job.
__cluster_job AS MATERIALIZED (SELECT [lag(__cluster_open_job(${call}), 0) OVER ()] AS job_ids ${optional_tables})
