-- One row per month and customer with an order in the 12 months before it.
with months as (
    select unnest(generate_series(date '{{ var("training_month") }}', date '{{ var("month") }}', interval 1 month))::date as month
),

orders as (select * from {{ ref('orders') }})

select month, customer_id, month - max(ordered_on) as recency, count(*) as frequency,
    sum(amount::decimal(18, 2))::double as spend
from months
join orders on ordered_on < month and ordered_on >= month - interval 12 months
group by month, customer_id
