-- As in job.sql, the source is a pipeline of its own and has a list column, which keeps the source order.
WITH ${open_model}, ${source},
__cluster_predictor AS (
    SELECT __cluster_bind_predict(m.model, {'probabilities': "probabilities", 'weight': "weight"}) AS model_id
    FROM __cluster_model m
)
-- The pattern selects and renames the result columns that the arguments ask for.
SELECT COLUMNS(concat(
    '^__cluster_result_(cluster|distance|outlier_score',
    CASE WHEN TRY_CAST("probabilities" AS BOOLEAN) THEN '|probability|probabilities' END,
    CASE WHEN "weight" IS NOT NULL THEN '|row_weight' END,
    ')$'
)) AS '\1', unnest(__cluster_row)
FROM (
    SELECT p.__cluster_result.cluster AS __cluster_result_cluster,
        p.__cluster_result.distance AS __cluster_result_distance,
        p.__cluster_result.outlier_score AS __cluster_result_outlier_score,
        p.__cluster_result['probability'] AS __cluster_result_probability,
        p.__cluster_result['probabilities'] AS __cluster_result_probabilities,
        p.__cluster_result.row_weight AS __cluster_result_row_weight,
        p.__cluster_row
    FROM (
        SELECT __cluster_predict(m.model_id + s.__cluster_list[1], s.__cluster_row) AS __cluster_result, s.__cluster_row
        FROM (
            SELECT struct_pack(*COLUMNS(lambda __column: __column NOT IN ('__cluster_placeholder', '__cluster_position')))
                AS __cluster_row, [__cluster_placeholder] AS __cluster_list
            FROM __cluster_source
        ) s, __cluster_predictor m
    ) p
    WHERE error(p.__cluster_result.error) IS NULL
)
