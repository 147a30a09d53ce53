(SELECT unnest(__cluster_take_${handler}(f.job_ids[1]), max_depth := 2) FROM __cluster_finished f)
