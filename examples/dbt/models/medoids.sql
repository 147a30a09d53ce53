-- The medoid of each cluster: the respondent who represents that segment.
select * exclude (is_medoid, distance) from {{ ref('segments') }} where is_medoid order by cluster
