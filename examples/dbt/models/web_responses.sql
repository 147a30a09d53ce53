{{ config(materialized='ephemeral') }}

select * from {{ ref('survey') }} where channel = 'web'
