"""Latent class analysis of nominal and continuous columns (Vermunt and Magidson, 2002)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances
from duckdb_cluster.distances.dataset import DatasetColumns, WeightedDataset
from duckdb_cluster.distances.metrics import METRIC
from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.methods.base import register_method
from duckdb_cluster.methods.mixture.base import MixtureMethod, estimate_variance_floors, get_columns
from duckdb_cluster.methods.mixture.categorical import CategoricalFamily
from duckdb_cluster.methods.mixture.family import ComponentFamily
from duckdb_cluster.methods.mixture.gaussian import create_gaussian_family
from duckdb_cluster.methods.mixture.label_sql import build_latent_class_sql
from duckdb_cluster.methods.mixture.model import MixtureModel, PackedPoints
from duckdb_cluster.methods.mixture.state import FittedMixture, decode_state
from duckdb_cluster.methods.result import ClusterState
from duckdb_cluster.parameters import ColumnNames, Parameter
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.execution import parallel_map

# A numeric column is nominal by default if it holds at most this many different integers, as a 0..10 scale does.
MAX_NOMINAL_INTEGERS = 11
_NOMINAL_KINDS = ("category", "ordinal", "boolean", "checkbox")
# A column with too many values usually shows that in its first rows.
_PROBE_ROW_COUNT = 256
_MIN_ROWS_FOR_THREADS = 20_000


def _find_distinct_values(column: FloatArray) -> FloatArray:
    values = np.sort(column)
    values = values[: values.searchsorted(np.nan)]
    return values[np.diff(values, prepend=-np.inf) > 0]


@register_method
@dataclass(frozen=True, kw_only=True)
class LatentClass(MixtureMethod):
    name = "latent_class"
    description = (
        "Fit latent classes to nominal and continuous columns, and give each row its membership probabilities."
    )
    example = "FROM latent_class('survey', k := 3)"
    metrics = ("gower",)
    column_descriptions: ClassVar[Mapping[str, str]] = {
        **MixtureMethod.column_descriptions,
        "distance": "The Gower distance to the class's typical row: its most probable answers and its means.",
    }

    metric: str = METRIC.with_default("gower").as_field()
    nominal: tuple[str, ...] | None = Parameter(
        ColumnNames(), None, "Columns whose values are unordered answers, although they look continuous."
    ).as_field()
    continuous: tuple[str, ...] | None = Parameter(
        ColumnNames(), None, "Columns that are Gaussian within a class, although they have few values."
    ).as_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        continuous = {name.lower() for name in self.continuous or ()}
        for name in self.nominal or ():
            if name.lower() in continuous:
                raise ClusterError(
                    f"the column {quote_literal(name)} is in both nominal and continuous",
                    hint="Remove it from one of them",
                    parameter="nominal",
                    column=name,
                )

    def _read_overrides(self, columns: DatasetColumns) -> dict[str, str]:
        """Return "nominal" or "continuous" by the name of each feature that those arguments list."""
        features, overrides = {name.lower(): name for name in columns.feature_names}, {}
        for parameter, names in ("nominal", self.nominal), ("continuous", self.continuous):
            for name in names or ():
                if name.lower() not in features:
                    raise ClusterError(
                        f"{parameter} names {quote_literal(name)}, which is not among the features "
                        f"({format_values(columns.feature_names)})",
                        hint="Correct the name, or list the column in the argument columns too",
                        parameter=parameter,
                        column=name,
                    )
                overrides[features[name.lower()]] = parameter
        for name, kind in zip(columns.names, columns.kinds):
            if kind == "category" and overrides.get(name) == "continuous":
                raise ClusterError(
                    f"continuous names {quote_literal(name)}, whose values have no order",
                    hint="Remove it from continuous, or give its order in levels",
                    parameter="continuous",
                    column=name,
                )
        return overrides

    def _find_levels(self, dataset: WeightedDataset) -> list[FloatArray | None]:
        """Return each nominal column's distinct values, and None for each continuous column."""
        columns = get_columns(dataset)
        overrides = self._read_overrides(columns)

        def are_few_integers(levels: FloatArray, j: int) -> bool:
            if len(levels) > MAX_NOMINAL_INTEGERS:
                return False
            offsets = levels * columns.scale[j]
            values, tolerance = offsets + columns.origin[j], 1e-14 * (np.abs(offsets).max() + abs(columns.origin[j]))
            return bool((np.abs(values - values.round()) <= tolerance).all())

        def find_column_levels(j: int) -> FloatArray | None:
            column, override = dataset.points[:, j], overrides.get(columns.names[j])
            if override == "nominal" or (not override and columns.kinds[j] in _NOMINAL_KINDS):
                return _find_distinct_values(column)
            if override or columns.kinds[j] != "number":
                return None
            if len(_find_distinct_values(column[:_PROBE_ROW_COUNT])) > MAX_NOMINAL_INTEGERS:
                return None
            levels = _find_distinct_values(column)
            return levels if len(levels) and are_few_integers(levels, j) else None

        indices = range(dataset.points.shape[1])
        if len(dataset.points) < _MIN_ROWS_FOR_THREADS:
            return list(map(find_column_levels, indices))
        return parallel_map(find_column_levels, indices)

    def create_models(self, dataset: WeightedDataset) -> Mapping[str, MixtureModel]:
        # A resample can lack every value of a column, which then has nothing to estimate.
        levels = {
            j: values for j, values in enumerate(self._find_levels(dataset)) if values is not None and len(values)
        }
        families: list[ComponentFamily] = []
        if levels:
            families.append(CategoricalFamily(np.array(list(levels)), list(levels.values())))
        if (continuous := np.setdiff1d(np.arange(dataset.points.shape[1]), list(levels))).size:
            families.append(create_gaussian_family(continuous, "diag", estimate_variance_floors(dataset, continuous)))
        return {"diag": MixtureModel(families)}

    def compute_distances(
        self,
        mixture: FittedMixture,
        centers: FloatArray,
        dataset: WeightedDataset,
        points: PackedPoints,
        labels: IntArray,
    ) -> FloatArray:
        """Gower distances to the classes' typical rows."""
        return compute_center_distances(dataset, labels, centers)

    def get_answer_probabilities(self, state: ClusterState) -> Mapping[int, tuple[FloatArray, FloatArray]]:
        mixture = decode_state(state)
        if not (family := mixture.categorical):
            return {}
        probabilities = family.split(mixture.parameters["level_probabilities"][0])
        return dict(zip(family.column_indices.tolist(), zip(family.levels, probabilities)))

    def build_label_sql(self, nearest_label_sql: str) -> str:
        return build_latent_class_sql()
