with segments as (select * from {{ ref('rfm_segments') }}),

previous_month as (select * from segments where month = date '{{ var("month") }}' - interval 1 month),

current_month as (select * from segments where month = '{{ var("month") }}')

select * from cluster_migration('previous_month', 'current_month', 'customer_id')
