"""Chooses a mixture's number of components and its covariance structure by BIC."""

import functools
import math
from collections.abc import Mapping

from duckdb_cluster.methods.mixture.search import SAME_OPTIMUM_TOLERANCE, MixtureFit, MixtureSearch, get_bic_margin

MAX_AUTO_CLUSTERS = 20
# The search over k ends after this many values without a lower BIC.
_MAX_WORSE_CLUSTER_COUNTS = 2
# The most screened models that get a thorough search.
_MAX_SHORTLIST_LENGTH = 3


def _finish_fit(search: MixtureSearch, screened: MixtureFit) -> MixtureFit:
    """Return the fit that a call with this k and structure gives, unless the screening found a better optimum."""
    fit = search.search_thoroughly(screened.structure, screened.cluster_count)
    if screened.solution.scores[0] <= fit.solution.scores[0] + SAME_OPTIMUM_TOLERANCE * search.row_count:
        return fit
    return search.refine_parameters(screened.structure, screened.solution.parameters)


def find_best_fit(search: MixtureSearch, candidates: Mapping[int, list[str]]) -> MixtureFit:
    """Return the fit of lowest BIC. `candidates` lists the structures to try for each k, in ascending order."""
    (first_k, first_structures), *others = candidates.items()
    if not others and len(first_structures) == 1:
        return search.search_thoroughly(first_structures[0], first_k)

    fits: list[MixtureFit] = []
    for k, structures in candidates.items():
        if fits and k > fits[0].cluster_count + _MAX_WORSE_CLUSTER_COUNTS:
            break
        for structure in sorted(structures, key=functools.partial(search.estimate_bic, k=k)):
            fits.append(search.screen(structure, k, fits[0].bic if fits else math.inf))
            fits.sort(key=lambda fit: fit.bic)
        del fits[_MAX_SHORTLIST_LENGTH:]
    max_bic = fits[0].bic + get_bic_margin(search.row_count)
    return min((_finish_fit(search, fit) for fit in fits if fit.bic <= max_bic), key=lambda fit: round(fit.bic, 6))
