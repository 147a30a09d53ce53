"""The arguments of `method := 'auto'`, which stands for a choice among the registered methods."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from duckdb_cluster.distances.metrics import METRIC, MINKOWSKI_P, get_metric
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.parameters import SEED, Integer, Parameter, Parameterized

AUTO = "auto"


@dataclass(frozen=True, kw_only=True)
class AutoMethod(Parameterized):
    """Constraints on the choice. functions/candidate_ranking.py makes it."""

    k: int | None = Parameter(Integer(1, 100), None, "The number of clusters. By default it is chosen.").as_field()
    metric: str | None = Parameter(
        METRIC.type, None, "Compare only methods under this distance. 'gower' makes every category a feature."
    ).as_field()
    p: float | None = MINKOWSKI_P.as_field()
    seed: int = SEED.as_field()

    def __post_init__(self) -> None:
        get_metric(self.metric or "euclidean", self.p)

    @classmethod
    def from_call(cls, arguments: Mapping[str, Any], method_parameters: Mapping[str, Parameter]) -> Self:
        """Like `from_arguments`, but reject an argument in `method_parameters` that belongs to a specific method."""
        for name, parameter in method_parameters.items():
            value = arguments.get(name)
            if name != "method" and name not in cls.get_parameters() and value not in (None, parameter.default):
                raise ClusterError(
                    t"{Argument(name, value)} does not apply to {Argument('method', AUTO)}",
                    hint="Leave it out, or name a method",
                    parameter=name,
                    value=value,
                )
        return cls.from_arguments(arguments)
