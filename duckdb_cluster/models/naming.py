"""Generates the names of clusters from their centers, for cluster_names and the report."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.models.model import ClusterModel, PartitionModel
from duckdb_cluster.preprocessing.features import Feature

NOISE_NAME = "Noise"
# A generated name has up to two markers, and more only to distinguish it from another name.
_MARKER_COUNTS = (2, 3, 4)
# A further marker must have this share of the first one's strength, and the first this share of the model's strongest.
_MIN_RELATIVE_STRENGTH = 0.3

# Returns a feature with the name and levels to show, or None if it must not appear.
type FeatureFormatter = Callable[[Feature], Feature | None]


class ClusterCenters(NamedTuple):
    """The centers of k components in d columns. Merged components share a cluster number."""

    # For each column.
    features: Sequence[Feature]
    # (k, d) In the source's units, with the index of a category's level, and in scaled units.
    values: FloatArray
    points: FloatArray
    # (k,)
    shares: FloatArray
    cluster_numbers: IntArray

    @classmethod
    def from_model(cls, model: ClusterModel, partition: PartitionModel) -> Self:
        used, features, points = partition.scaling.column_indices, model.expand_features(), partition.state.centers
        values = partition.centers[:, used]
        points = points if points.shape == values.shape else values  # haversine's points have three coordinates
        return cls([features[index] for index in used], values, points, partition.shares, partition.cluster_numbers)


class _Marker(NamedTuple):
    # The scaled difference from the mean center.
    strength: float
    # Orders equal strengths, whatever the formatter shows.
    unformatted_text: str
    text: str


def _describe_marker(feature: Feature, center: float, is_high: bool) -> str:
    match feature.kind:
        case "category":
            return f"{feature.name}: {feature.levels[int(center)]}"
        case "boolean" | "checkbox":
            return (
                f"{'more' if is_high else 'less'} often {feature.name}"
                if 0 < center < 1
                else f"{feature.name}: {'yes' if center else 'no'}"
            )
        case "date":
            return f"{'late' if is_high else 'early'} {feature.name}"
    return f"{'high' if is_high else 'low'} {feature.name}"


def _find_markers(clusters: ClusterCenters, format_feature: FeatureFormatter) -> dict[int, list[_Marker]]:
    """Return each cluster's markers, strongest first."""
    centers, points, shares = clusters.values, clusters.points, np.maximum(clusters.shares, 1e-12)
    markers: dict[int, list[_Marker]] = {number: [] for number in sorted(clusters.cluster_numbers.tolist())}
    for column, feature in enumerate(clusters.features):
        weights, values = shares * ~np.isnan(points[:, column]), np.nan_to_num(points[:, column])
        if feature.kind == "embedding" or not weights.any() or not (formatted := format_feature(feature)):
            continue
        overall = np.average(values, weights=weights)
        for number, cluster_markers in markers.items():
            members = np.flatnonzero((clusters.cluster_numbers == number) & (weights > 0))
            if not len(members):
                continue
            if feature.kind == "category":
                center = centers[members[weights[members].argmax()], column]
                values = 1.0 * (centers[:, column] == center)
                overall = np.average(values, weights=weights)
            else:
                center = np.average(centers[members, column], weights=weights[members])
            difference = float(np.average(values[members], weights=weights[members]) - overall)
            if difference > 1e-9 or (difference < -1e-9 and feature.kind != "category"):
                texts = (_describe_marker(item, center, difference > 0) for item in (feature, formatted))
                cluster_markers.append(_Marker(round(abs(difference), 9), *texts))
    return {number: sorted(items, key=lambda item: (-item.strength, item)) for number, items in markers.items()}


def generate_names(
    clusters: ClusterCenters, stored: Mapping[int, str], format_feature: FeatureFormatter = lambda feature: feature
) -> dict[int, str]:
    """Return a distinct name for each cluster: its `stored` name, or else one that lists its strongest markers."""
    markers = _find_markers(clusters, format_feature)
    strongest = max((items[0].strength for items in markers.values() if items), default=0)

    def generate_name(number: int, marker_count: int) -> str:
        if not (items := markers[number]):
            return f"Cluster {number}"
        texts = [
            item.text for item in items[:marker_count] if item.strength >= _MIN_RELATIVE_STRENGTH * items[0].strength
        ]
        name = ", ".join(texts)
        if items[0].strength < _MIN_RELATIVE_STRENGTH * strongest:
            return f"Near average ({name})"
        return name if ": " in texts[0] else name[0].upper() + name[1:]

    names, pending = {number: stored.get(number, "") for number in markers}, markers.keys() - stored.keys()
    for marker_count in _MARKER_COUNTS:
        names |= {number: generate_name(number, marker_count) for number in pending}
        counts = collections.Counter(names.values())
        pending = {number for number in pending if counts[names[number]] > 1}
    names |= {number: f"{generate_name(number, _MARKER_COUNTS[0])} ({number})" for number in pending}
    return names


def name_model_clusters(model: ClusterModel, partition: PartitionModel) -> dict[int, str]:
    names = generate_names(ClusterCenters.from_model(model, partition), partition.cluster_names)
    return ({0: NOISE_NAME} if partition.noise_size else {}) | names
