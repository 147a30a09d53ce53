"""Converts between a mixture with its parameters and the `ClusterState` that a model stores.

docs/model-format.md defines the names of the components.
"""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.methods.mixture.categorical import CategoricalFamily
from duckdb_cluster.methods.mixture.family import ComponentFamily, Parameters
from duckdb_cluster.methods.mixture.gaussian import (
    DIAGONAL_STRUCTURES,
    STRUCTURES,
    GaussianFamily,
    create_gaussian_family,
    factorize_covariances,
)
from duckdb_cluster.methods.mixture.model import MixtureModel
from duckdb_cluster.methods.result import ClusterState


class FittedMixture(NamedTuple):
    model: MixtureModel
    parameters: Parameters  # of a single start

    @property
    def cluster_count(self) -> int:
        return self.parameters["weights"].shape[1]

    @property
    def categorical(self) -> CategoricalFamily | None:
        return next((family for family in self.model.families if isinstance(family, CategoricalFamily)), None)

    @property
    def gaussian(self) -> GaussianFamily | None:
        return next((family for family in self.model.families if isinstance(family, GaussianFamily)), None)


def _get_covariance_parameter(structure: str) -> str:
    return "variances" if structure in DIAGONAL_STRUCTURES else "covariances"


def encode_state(mixture: FittedMixture) -> ClusterState:
    """A center has a component's means, and its most probable levels."""
    k, parameters = mixture.cluster_count, {name: array[0] for name, array in mixture.parameters.items()}
    column_count = sum(len(family.column_indices) for family in mixture.model.families)
    centers, components = np.empty((k, column_count)), {"proportion": parameters["weights"]}
    if categorical := mixture.categorical:
        probabilities, level_counts = parameters["level_probabilities"], np.zeros((k, column_count))
        level_counts[:, categorical.column_indices] = categorical.level_counts
        for j, levels, shares in zip(categorical.column_indices, categorical.levels, categorical.split(probabilities)):
            centers[:, j] = levels[shares.argmax(axis=1)]
        components |= {
            "level_counts": level_counts,
            "level_values": np.tile(categorical.level_values, (k, 1)),
            "level_probabilities": probabilities,
        }
    if gaussian := mixture.gaussian:
        centers[:, gaussian.column_indices] = parameters["means"]
        components |= {
            f"{gaussian.structure}_covariance": parameters[_get_covariance_parameter(gaussian.structure)],
            "variance_floors": np.tile(gaussian.floors, (k, 1)),
        }
    return ClusterState(centers, components=components)


def decode_state(state: ClusterState) -> FittedMixture:
    components = state.components
    families: list[ComponentFamily] = []
    parameters = {"weights": components["proportion"]}
    level_counts = components.get("level_counts", np.zeros(state.centers.shape))[0].astype(np.intp)
    if (nominal := np.flatnonzero(level_counts)).size:
        levels = np.split(components["level_values"][0], level_counts[nominal].cumsum()[:-1])
        families.append(CategoricalFamily(nominal, levels))
        parameters["level_probabilities"] = components["level_probabilities"]
    if (continuous := np.flatnonzero(level_counts == 0)).size:
        [structure] = (name for name in STRUCTURES if f"{name}_covariance" in components)
        families.append(create_gaussian_family(continuous, structure, components["variance_floors"][0]))
        parameters["means"] = state.centers[:, continuous]
        parameters[_get_covariance_parameter(structure)] = components[f"{structure}_covariance"]
    return FittedMixture(MixtureModel(families), {name: array[None] for name, array in parameters.items()})


def is_valid_state(state: ClusterState) -> bool:
    """Return whether a state from a model table is complete and consistent. The kernels check no bounds."""
    try:
        mixture = decode_state(state)
    except KeyError, ValueError, IndexError:
        return False
    if {name: array.shape for name, array in state.components.items()} != _get_expected_shapes(state, mixture):
        return False
    parameters, categorical = mixture.parameters, mixture.categorical
    if not all(np.isfinite(array).all() for array in (*state.components.values(), *parameters.values())):
        return False
    if not all((parameters[name] > 0).all() for name in parameters.keys() - {"means", "covariances"}):
        return False
    if categorical and not all(len(levels) and (np.diff(levels) > 0).all() for levels in categorical.levels):
        return False
    return "covariances" not in parameters or bool(
        np.isfinite(factorize_covariances(parameters["covariances"][0])[1]).all()
    )


def _get_expected_shapes(state: ClusterState, mixture: FittedMixture) -> dict[str, tuple[int, ...]]:
    k = len(state.centers)
    shapes: dict[str, tuple[int, ...]] = {"proportion": (k,)}
    if mixture.categorical:
        level_shape = k, int(state.components["level_counts"][0].sum())
        shapes |= {"level_counts": state.centers.shape, "level_values": level_shape, "level_probabilities": level_shape}
    if gaussian := mixture.gaussian:
        d = len(gaussian.column_indices)
        covariance_shape = (k, d) if gaussian.structure in DIAGONAL_STRUCTURES else (k, d, d)
        shapes |= {f"{gaussian.structure}_covariance": covariance_shape, "variance_floors": (k, d)}
    return shapes
