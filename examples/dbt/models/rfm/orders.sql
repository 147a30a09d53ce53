-- Synthetic orders of 2,000 customers, of four types. Replace this model by your own source.
with days as (
    select customer_id, customer_id % 4 + 1 as customer_type, date '2025-01-01' + day::integer as ordered_on,
        md5_number_lower(concat(customer_id, ' ', day)) as random_bits
    from range(2000) customers(customer_id), range(730) days(day)
)

select customer_id, ordered_on, [20, 150, 30, 90][customer_type] * (50 + random_bits // 1000 % 100) / 100 as amount
from days
where random_bits % 1000 < [4, 8, 40, 80][customer_type]
