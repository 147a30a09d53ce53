{{ config(materialized='view') }}

select * from kmedoids({{ ref('web_responses') }}, k := 3)
