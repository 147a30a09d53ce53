{{ config(materialized='view') }}

with responses as (select * from {{ ref('web_responses') }})

select * from kmedoids('responses', k := 3)
