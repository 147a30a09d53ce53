select * from kmedoids({{ ref('web_responses') }}, k := 3)
