ORDER BY __cluster_position ASC
