with rfm as (select * from {{ ref('rfm') }}),

model as (select * from {{ ref('rfm_model') }})

select month, customer_id, cluster, name, recency, frequency, spend
from cluster_predict('rfm', 'model')
left join cluster_names('model') using (cluster)
