select * from kmedoids({{ ref('survey') }}, k := 3)
