with rfm as (select * from {{ ref('rfm') }}),

customers as (select * from rfm where month = '{{ var("month") }}'),

model as (select * from {{ ref('rfm_model') }})

select * from cluster_drift('customers', 'model')
