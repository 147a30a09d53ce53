-- A CTE as the source supports every kind of ref() and source(), and `dbt build --empty`.
with responses as (select * from {{ ref('survey') }})

select * from kmedoids('responses', k := 3)
