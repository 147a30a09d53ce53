-- Fails with the clusters that the stored model no longer describes.
select * from {{ ref('rfm_drift') }}
where psi > {{ var('max_psi') }}
    or outlier_share > {{ var('max_outlier_share') }}
    or unassigned_share > {{ var('max_unassigned_share') }}
