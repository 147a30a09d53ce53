-- The stored model. A build fits it only while the table is empty, and replaces it only under the variable `refit`.
{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='method', full_refresh=false) }}

with rfm as (select * from {{ ref('rfm') }}),

{% if is_incremental() and var('refit', false) %}
customers as (select * from rfm where month = '{{ var("month") }}'),

stored as (select * from {{ this }})

select * from cluster_refit('customers', 'stored')
{% else %}
customers as (
    select * from rfm
    where month = '{{ var("training_month") }}'
    {% if is_incremental() %} and not exists (from {{ this }}) {% endif %}
)

select * from cluster_model(
    'customers', method := 'kmeans', k := 4, columns := ['recency', 'frequency', 'spend'], transform := 'log'
)
{% endif %}
