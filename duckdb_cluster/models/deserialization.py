"""Reads and validates a model table, whose rows and columns may be in any order."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.errors import ClusterError, render_message
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.registry import MODEL_METHODS
from duckdb_cluster.methods.result import NOISE, ClusterState, Exemplars
from duckdb_cluster.models.centers import scale_centers
from duckdb_cluster.models.json_codec import UnknownFieldError, decode_fields, decode_value
from duckdb_cluster.models.model import ClusterModel, DistanceQuantiles, PartitionColumn, PartitionModel
from duckdb_cluster.models.schema import ARGUMENT_COLUMNS, NOISE_COMPONENT
from duckdb_cluster.models.table import (
    ModelTable,
    create_damage_error,
    create_newer_release_error,
    parse_json,
    require_intact,
)
from duckdb_cluster.preprocessing.features import FEATURE_KINDS, Feature
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.scaling import Scaling
from duckdb_cluster.quoting import quote_literal

_ROW_MISMATCH = "rows are missing or repeated"


@contextlib.contextmanager
def _translate_decoding_errors(column: str) -> Iterator[None]:
    """An unknown field could change the predictions, so it is never ignored."""
    try:
        yield
    except UnknownFieldError as error:
        raise create_newer_release_error(
            f"the model's {column} has the field {quote_literal(error.args[0])}, which this release does not know"
        ) from None
    except (TypeError, ValueError, KeyError) as error:
        raise create_damage_error(f"{quote_literal(column)} is invalid ({error})", column) from None


def _read_arguments(table: ModelTable) -> tuple[ClusteringMethod, PreprocessingOptions]:
    other_arguments = parse_json("arguments", table.get_constant("arguments"), dict)
    arguments = other_arguments | {name: table.get_constant(name) for name in ARGUMENT_COLUMNS}
    arguments = {name: value for name, value in arguments.items() if value is not None}
    require_intact("method" in arguments, "it names no method", "method")
    if not (method_class := MODEL_METHODS.get(arguments["method"].lower())):
        raise create_newer_release_error(f"this release has no method {quote_literal(arguments['method'])}")
    require_intact(
        "metric" in arguments or "metric" not in method_class.get_parameters(), "it names no metric", "metric"
    )
    with _translate_decoding_errors("arguments"):
        for name in other_arguments.keys() - {*method_class.get_parameters(), *PreprocessingOptions.get_parameters()}:
            raise UnknownFieldError(name)
    try:
        method, options = method_class.from_arguments(arguments), PreprocessingOptions.from_arguments(arguments)
        options.resolve_scale(method.get_metric())
    except ClusterError as error:
        raise create_damage_error(render_message(error.reason), error.parameter) from None
    return method, options


def _arrange_rows(table: ModelTable) -> tuple[IntArray, IntArray]:
    """Return the row indices as a (components, coordinates) matrix, and each partition's offset in its first axis."""
    partitions, width = table.encode_column("partition_values"), table.get_constant("coordinates")
    components, coordinates = table.get_floats("component"), table.get_floats("coordinate")
    require_intact(width and width > 0 and table.row_count % width == 0, _ROW_MISMATCH)
    grid = np.lexsort((coordinates, components, partitions)).reshape(-1, width)
    require_intact(coordinates[grid] == np.arange(1, width + 1), _ROW_MISMATCH)
    for values in partitions, components, table.get_floats("cluster"):
        require_intact(values[grid] == values[grid[:, :1]], _ROW_MISMATCH)
    offsets = np.flatnonzero(np.diff(partitions[grid[:, 0]], prepend=-1, append=-1))
    counts, first_components = np.diff(offsets), components[grid[offsets[:-1], 0]]
    require_intact(table.get_floats("components")[grid] == counts.repeat(counts)[:, None], _ROW_MISMATCH)
    require_intact(np.isin(first_components, (NOISE_COMPONENT, 1)), _ROW_MISMATCH)
    expected_components = np.arange(len(grid)) + (first_components - offsets[:-1]).repeat(counts)
    require_intact(components[grid[:, 0]] == expected_components, _ROW_MISMATCH)
    for name in "feature", "kind", "levels":
        codes = table.encode_column(name)
        require_intact(codes[grid] == codes[grid[0]], f"its clusters disagree in {quote_literal(name)}", name)
    return grid, offsets


class _ModelReader:
    def __init__(self, table: ModelTable) -> None:
        self._table = table
        self._method, self._options = _read_arguments(table)
        self._grid, self._offsets = _arrange_rows(table)
        self._first_rows, counts = self._grid[:, 0], np.diff(self._offsets)
        self._row_partitions = np.empty(table.row_count, np.intp)
        self._row_partitions[self._grid] = np.arange(len(counts)).repeat(counts)[:, None]
        self._is_noise = table.get_floats("component")[self._first_rows] == NOISE_COMPONENT
        # (components, coordinates) each.
        self._centers, self._origin, self._spread, self._fill_values = (
            table.get_floats(name, nullable=True)[self._grid] for name in ("centre", "origin", "spread", "fill")
        )
        self._remainders = table.get_floats("remainder")[self._grid]

    def read_model(self) -> ClusterModel:
        table, features = self._table, tuple(self._read_features())
        self._validate_coordinates()
        column_count = len(self._options.partition_by or ())
        keys = [tuple(key or ()) for key in table.get_values("partition_values", self._first_rows[self._offsets[:-1]])]
        require_intact([len(key) == column_count for key in keys], "partition_values does not match partition_by")
        rules = parse_json("partition_rules", table.get_constant("partition_rules"), list) or [{}] * column_count
        require_intact(len(rules) == column_count, "partition_rules does not match partition_by", "partition_rules")
        with _translate_decoding_errors("partition_rules"):
            partition_columns = decode_value(tuple[PartitionColumn, ...], rules)
        return ClusterModel(
            method=self._method,
            options=self._options,
            features=features,
            partitions=dict(zip(keys, self._read_partitions())),
            partition_columns=partition_columns,
            rows_seen=table.get_constant("rows_seen"),
            rows_fitted=table.get_constant("rows_fitted"),
            metadata=parse_json("metadata", table.get_constant("metadata"), dict),
        )

    def _read_features(self) -> Iterator[Feature]:
        table, column = self._table, 0
        descriptions = zip(*(table.get_values(name, self._grid[0]) for name in ("feature", "kind", "levels")))
        for (name, kind, levels), coordinates in itertools.groupby(descriptions):
            width, quoted = len(list(coordinates)), quote_literal(name)
            is_known = name is not None and kind in FEATURE_KINDS
            require_intact(is_known, f"the feature {quoted} is of the kind {quote_literal(kind)}", "kind")
            require_intact(width == 1 or kind == "embedding", f"it has the feature {quoted} twice", "feature")
            rule_texts = set(table.get_values("feature_rules", self._grid[self._offsets[:-1], column]))
            if None in rule_texts:  # the first component by cluster number holds them
                rule_texts = set(table.get_values("feature_rules", self._grid[:, column])) - {None} or {None}
            require_intact(len(rule_texts) == 1, "its partitions disagree in 'feature_rules'", "feature_rules")
            with _translate_decoding_errors("feature_rules"):
                fields = decode_fields(Feature, parse_json("feature_rules", rule_texts.pop(), dict))
                if kind == "ordinal":
                    require_intact(bool(levels) and None not in levels, f"{quoted} lacks its levels", "levels")
                    fields["levels"] = tuple(levels)
                elif kind == "category":
                    require_intact(
                        table.version == 1 or "levels" in fields, f"{quoted} lacks its levels", "feature_rules"
                    )
                    fields["levels"] = self._encode_categories(column, fields.get("levels", ()))
                yield Feature(name=name, kind=kind, width=width, **fields)
            column += width

    def _encode_categories(self, column: int, stored_levels: tuple[str, ...]) -> tuple[str, ...]:
        """Write the codes of `level` and `fill_level` into the centers and fill values, and return the levels.

        Those columns add levels in a version 1 table, which lists no others, and after a center has been edited.
        """
        center_texts, fill_texts = (
            self._table.get_values(name, self._grid[:, column]) for name in ("level", "fill_level")
        )
        levels = (*stored_levels, *sorted({*center_texts, *fill_texts} - {None, *stored_levels}))
        codes = {level: code for code, level in enumerate(levels)}
        self._centers[:, column] = [codes.get(text, np.nan) for text in center_texts]
        self._fill_values[:, column] = [codes.get(text, np.nan) for text in fill_texts]
        return levels

    def _validate_coordinates(self) -> None:
        is_used, missing = ~np.isnan(self._spread), self._options.missing
        require_intact(is_used.any(axis=1), "it has no spread", "spread")
        is_valid = (self._spread[is_used] > 0) & ~np.isnan(self._origin[is_used])
        require_intact(is_valid, "a spread is not positive, or lacks its origin", "spread")
        min_count = 1 if self._method.get_metric().accepts_missing and missing == "auto" else is_used.sum(axis=1)
        has_center = (is_used & ~np.isnan(self._centers)).sum(axis=1) >= min_count
        require_intact(has_center | self._is_noise, "a centre is missing", "centre")
        require_intact(missing != "impute" or ~np.isnan(self._fill_values[is_used]), "a fill is missing", "fill")
        first_components = self._offsets[:-1].repeat(np.diff(self._offsets))
        for name, values in ("origin", self._origin), ("spread", self._spread), ("fill", self._fill_values):
            are_equal = np.array_equal(values, values[first_components], equal_nan=True)
            require_intact(are_equal, f"its clusters disagree in {quote_literal(name)}", name)
        clusters = np.column_stack([self._row_partitions, self._table.get_floats("cluster")])
        if (name_codes := self._table.encode_column("name")).any():
            named_count = len(np.unique(np.column_stack([clusters, name_codes]), axis=0))
            require_intact(
                named_count == len(np.unique(clusters, axis=0)), "a cluster's rows disagree in 'name'", "name"
            )
        require_intact(self._table.get_floats("unit") > 0, "its unit is not positive", "unit")

    def _read_partitions(self) -> Iterator[PartitionModel]:
        table, first_rows = self._table, self._first_rows
        components: dict[str, Any] = {name: table.get_floats(name)[first_rows] for name in ("cluster", "size", "share")}
        components |= {name: table.get_values(name, first_rows) for name in ("name", "component_parameters")}
        components |= {
            name: table.get_number_lists(name, first_rows)
            for name in ("rank_distances", "rank_shares", "scaled_centre", "scaled_mean")
        }
        partitions = {
            name: table.get_values(name, first_rows[self._offsets[:-1]])
            for name in ("clusters", "unit", "cost", "iterations", "converged", "scores", "retired_clusters")
        }
        partitions["transforms"] = table.get_values("transforms", table.find_values("transforms", self._row_partitions))
        for name in "exemplars", "exemplar_components", "exemplar_radii":
            partitions[name] = table.get_number_lists(name, table.find_values(name, self._row_partitions))

        for index, (start, stop) in enumerate(itertools.pairwise(self._offsets.tolist())):
            has_noise, values = (
                bool(self._is_noise[start]),
                {name: column[index] for name, column in partitions.items()},
            )
            rows = slice(start + has_noise, stop)
            values |= {name: column[rows] for name, column in components.items()}
            numbers, scaling = values["cluster"].astype(np.int64), self._read_scaling(start, values)
            require_intact(len(set(numbers.tolist())) == values["clusters"], _ROW_MISMATCH, "clusters")
            require_intact(
                not has_noise or numbers != 0, "a cluster has the number 0, which stands for noise", "cluster"
            )
            yield PartitionModel(
                scaling=scaling,
                state=self._read_state(scaling, rows, values),
                centers=self._centers[rows],
                center_remainders=self._remainders[rows],
                cluster_numbers=numbers,
                sizes=values["size"].astype(np.int64),
                shares=values["share"],
                distance_quantiles=list(map(_read_quantiles, values["rank_distances"], values["rank_shares"])),
                mean_points=_read_mean_points(values["scaled_mean"]),
                noise_size=int(components["size"][start]) * has_noise,
                noise_share=float(components["share"][start]) * has_noise,
                cost=values["cost"],
                iteration_count=values["iterations"],
                converged=values["converged"],
                scores=parse_json("scores", values["scores"], dict),
                cluster_names={n: name for n, name in zip(numbers.tolist(), values["name"]) if name is not None},
                retired_numbers=tuple(number for number in values["retired_clusters"] or () if number is not None),
            )

    def _read_scaling(self, component: int, values: dict[str, Any]) -> Scaling:
        used = np.flatnonzero(~np.isnan(self._spread[component]))
        fill_values = self._fill_values[component, used]
        with _translate_decoding_errors("transforms"):
            return Scaling(
                metric=self._method.get_metric(),
                column_indices=used,
                origin=self._origin[component, used],
                spread=self._spread[component, used],
                unit=values["unit"],
                fill_values=None if np.isnan(fill_values).all() else fill_values,
                fills_sparse_rows=self._options.missing == "impute",
                **decode_fields(Scaling, parse_json("transforms", values["transforms"], dict)),
            )

    def _read_state(self, scaling: Scaling, rows: slice, values: dict[str, Any]) -> ClusterState:
        centers = scale_centers(scaling, self._centers[rows], self._remainders[rows])
        if values["transforms"] is not None and len(centers):
            is_complete = [np.shape(center) == centers.shape[1:] for center in values["scaled_centre"]]
            require_intact(is_complete, "a cluster lacks its scaled_centre", "scaled_centre")
            centers = np.array(values["scaled_centre"])
        parameters = [parse_json("component_parameters", text, dict) for text in values["component_parameters"]]
        with _translate_decoding_errors("component_parameters"):
            names = dict.fromkeys(itertools.chain(*parameters))
            arrays = {name: np.array([component[name] for component in parameters], float) for name in names}
        state = ClusterState(centers, _read_exemplars(values, *centers.shape), arrays)
        if problem := self._method.find_state_problem(state):
            raise create_damage_error(problem)
        return state


def _read_quantiles(distances: FloatArray | None, shares: FloatArray | None) -> DistanceQuantiles:
    if (
        distances is None
        or shares is None
        or len(distances) != len(shares)
        or not (distances[1:] >= distances[:-1]).all()
    ):
        raise create_damage_error("a cluster lacks its rank_distances or rank_shares", "rank_distances")
    return DistanceQuantiles(distances, shares)


def _read_mean_points(means: list[FloatArray | None]) -> FloatArray | None:
    if all(mean is None for mean in means):
        return None
    require_intact(
        len({mean is not None and len(mean) for mean in means}) == 1, "a cluster lacks its scaled_mean", "scaled_mean"
    )
    return np.array(means)


def _read_exemplars(values: dict[str, Any], component_count: int, width: int) -> Exemplars | None:
    points, components, radii = values["exemplars"], values["exemplar_components"], values["exemplar_radii"]
    if points is None and components is None:
        return None
    require_intact(
        points is not None
        and components is not None
        and len(points) == len(components) * width
        and ((components >= NOISE_COMPONENT) & (components <= component_count)).all()
        and (radii is None or (len(radii) == len(components) and (radii >= 0).all())),
        "exemplars, exemplar_components and exemplar_radii do not match",
        "exemplars",
    )
    labels = np.where(components == NOISE_COMPONENT, NOISE, components - 1).astype(np.intp)
    return Exemplars(points.reshape(-1, width), labels, radii)


def deserialize_model(rows: pa.StructArray) -> ClusterModel:
    return _ModelReader(ModelTable(rows)).read_model()
