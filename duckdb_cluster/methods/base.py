"""The interface of a clustering method. CONTRIBUTING.md walks through adding one."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.metrics import METRIC, METRICS, Metric, get_metric
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.methods.nearest import predict_nearest
from duckdb_cluster.methods.result import Assignment, ClusteringResult, ClusterState
from duckdb_cluster.parameters import SEED, Parameterized
from duckdb_cluster.quoting import quote_literal

# Fits one dataset with k clusters, or for None with as many as the data decides.
type Fitter = Callable[[int | None], ClusteringResult]

# Sufficient statistics of some points, by name.
type Statistics = Mapping[str, Any]

# A refit takes a fresh fit over the refined old one only if that lowers the cost by more than this share.
MIN_REFIT_GAIN = 0.01
# The most exemplars that `build_model_state` may choose for one partition.
MAX_EXEMPLARS = 50_000


class StateUpdate(NamedTuple):
    """The outcome of one pass over all points. `loss` and `scores` describe the state that the pass scored."""

    next_state: ClusterState
    # What the passes minimize, if not the cost: for a mixture, the negative log-likelihood.
    loss: float | None = None
    scores: Mapping[str, float | str] | None = None


# Filled by `register_method`. Read it through methods/registry.py, which imports every method.
REGISTERED_METHODS: dict[str, type[ClusteringMethod]] = {}


@dataclass(frozen=True, kw_only=True)
class ClusteringMethod(Parameterized, ABC):
    """A method with validated parameters, which subclasses declare as fields. Instances are immutable."""

    # The name of its SQL function, which is also its value of `method`.
    name: ClassVar[str]
    description: ClassVar[str]
    example: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]] = tuple(METRICS)
    # If false, numeric columns with many distinct values are not selected by default.
    accepts_continuous: ClassVar[bool] = True
    # If true, it reads only distances, so its function takes precomputed ones.
    accepts_distances: ClassVar[bool] = False
    # If true, its function takes a table of starting centers, from which `refine` continues.
    accepts_centers: ClassVar[bool] = False
    # If true, one fit yields nested clusterings for every k.
    is_hierarchical: ClassVar[bool] = False
    # If true, it takes no k, and may label points as NOISE.
    has_noise: ClassVar[bool] = False
    # If true, `fit_files` can run it, through the hooks for passes below.
    supports_passes: ClassVar[bool] = False
    # SQL types of its own result columns: those of `Assignment.columns`, and "probability" and "probabilities".
    result_columns: ClassVar[Mapping[str, str]] = {}
    # SQL types of `ClusteringResult.scores`, which become columns of cluster_sweep.
    score_columns: ClassVar[Mapping[str, str]] = {}
    # The meaning of its result and score columns, for docs/reference.md.
    column_descriptions: ClassVar[Mapping[str, str]] = {}
    # The score whose lowest value marks the best k in cluster_sweep. None stands for the highest silhouette.
    selection_score: ClassVar[str | None] = None

    # `k` and `p` are parameters only of the subclasses that declare them again. No k means that the data decides.
    k: int | None = None
    metric: str = METRIC.with_default("euclidean").as_field()
    p: float | None = None
    seed: int = SEED.as_field()
    # (k, coordinates) The rows of the table that `centers` names, in the source's units.
    initial_centers: FloatArray | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        """Reject contradictory arguments. Subclasses extend this."""
        if self.metric not in self.metrics:
            raise ClusterError(
                f"{self.name} takes the metric {' or '.join(map(quote_literal, self.metrics))}, "
                f"not {quote_literal(self.metric)}",
                hint="kmedoids takes any",
                parameter="metric",
                value=self.metric,
            )
        self.get_metric()

    def get_metric(self) -> Metric:
        return get_metric(self.metric, self.p)

    @property
    def cost_power(self) -> int:
        """The power of the distances whose weighted sum is the cost: 2 for an inertia."""
        return 1

    @property
    def has_quadratic_cost(self) -> bool:
        """Whether a fit's time grows with the square of the rows, so that it needs a smaller sample."""
        return False

    @property
    def needs_source_units(self) -> bool:
        """Whether an argument is a distance in the source's units, so that `scale := 'auto'` means 'none'."""
        return False

    def scale_distances(self, unit: float) -> Self:
        """Return the method with its distance-valued parameters divided by `unit`, as a dataset's distances are."""
        return self

    def is_feasible(self, dataset: WeightedDataset, k: int) -> bool:
        """Return whether k clusters can meet the method's constraints. A sweep omits the other k."""
        return True

    @abstractmethod
    def fit(self, dataset: WeightedDataset, k: int | None) -> ClusteringResult:
        """Cluster the dataset. `k` is at most its number of points; clusters may come in any order."""

    def create_fitter(self, dataset: WeightedDataset) -> Fitter:
        """Return `fit` for one dataset. Override this where the fits for several k share work."""
        return functools.partial(self.fit, dataset)

    def refine(self, dataset: WeightedDataset, state: ClusterState) -> ClusteringResult | None:
        """Continue from an earlier fit's state, or return None if the method has no warm start."""
        return None

    def predict(self, state: ClusterState, points: FloatArray, distance: DistanceFunction) -> Assignment:
        """Assign (n, d) points, which may hold NaN. By default each goes to its nearest exemplar or center."""
        return predict_nearest(state, points, distance)

    # Hooks for models.

    def create_predictor(self, state: ClusterState, distance: DistanceFunction) -> Callable[[FloatArray], Assignment]:
        """Return a thread-safe `predict` for many batches. Override this where they share work, such as an index."""
        return lambda points: self.predict(state, points, distance)

    def get_row_count_dependency(self) -> str | None:
        """Return the name of a given argument that would mean something else on a sample of the source, if any."""
        return None

    def build_model_state(self, dataset: WeightedDataset, result: ClusteringResult) -> ClusterState:
        """Return the state to store. Override this to add what is costly and only a model needs."""
        return result.state

    def find_state_problem(self, state: ClusterState) -> str | None:
        """Return why `predict` cannot use a state that was read from a model table, or None if it can."""
        return None

    def get_answer_probabilities(self, state: ClusterState) -> Mapping[int, tuple[FloatArray, FloatArray]]:
        """For the model table to show: by column of the points, its (m,) values and their (k, m) probabilities."""
        return {}

    def get_sql_constants(self, state: ClusterState) -> Mapping[str, FloatArray | IntArray]:
        """Return the arrays that `build_label_sql` refers to as state['name']."""
        return {"centers": state.centers, **state.components}

    def build_label_sql(self, nearest_label_sql: str) -> str:
        """Return SQL for the label that `predict` gives, plus 1. Noise is 0, and an unassigned point is NULL.

        It can refer to `point`, the scaled row as a DOUBLE[] with NULL for a missing value, and to `state`.
        `nearest_label_sql` gives the label of the default `predict`.
        """
        if type(self).predict is not ClusteringMethod.predict:
            raise ClusterError(
                f"a model of {self.name} cannot be written as SQL", hint="Use cluster_predict", parameter="model"
            )
        return nearest_label_sql

    # Hooks for cluster_refit.

    def refine_assignment(self, dataset: WeightedDataset, assignment: Assignment) -> ClusteringResult | None:
        """Continue from an old model's prediction for the points, or return None to use `refine`.

        A refit scales the columns anew, so `refine` receives the old centers but no other components.
        """
        return None

    def prefers_fresh_fit(self, dataset: WeightedDataset, fresh: ClusteringResult, refined: ClusteringResult) -> bool:
        """Return whether `fresh` is better by enough to justify replacing the old clusters."""
        fresh_cost, refined_cost = (
            dataset.compute_weighted_sum(fit.assignment.distances**self.cost_power) for fit in (fresh, refined)
        )
        return fresh_cost < refined_cost * (1 - MIN_REFIT_GAIN)

    # Hooks for a fit in passes. Each pass predicts every batch, merges their statistics, and updates the state.

    def get_candidate_methods(self) -> list[Self]:
        """Return the methods to fit on the sample. The first pass scores all these fits, and the best continues."""
        return [self]

    def compute_statistics(self, dataset: WeightedDataset, state: ClusterState, assignment: Assignment) -> Statistics:
        """Return the sufficient statistics of one non-empty batch, whose points need not be distinct."""
        return {}

    def merge_statistics(self, first: Statistics, second: Statistics) -> Statistics:
        return {name: first[name] + second[name] for name in first}

    def update_state(self, state: ClusterState, statistics: Statistics) -> StateUpdate:
        """Return the next state from the statistics of all points. An unchanged state ends the passes."""
        return StateUpdate(state)


def register_method[Method: type[ClusteringMethod]](method_class: Method) -> Method:
    """Class decorator that gives a method its SQL function, and makes it a value of `method`."""
    REGISTERED_METHODS[method_class.name] = method_class
    return method_class
