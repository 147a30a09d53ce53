"""Reference results of R 4.2.2 with cluster 2.1.4 on public data sets. Those of k-means are the best of 500 starts."""

import numpy as np
import pytest
from support import BFI_ITEMS, call_function, create_table, load_dataset

pytestmark = pytest.mark.numerical

COLUMNS = {
    "psych/bfi": BFI_ITEMS,
    "datasets/USArrests": ["Murder", "Assault", "UrbanPop", "Rape"],
    "cluster/ruspini": ["x", "y"],
    "palmerpenguins/penguins": [
        "species",
        "island",
        "sex",
        "bill_length_mm",
        "bill_depth_mm",
        "flipper_length_mm",
        "body_mass_g",
    ],
    "causaldata/auto": ["mpg", "weight"],
}

# fmt: off
CASES = [
    ("kmedoids", "psych/bfi", {"k": 2, "metric": "manhattan"}, {
        "rows_used": 2436, "total_distance": 45377.4392544, "medoid_rows": [1080, 2232], "sizes": [1232, 1204],
        "mean_silhouette": 0.12831466741}),
    ("kmedoids", "psych/bfi", {"k": 3, "metric": "manhattan"}, {
        "rows_used": 2436, "total_distance": 44292.6131532, "medoid_rows": [132, 642, 1782],
        "sizes": [965, 840, 631], "mean_silhouette": 0.0916026217647}),
    ("kmedoids", "psych/bfi", {"k": 5, "metric": "manhattan"}, {
        "rows_used": 2436, "total_distance": 41753.2058931, "medoid_rows": [519, 577, 629, 751, 2707],
        "sizes": [644, 514, 495, 445, 338], "mean_silhouette": 0.0525629253109}),
    ("kmedoids", "datasets/USArrests", {"k": 4, "metric": "manhattan"}, {
        "rows_used": 50, "total_distance": 85.6037267374, "medoid_rows": [1, 15, 22, 36], "sizes": [20, 12, 11, 7],
        "mean_silhouette": 0.34585151515}),
    ("kmedoids", "datasets/USArrests", {"k": 4, "metric": "euclidean"}, {
        "rows_used": 50, "total_distance": 51.3550976464, "medoid_rows": [1, 22, 29, 36], "sizes": [20, 12, 10, 8],
        "mean_silhouette": 0.338990438787}),
    ("kmedoids", "cluster/ruspini", {"k": 4, "metric": "euclidean"}, {
        "rows_used": 75, "total_distance": 23.9029236737, "medoid_rows": [10, 32, 52, 70],
        "sizes": [23, 20, 17, 15], "mean_silhouette": 0.736808226735}),
    ("kmedoids", "palmerpenguins/penguins", {"k": 4, "metric": "gower"}, {
        "rows_used": 333, "total_distance": 39.8228853303, "medoid_rows": [42, 135, 197, 245],
        "sizes": [107, 107, 61, 58], "mean_silhouette": 0.545425759309}),
    ("kmeans", "causaldata/auto", {"k": 3}, {
        "rows_used": 74, "within_ss": 33.5172424375, "sizes": [36, 27, 11], "calinski_harabasz": 119.136826394}),
    ("kmeans", "causaldata/auto", {"k": 4}, {
        "rows_used": 74, "within_ss": 23.0298141711, "sizes": [26, 23, 15, 10], "calinski_harabasz": 124.590859253}),
    ("kmeans", "causaldata/auto", {"k": 5}, {
        "rows_used": 74, "within_ss": 18.0219388549, "sizes": [25, 17, 16, 12, 4],
        "calinski_harabasz": 122.496340295}),
    ("kmeans", "psych/bfi", {"k": 3}, {
        "rows_used": 2436, "within_ss": 49592.2058012, "sizes": [982, 728, 726], "calinski_harabasz": 276.767667845}),
    ("hclust", "causaldata/auto", {"k": 3, "linkage": "ward"}, {
        "last_heights": [2.64385193354, 3.66446429766, 4.52166192311, 7.17755054327, 12.9043791025],
        "sizes": [32, 21, 21], "mean_silhouette": 0.403365988678}),
    ("hclust", "datasets/USArrests", {"k": 4, "linkage": "ward"}, {
        "last_heights": [3.49604811441, 3.73411547835, 6.4618664416, 7.1881893464, 13.5162423507],
        "sizes": [19, 12, 12, 7], "mean_silhouette": 0.337018718356}),
    ("hclust", "datasets/USArrests", {"k": 4, "linkage": "single"}, {
        "last_heights": [1.23631082575, 1.24138741131, 1.26094171742, 1.29657976019, 2.05808885539],
        "sizes": [46, 2, 1, 1], "mean_silhouette": 0.174058063043}),
    ("hclust", "datasets/USArrests", {"k": 4, "linkage": "complete"}, {
        "last_heights": [3.08834296947, 3.25543258186, 4.40054164699, 4.42007357715, 6.07664156265],
        "sizes": [21, 11, 10, 8], "mean_silhouette": 0.315955074262}),
    ("hclust", "datasets/USArrests", {"k": 4, "linkage": "average"}, {
        "last_heights": [1.90502993203, 2.32751315054, 2.50701455493, 2.73477884282, 3.32236162127],
        "sizes": [30, 12, 7, 1], "mean_silhouette": 0.363681942015}),
    ("hclust", "datasets/USArrests", {"k": 4, "linkage": "weighted"}, {
        "last_heights": [2.16382058535, 2.78613590004, 2.89221418144, 3.06570088578, 4.19086054256],
        "sizes": [21, 13, 9, 7], "mean_silhouette": 0.330862589416}),
    ("hclust", "datasets/USArrests", {"k": 4, "linkage": "centroid"}, {
        "last_heights": [1.53034852873, 2.04273252068, 2.18933963644, 2.33545292179, 2.78594088693],
        "sizes": [30, 12, 7, 1], "mean_silhouette": 0.363681942015}),
    ("hclust", "datasets/USArrests", {"k": 4, "linkage": "median"}, {
        "last_heights": [1.90328487719, 2.37330443495, 2.36692301068, 2.62524129294, 4.16558675295],
        "sizes": [30, 12, 7, 1], "mean_silhouette": 0.20218715059}),
    ("hclust", "datasets/USArrests", {"k": 4, "linkage": "divisive"}, {
        "last_heights": [3.08834296947, 3.29037689193, 4.40054164699, 4.42007357715, 6.07664156265],
        "sizes": [17, 13, 13, 7], "mean_silhouette": 0.331783677666}),
]
# fmt: on


@pytest.mark.parametrize(
    ("function", "dataset_name", "arguments", "expected"), CASES, ids=[str(case[:3]) for case in CASES]
)
def test_matches_r(con, function, dataset_name, arguments, expected):
    create_table(con, load_dataset(dataset_name))
    shared_arguments = {"columns": COLUMNS[dataset_name], "missing": "skip"}
    result = call_function(con, function, **shared_arguments, **arguments)
    clustered = result.dropna(subset="cluster")

    assert clustered.cluster.value_counts().sort_index().tolist() == expected["sizes"]
    assert len(clustered) == expected.get("rows_used", len(result))
    if function == "kmeans":
        assert (clustered.distance**2).sum() == pytest.approx(expected["within_ss"], rel=1e-9)
        create_table(con, result, "fit")
        score = call_function(con, "cluster_score", "fit", metric="euclidean", **shared_arguments)
        assert score.calinski_harabasz[0] == pytest.approx(expected["calinski_harabasz"], rel=1e-9)
        return
    assert clustered.silhouette.mean() == pytest.approx(expected["mean_silhouette"], rel=1e-9)
    if function == "kmedoids":
        assert clustered.distance.sum() == pytest.approx(expected["total_distance"], rel=1e-9)
        assert (clustered.index[clustered.is_medoid.astype(bool)] + 1).tolist() == expected["medoid_rows"]
    else:
        heights = call_function(con, "hclust_tree", **shared_arguments, linkage=arguments["linkage"]).height
        np.testing.assert_allclose(heights[-5:], expected["last_heights"], rtol=1e-9)
