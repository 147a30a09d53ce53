{{ config(materialized='view') }}

select * from kmedoids({{ ref('survey') }}, k := 3)
