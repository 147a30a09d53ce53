"""Descriptions of positional arguments and result columns, from which docs/reference.md is generated.

A named argument is described by its `Parameter`, a method's own columns by its `column_descriptions`, and a model
table's columns by docs/model-format.md.
"""

# By the names in `SqlFunction.required`.
POSITIONAL_ARGUMENTS = {
    "source": "The name of a table, view, CTE, registered data frame or file.",
    "result": "The name of a source that has a column of cluster labels.",
    "model": "The name of a source that holds a model table.",
    "names": "A MAP from cluster numbers to names, or a list of names for 1, 2, .... NULL removes a stored name.",
    "clusters": "The numbers of the clusters to merge, or a list of such lists. Each group keeps its lowest number.",
    "before": "The name of the earlier source, with a key and a column of cluster labels.",
    "after": "The name of the later source, with the same columns.",
    "key": "The column, or a list of columns, that identifies a row in both sources.",
    "a": "A label of any type.",
    "b": "The same row's label in the other labeling.",
}

# These apply to every function that does not describe the same name in FUNCTION_COLUMNS.
COMMON_COLUMNS = {
    "cluster": "The cluster's number or label.",
    "row_weight": "The row's weight.",
    "probability": "The row's membership probability in its cluster.",
    "probabilities": "The row's membership probability in each cluster, by cluster number.",
    "k": "The number of clusters.",
    "negative_share": "The share of rows whose silhouette is negative.",
    "min_silhouette": "The lowest silhouette of a row.",
    "calinski_harabasz": "The variance ratio criterion. Higher is better; infinite without within-cluster variance.",
    "davies_bouldin": "The Davies-Bouldin index. Lower is better; infinite if two clusters have the same mean.",
    "r_squared": "The between-cluster share of the total sum of squares.",
    "rmsstd": "The pooled within-cluster standard deviation of the non-constant features.",
}

# The columns that every clustering method returns.
FIT_COLUMNS = {
    "cluster": "The cluster, numbered from 1 by descending size. 0 is noise, and NULL is a skipped row.",
    "is_medoid": "True for one row of each cluster: its medoid, or the row nearest to its center.",
    "distance": "The distance to the cluster's center, in the fit's metric and scale. It is never squared.",
    "silhouette": "The row's silhouette, from -1 to 1. It is 0 in a singleton cluster, and NULL with one cluster.",
}

_KEY_TYPE = "It has the key's type."

FUNCTION_COLUMNS = {
    "cluster_features": {
        "column_name": "The source column.",
        "used": "Whether a fit with these arguments uses it as a feature.",
        "kind": "How its values are interpreted.",
        "reason": "Why it is used or excluded.",
    },
    "hclust_tree": {
        "step": "The merge's number, from 1.",
        "left_node": "One merged node. The n clustered rows are 0 to n - 1 in source order; step s creates n + s - 1.",
        "right_node": "The other merged node.",
        "height": "The linkage distance between the two nodes.",
        "size": "The number of rows in the new node.",
        "ssw_increase": "Under Ward linkage, the increase in the within-cluster sum of squares.",
        "left_key": f"The key of `left_node`, if that is a row. {_KEY_TYPE}",
        "right_key": f"The key of `right_node`, if that is a row. {_KEY_TYPE}",
    },
    "cluster_distances": {
        "row_a": "The first row's position in the source, from 1.",
        "row_b": "The second row's position, which is greater.",
        "distance": "Their distance. NULL if a fit would skip either row for its missing values.",
        "key_a": f"The first row's key. {_KEY_TYPE}",
        "key_b": f"The second row's key. {_KEY_TYPE}",
    },
    "cluster_sweep": {
        "cost": "The method's objective: the sum of distances, squared for Euclidean k-means and Ward.",
        "cost_reduction": "The relative decrease in `cost` from the previous row.",
        "silhouette": "The mean silhouette.",
        "semipartial_r_squared": "The gain in `r_squared` over k - 1 clusters. Except for hierarchical methods, NULL "
        "if k - 1 is neither swept nor 1.",
        "height": "For hierarchical methods, the height of the merge that leaves k - 1 clusters.",
        "smallest_cluster": "The row count of the smallest cluster, including incomplete rows.",
        "is_elbow": "True for the k whose cost is farthest below the line from the first cost to the last, if any is.",
        "is_best": "True for the smallest k with the highest mean silhouette, or for a mixture with the lowest BIC. "
        "A k with a cluster under 1% of the rows has the best silhouette only if every k has one.",
    },
    "cluster_auto": FIT_COLUMNS,
    "cluster_candidates": {
        "method": "The method's function.",
        "score": "Ranks the candidates of one `structure`, highest first. NULL if the candidate is not eligible.",
        "silhouette": "The mean silhouette, in the candidate's own metric and scale.",
        "separation": "The depth of the shallowest density valley between two clusters, from 0 (none) to 1 (a gap).",
        "stability": "The clusters' mean Jaccard similarity to their best matches in bootstrap fits. NULL for a "
        "mixture that lost before all of those fits.",
        "smallest_share": "The weighted share of the smallest cluster.",
        "structure": "'natural' for separated groups, 'continuum' for slices of dependent columns, or else 'none'.",
        "is_best": "True for the candidate that `cluster_auto` fits.",
        "sql": "The query that fits the candidate to all rows.",
    },
    "cluster_stability": {
        "cluster": "The number that the method gives the cluster with the same arguments.",
        "jaccard": "The mean, over the bootstrap samples, of its Jaccard similarity to the best-matching cluster.",
    },
    "cluster_summary": {
        "cluster": "The label. A last row with NULL counts the unlabeled rows.",
        "size": "The row count.",
        "share": "The weighted share of all rows.",
        "avg_distance": "The mean of the fit's `distance`.",
        "max_distance": "The maximum of the fit's `distance`.",
        "avg_silhouette": "The mean of the fit's `silhouette`.",
    },
    "cluster_profile": {
        "variable": "The source column.",
        "medoid": "The medoid's value.",
        "mean": "The mean in the cluster.",
        "median": "The median in the cluster.",
        "sd": "The standard deviation in the cluster.",
        "q1": "The first quartile in the cluster, interpolated as by `quantile_cont`.",
        "q3": "The third quartile in the cluster.",
        "overall_mean": "The mean of all labeled rows.",
        "overall_median": "The median of all labeled rows.",
        "overall_sd": "The standard deviation of all labeled rows.",
        "standardized_mean": "(`mean` - `overall_mean`) / `overall_sd`.",
        "eta_squared": "The between-cluster share of the variable's variance, as in a one-way ANOVA.",
        "rows": "The number of rows with a value, or with the level.",
        "level": "A categorical variable's level. Its rows have the following columns instead of the numeric ones.",
        "level_share": "The level's share in the cluster.",
        "overall_share": "The level's share in all labeled rows.",
        "is_medoid_level": "Whether the medoid has this level.",
        "cramers_v": "Cramér's V between the variable and the clusters, from 0 to 1.",
    },
    "cluster_score": {
        "rows": "The number of scored rows.",
        "features": "The number of features.",
        "silhouette": "The mean silhouette under `metric`. Higher is better.",
        "silhouette_is_exact": "False if the silhouettes were estimated from a sample.",
        "within_ss": "The within-cluster sum of squares.",
        "between_ss": "The between-cluster sum of squares.",
    },
    "cluster_silhouette": {
        "silhouette": FIT_COLUMNS["silhouette"],
        "neighbor": "The label of the nearest other cluster.",
    },
    "cluster_map": {
        "map_x": "The first principal coordinate, in the metric's units.",
        "map_y": "The second principal coordinate.",
    },
    "cluster_predict": {
        "cluster": "The model's cluster for the row.",
        "distance": FIT_COLUMNS["distance"],
        "outlier_score": "The weighted share of the cluster's training rows that are no farther from its center.",
    },
    "cluster_crosstab": {
        "variable": "The source column.",
        "level": "A category's level, `'true'` for a boolean or checkbox, and NULL for a number.",
        "value": "The mean in the cluster or, with a `level`, its share. Ordinal answers count from 1.",
        "overall": "The same in all clusters together.",
        "index": "100 * `value` / `overall`. NULL for dates, and for variables with negative values.",
        "effect_size": "The correlation, from -1 to 1, of membership in the cluster with the variable or level.",
        "association": "How strongly the variable separates all clusters, from 0 to 1, corrected for chance.",
        "rows": "The number of the cluster's rows with a value, or with the level.",
        "effective_rows": "Kish's effective number of the cluster's rows that have a value.",
        "p_value": "The two-sided test of the cluster against the other clusters' rows. NULL if `is_basis`.",
        "p_adjusted": "`p_value`, adjusted for the false discovery rate over the partition's tests.",
        "is_basis": "Whether the variable made the clusters.",
        "higher_than": "The clusters with a significantly lower `value`, at a false discovery rate of 5%.",
    },
    "cluster_rules": {
        "rule": "A SQL predicate on the source's columns.",
        "rows": "The number of labeled rows that it selects.",
        "precision": "The weighted share of those rows that are in the cluster.",
        "recall": "The weighted share of the cluster that it selects.",
    },
    "cluster_names": {
        "name": "The cluster's name, which is unique in its partition unless you stored duplicates.",
        "is_stored": "False if the name is generated.",
        "partition_values": "The partition, as in the model table.",
    },
    "cluster_drift": {
        "cluster": "The model's cluster. 0 is noise, and NULL stands for a partition that the model lacks.",
        "name": "Its stored name.",
        "rows": "The number of the source's rows in it.",
        "share": "Its weighted share of the assigned rows.",
        "training_share": "Its share in the training rows.",
        "center_shift": "The Euclidean distance between its rows' mean and its training rows' mean, in scaled units.",
        "outlier_share": "The share of its rows beyond the 95th percentile of its training distances.",
        "psi": "The population stability index of the partition's shares. Above 0.25 is commonly read as drift.",
        "unassigned_share": "The share of the partition's rows that get no cluster, as for missing values.",
        "partition_values": "The partition, as in the model table.",
    },
    "cluster_migration": {
        "from_cluster": "The label in `before`. NULL for an arrival.",
        "to_cluster": "The label in `after`. NULL for a departure.",
        "status": "`'stayed'`, `'moved'`, `'arrived'`, `'departed'`, or `'unlabeled'` if a row in both has no label.",
        "rows": "The number of keys.",
        "share": "Their weighted share of `from_cluster`, or of all arrivals. A key has its earlier weight.",
    },
    "cluster_model_sql": {"sql": "An expression over the model's features that gives `cluster`."},
    "cluster_functions": {
        "function_name": "The function's name.",
        "description": "What it does.",
        "arguments": "Its arguments, with their defaults.",
        "example": "A query that calls it.",
    },
}
