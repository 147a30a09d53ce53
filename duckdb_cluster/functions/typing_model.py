"""cluster_typing: a model that assigns a table's clusters from a few of its columns, by linear scores."""

from typing import Any, NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.evaluation.discriminant import FOLD_COUNT, Design, Trainer, cross_validate
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.functions.labeled_variables import LabeledPartition, LabeledVariables, read_labeled_variables
from duckdb_cluster.functions.membership import Membership, read_membership
from duckdb_cluster.functions.profile import select_variables
from duckdb_cluster.methods.linear_classifier import LinearClassifier
from duckdb_cluster.methods.result import ClusterState
from duckdb_cluster.models.centers import compute_mean_points
from duckdb_cluster.models.fitting import replace_state
from duckdb_cluster.models.model import ClusterModel, PartitionModel
from duckdb_cluster.models.outlier_scores import compute_distance_quantiles
from duckdb_cluster.models.partition_keys import SourcePartitions
from duckdb_cluster.models.serialization import serialize_model
from duckdb_cluster.preprocessing.features import Feature, get_type_family
from duckdb_cluster.preprocessing.labels import find_label_column
from duckdb_cluster.preprocessing.missing_values import compute_fill_values
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.scaling import ColumnLayout, Scaling, create_distance_function
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.runtime.execution import parallel_map

# Selection, fit and cross-validation use a sample of at most this many rows of each partition.
MAX_TRAINING_ROWS = 12_000
MAX_DESIGN_COLUMNS = 2_000
# A category's rarer levels share one score.
MAX_SCORED_LEVELS = 30
# Further columns of the model table, for display only.
TYPING_COLUMNS = {
    "question": "INTEGER",
    "intercept": "DOUBLE",
    "coefficient": "DOUBLE",
    "scored_levels": "VARCHAR[]",
    "level_scores": "DOUBLE[]",
    "accuracy": "DOUBLE",
    "cluster_accuracy": "DOUBLE",
    "question_accuracy": "DOUBLE",
}
_PREDICTION_BLOCK_SIZE = 8192
_ACCURACY_DIGITS = 6


class _Encoding(NamedTuple):
    """How a variable becomes design columns: (value - mean) / sd, or for each of `codes` its indicator - mean."""

    variable: int
    fill_value: float
    minimum: float
    range: float
    means: FloatArray
    # In units of `range`.
    sd: float = 1.0
    codes: IntArray | None = None


def _build_design(data: LabeledVariables, sample: LabeledPartition) -> tuple[Design, list[_Encoding]]:
    """Encode the variables that are not constant. A missing value is replaced by the median or the mode."""
    values, weights = data.values[sample.rows], sample.weights / sample.weights.mean()
    uses_mode = np.array([feature.kind in ("category", "boolean", "checkbox") for feature in data.features])
    fill_values, is_answered = compute_fill_values(values, weights, uses_mode), ~np.isnan(values)
    encodings, blocks = [], []
    for variable, column in enumerate(np.where(is_answered, values, fill_values).T):
        if not (value_range := np.ptp(column)):
            continue
        if data.features[variable].kind == "category":
            shares = np.bincount(column.astype(np.intp), weights) / len(column)
            codes = np.argsort(-shares, kind="stable")[: min(np.count_nonzero(shares), MAX_SCORED_LEVELS)]
            encodings.append(_Encoding(variable, fill_values[variable], 0, 1, shares[codes], codes=codes))
            blocks.append((column[:, None] == codes) - shares[codes])
        else:
            scaled = (column - column.min()) / value_range
            mean = np.average(scaled, weights=weights)
            sd = np.sqrt(np.average((scaled - mean) ** 2, weights=weights))
            encodings.append(_Encoding(variable, fill_values[variable], column.min(), value_range, mean[None], sd))
            blocks.append(((scaled - mean) / sd)[:, None])
    if not encodings or len(values) < FOLD_COUNT:
        raise ClusterError(
            f"a typing model needs {FOLD_COUNT} labeled rows and a column that varies, in each partition",
            hint=t"Filter out smaller partitions, or name the candidate questions in {Argument('columns', [...])}",
        )
    offsets = np.cumsum([block.shape[1] for block in blocks])
    groups = np.split(np.arange(offsets[-1]), offsets[:-1])
    is_answered = is_answered[:, [encoding.variable for encoding in encodings]]
    return Design(np.hstack(blocks), groups, is_answered, sample.labels, weights, len(sample.group_indices)), encodings


def _convert_coefficients(
    coefficients: FloatArray, encodings: list[_Encoding], features: list[Feature]
) -> dict[str, FloatArray]:
    """Return the components of a `LinearClassifier` for coefficients of design columns."""
    k, start = len(coefficients), 1
    level_counts = [len(features[item.variable].levels) if item.codes is not None else 0 for item in encodings]
    intercept, slopes = coefficients[:, 0].copy(), np.zeros((k, len(encodings)))
    level_scores = np.zeros((k, len(encodings), max(1, *level_counts)))
    for index, encoding in enumerate(encodings):
        block = coefficients[:, start : start + len(encoding.means)] / encoding.sd
        start += len(encoding.means)
        if encoding.codes is None:
            slopes[:, index] = block[:, 0]
            intercept -= block @ encoding.means
        else:  # an unseen level scores 0, which is the mean over the rows
            level_scores[:, index, encoding.codes] = block
            level_scores[:, index, : level_counts[index]] -= (block @ encoding.means)[:, None]
    return {"intercept": intercept, "coefficients": slopes, "level_scores": level_scores}


class _Classifier(NamedTuple):
    partition: LabeledPartition
    # In the order of their selection.
    questions: list[int]
    # For the questions, sorted by variable.
    encodings: list[_Encoding]
    state: ClusterState
    # (questions,) and (questions, k)
    accuracies: FloatArray
    cluster_accuracies: FloatArray


def _train_classifier(data: LabeledVariables, partition: LabeledPartition, questions: int, seed: int) -> _Classifier:
    sample = partition.sample_rows(MAX_TRAINING_ROWS, seed)
    design, all_encodings = _build_design(data, sample)
    count, trainer = min(questions, len(all_encodings)), Trainer(design, np.arange(len(sample.rows)))
    *_, selected = trainer.select_variables(count)
    encodings = [all_encodings[index] for index in sorted(selected)]
    components = _convert_coefficients(trainer.fit_coefficients(sorted(selected)), encodings, data.features)

    class_weights, centers = np.bincount(design.labels, design.weights), []
    for index, encoding in zip(sorted(selected), encodings):
        columns = design.matrix[:, design.column_groups[index]].T * design.weights
        means = np.array([np.bincount(design.labels, column) for column in columns]) / class_weights
        means = means * encoding.sd + encoding.means[:, None]
        centers.append(means[0] if encoding.codes is None else encoding.codes[means.argmax(axis=0)])
    correct_weights = cross_validate(design, count, seed)
    return _Classifier(
        partition,
        [all_encodings[index].variable for index in selected],
        encodings,
        ClusterState(np.column_stack(centers).astype(float), components=components),
        np.minimum(correct_weights.sum(axis=1) / class_weights.sum(), 1),
        np.minimum(correct_weights / class_weights, 1),
    )


def _build_partition_model(
    data: LabeledVariables, classifier: _Classifier, variables: list[int], numbers: IntArray, names: list[str | None]
) -> PartitionModel:
    """`variables` are the model's features. Sizes and distances are those of the model's own assignments."""
    method, partition, k = LinearClassifier(), classifier.partition, len(numbers)
    used, fill_values, origin, spread = map(np.array, zip(*(encoding[:4] for encoding in classifier.encodings)))
    scaling = Scaling(
        metric=method.get_metric(),
        column_indices=np.searchsorted(variables, used),
        origin=origin.astype(float),
        spread=spread.astype(float),
        unit=1.0,
        fill_values=fill_values,
        fills_sparse_rows=False,
    )
    layout = ColumnLayout.from_features([data.features[index] for index in variables], scaling.metric, "auto")
    distance = create_distance_function(scaling, layout)

    def assign_block(start: int) -> tuple[FloatArray, IntArray, FloatArray]:
        values = data.values.take(partition.rows[start : start + _PREDICTION_BLOCK_SIZE], axis=0)
        points = scaling.transform(values.take(variables, axis=1))
        assignment = method.predict(classifier.state, points, distance)
        return points, assignment.labels, assignment.distances

    blocks = parallel_map(assign_block, range(0, len(partition.rows), _PREDICTION_BLOCK_SIZE), "assigning")
    points, labels, distances = map(np.concatenate, zip(*blocks))
    dataset, kinds = WeightedDataset(points, partition.weights, distance), [data.features[index].kind for index in used]
    cluster_weights = np.bincount(labels + 1, partition.weights, k + 1)[1:]
    centers = np.full((k, len(variables)), np.nan)
    model = PartitionModel(
        scaling=scaling,
        state=classifier.state,
        centers=centers,
        center_remainders=np.zeros(centers.shape),
        cluster_numbers=numbers,
        sizes=np.bincount(labels + 1, minlength=k + 1)[1:],
        shares=cluster_weights / (cluster_weights.sum() or 1),
        distance_quantiles=compute_distance_quantiles(labels, distances, partition.weights, k),
        mean_points=np.nan_to_num(compute_mean_points(dataset, labels, classifier.state.centers, kinds)),
        scores=_describe_accuracy(classifier, data.features, numbers),
        cluster_names={number: name for number, name in zip(numbers.tolist(), names) if name is not None},
    )
    return replace_state(model, classifier.state)


def _describe_accuracy(classifier: _Classifier, features: list[Feature], numbers: IntArray) -> dict[str, Any]:
    """Return the model's `scores`. The lists by question are in the order of selection."""
    return {
        "accuracy": float(classifier.accuracies[-1].round(_ACCURACY_DIGITS)),
        "clusters": numbers.tolist(),
        "questions": [features[variable].name for variable in classifier.questions],
        "question_accuracies": classifier.accuracies.round(_ACCURACY_DIGITS).tolist(),
        "cluster_accuracies": classifier.cluster_accuracies.round(_ACCURACY_DIGITS).tolist(),
    }


def _get_display_columns(model: ClusterModel, table: ResultColumns) -> ResultColumns:
    """Return TYPING_COLUMNS for the rows of the serialized model, with the scoring rule in the source's units."""
    records = []
    for key, component, coordinate in zip(
        *(table[name].to_pylist() for name in ("partition_values", "component", "coordinate"))
    ):
        partition, feature = model.partitions[tuple(key or ())], model.features[coordinate - 1]
        scaling, parameters = partition.scaling, partition.state.components
        scores: dict[str, Any] = dict(partition.scores)
        coefficients = parameters["coefficients"][component - 1] / scaling.spread
        record = {
            "intercept": parameters["intercept"][component - 1] - (coefficients * scaling.origin).sum(),
            "accuracy": scores["accuracy"],
            "cluster_accuracy": scores["cluster_accuracies"][-1][component - 1],
        }
        if feature.name in scores["questions"]:
            step, column = scores["questions"].index(feature.name), scaling.column_indices.searchsorted(coordinate - 1)
            record |= {"question": step + 1, "question_accuracy": scores["question_accuracies"][step]}
            if feature.kind == "category":
                level_scores = parameters["level_scores"][component - 1, column, : len(feature.levels)]
                record |= {"scored_levels": feature.levels, "level_scores": level_scores}
            else:
                record["coefficient"] = coefficients[column]
        records.append(record)
    return {name: [record.get(name) for record in records] for name in TYPING_COLUMNS}


def _number_labels(source: Source, membership: Membership) -> tuple[IntArray, list[str | None]]:
    """Return each group's cluster number and name. Labels other than integers are numbered from 1, and become names."""
    column, first_rows = find_label_column(source, membership.options), membership.groups.first_rows
    values = source.get_values(column).take(first_rows).to_pylist()
    labels = [value for value, is_labeled in zip(values, membership.is_labeled[first_rows]) if is_labeled]
    if get_type_family(column.sql_type) == "number" and all(abs(x) < 2**31 and x == int(x) for x in labels):
        numbered = set(labels)
        return np.array([int(value) if value in numbered else 0 for value in values]), [None] * len(values)
    names = [
        None if value is None else str(value).lower() if isinstance(value, bool) else str(value) for value in values
    ]
    numbers = {name: number for number, name in enumerate(sorted({name for name in names if name is not None}), 1)}
    return np.array([0 if name is None else numbers[name] for name in names]), names


def fit_typing_model(
    source: Source, options: PreprocessingOptions, source_model: ClusterModel | None, questions: int, seed: int
) -> ResultColumns:
    if (membership := read_membership(source, options)) is None:
        return {}
    options, candidates = membership.options, select_variables(source, membership.options)
    width = sum(
        min(len(item.levels), MAX_SCORED_LEVELS) if item.kind == "category" else 1 for item in candidates.values()
    )
    if not 0 < width <= MAX_DESIGN_COLUMNS:
        raise ClusterError(
            f"a typing model chooses among 1 to {MAX_DESIGN_COLUMNS:,} variables and levels, and there are {width:,}",
            hint=t"Name the candidate questions in {Argument('columns', [...])}",
            parameter="columns",
        )
    data = read_labeled_variables(source, membership, candidates, membership.is_labeled)
    if not data.partitions:
        raise ClusterError("no row of positive weight has a label", parameter="label", column=options.label)
    source_partitions, (numbers, names) = SourcePartitions(source, options), _number_labels(source, membership)
    source.release()

    classifiers = [_train_classifier(data, partition, questions, seed) for partition in data.partitions]
    variables = sorted({variable for classifier in classifiers for variable in classifier.questions})
    partitions = {}
    for classifier in classifiers:
        key, groups = source_partitions.get_key(classifier.partition.rows), classifier.partition.group_indices
        group_names = [names[group] for group in groups]
        if source_model and key in source_model.partitions and options.label == "cluster" and not any(group_names):
            group_names = list(map(source_model.partitions[key].cluster_names.get, numbers[groups].tolist()))
        partitions[key] = _build_partition_model(data, classifier, variables, numbers[groups], group_names)
    model = ClusterModel(
        method=LinearClassifier(seed=seed),
        options=PreprocessingOptions(partition_by=options.partition_by, weight=options.weight),
        features=tuple(data.features[variable] for variable in variables),
        partitions=partitions,
        partition_columns=source_partitions.columns,
        rows_seen=source.row_count,
        rows_fitted=source.row_count,
    )
    table = serialize_model(model)
    return table | _get_display_columns(model, table)
