"""Linear classifiers on a few forward-selected variables, and their cross-validated accuracy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.runtime.execution import parallel_map, raise_if_cancelled

FOLD_COUNT = 5
# Added to the within-class variance of standardized columns, which may be collinear or constant within the classes.
_RIDGE = 1e-3
# The precision of the normal prior, around the discriminant's coefficients, of the logistic regression.
_PRIOR_PRECISION = 2.0
_MAX_NEWTON_STEPS = 3
# Newton's method is quadratic in the number of coefficients, so a larger classifier stays a plain discriminant.
_MAX_REFINED_COEFFICIENTS = 400


class Design(NamedTuple):
    """n labeled rows. A variable has one of the p columns, or for a category one for each of its frequent levels."""

    # (n, p) Centered and without missing values.
    matrix: FloatArray
    # For each variable, the indices of its columns.
    column_groups: list[IntArray]
    # (n, variables) Whether the row had a value.
    is_answered: BoolArray
    labels: IntArray
    # With a mean of 1.
    weights: FloatArray
    class_count: int

    def get_columns(self, variables: list[int]) -> IntArray:
        return np.concatenate([self.column_groups[variable] for variable in variables])

    def get_predictors(self, variables: list[int], rows: IntArray) -> FloatArray:
        """Return (1 + columns, rows), with a leading 1 for the intercept."""
        return np.vstack([np.ones(len(rows)), self.matrix[np.ix_(rows, self.get_columns(variables))].T])


def _compute_log_probabilities(coefficients: FloatArray, predictors: FloatArray) -> FloatArray:
    scores = coefficients @ predictors
    scores -= scores.max(axis=0)
    return scores - np.log(np.exp(scores).sum(axis=0))


class Trainer:
    """Selects variables and fits classifiers on some of a design's rows."""

    def __init__(self, design: Design, rows: IntArray) -> None:
        self._design, self._rows = design, rows
        matrix, self._labels, self._weights = design.matrix[rows], design.labels[rows], design.weights[rows]
        self._targets = (self._labels == np.arange(design.class_count)[:, None]) * self._weights
        class_weights = np.maximum(self._targets.sum(axis=1), 1e-12)
        self._priors, self._means = class_weights / class_weights.sum(), self._targets @ matrix / class_weights[:, None]
        residuals = (matrix - self._means[self._labels]) * np.sqrt(self._weights / class_weights.sum())[:, None]
        self._within = residuals.T @ residuals + _RIDGE * np.eye(matrix.shape[1])

    def select_variables(self, count: int) -> Iterator[list[int]]:
        """Yield the best 1, 2, ..., `count` variables by forward selection on the trace of Pillai (1955).

        Unlike Wilks' lambda, the trace gains nothing from separating classes that are already apart.
        """
        design, selected = self._design, []
        between = (self._means - self._priors @ self._means) * np.sqrt(self._priors)[:, None]
        total = self._within + between.T @ between
        # What one column of noise adds to the trace, on average.
        chance = (design.class_count - 1) * float((self._weights**2).sum() / self._weights.sum() ** 2)

        def compute_gain(variable: int) -> float:
            columns = design.column_groups[variable]
            if len(columns) == 1:
                return gains[columns[0]] - chance
            solved = np.linalg.solve(total[np.ix_(columns, columns)], between[:, columns].T)
            return float((between[:, columns].T * solved).sum()) - chance * (len(columns) - 1)

        for _ in range(count):
            raise_if_cancelled()
            gains = (between**2).sum(axis=0) / np.maximum(total.diagonal(), _RIDGE)
            remaining = [variable for variable in range(len(design.column_groups)) if variable not in selected]
            selected.append(max(remaining, key=compute_gain))
            # Partial the new columns out of the others.
            columns = design.column_groups[selected[-1]]
            slopes = np.linalg.solve(total[np.ix_(columns, columns)], total[columns])
            between, total = between - between[:, columns] @ slopes, total - total[:, columns] @ slopes
            yield list(selected)

    def fit_coefficients(self, variables: list[int]) -> FloatArray:
        """Return (k, 1 + columns): Fisher's (1936) linear discriminant, refined by multinomial logistic regression."""
        columns = self._design.get_columns(variables)
        slopes = np.linalg.solve(self._within[np.ix_(columns, columns)], self._means[:, columns].T).T
        intercepts = np.log(self._priors) - (slopes * self._means[:, columns]).sum(axis=1) / 2
        coefficients = np.column_stack([intercepts, slopes])
        if coefficients.size <= _MAX_REFINED_COEFFICIENTS:
            coefficients = self._refine(coefficients, self._design.get_predictors(variables, self._rows))
        # The last digits depend on the summation order of BLAS, and so on its thread count.
        return (coefficients - coefficients.mean(axis=0)).round(6)

    def _refine(self, prior: FloatArray, predictors: FloatArray) -> FloatArray:
        """Take Newton steps, with step halving, on the penalized log-likelihood (Hastie et al., 2009, section 4.4)."""

        def evaluate(coefficients: FloatArray) -> tuple[float, FloatArray]:
            log_probabilities = _compute_log_probabilities(coefficients, predictors)
            penalty = _PRIOR_PRECISION / 2 * ((coefficients - prior) ** 2).sum()
            return penalty - (self._targets * log_probabilities).sum(), np.exp(np.maximum(log_probabilities, -50))

        coefficients, (loss, probabilities), width = prior, evaluate(prior), len(predictors)
        for _ in range(_MAX_NEWTON_STEPS):
            raise_if_cancelled()
            gradient = (probabilities * self._weights - self._targets) @ predictors.T
            gradient += _PRIOR_PRECISION * (coefficients - prior)
            # Rows whose class is certain add nothing to the Hessian.
            uncertain = np.flatnonzero(probabilities.max(axis=0) < 1 - 1e-4)
            scaled = predictors[:, uncertain] * np.sqrt(self._weights[uncertain])
            products = (probabilities[:, None, uncertain] * scaled).reshape(prior.size, -1)
            hessian = _PRIOR_PRECISION * np.eye(prior.size) - products @ products.T
            for start in range(0, prior.size, width):
                hessian[start : start + width, start : start + width] += products[start : start + width] @ scaled.T
            step = np.linalg.solve(hessian, gradient.ravel()).reshape(prior.shape)
            if (step * gradient).sum() < 1:  # the loss can fall by about half of this
                break
            for _ in range(20):
                if (trial := evaluate(coefficients - step))[0] < loss:
                    coefficients, (loss, probabilities) = coefficients - step, trial
                    break
                step /= 2
        return coefficients


def cross_validate(design: Design, variable_count: int, seed: int) -> FloatArray:
    """Return (variable_count, k): the weight of each class that is assigned correctly from 1, 2, ... variables.

    Each fold selects its own variables, since a selection on all rows overstates the accuracy (Ambroise and McLachlan,
    2002). A row with fewer than half of the answers gets no class, which counts as an error.
    """
    row_count = len(design.labels)
    folds = np.empty(row_count, np.intp)
    folds[np.lexsort((np.random.default_rng(seed).random(row_count), design.labels))] = (
        np.arange(row_count) % FOLD_COUNT
    )

    def score_fold(fold: int) -> list[FloatArray]:
        trainer, rows = Trainer(design, np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
        labels, correct_weights = design.labels[rows], []
        for variables in trainer.select_variables(variable_count):
            predicted = (trainer.fit_coefficients(variables) @ design.get_predictors(variables, rows)).argmax(axis=0)
            is_assigned = 2 * design.is_answered[np.ix_(rows, variables)].sum(axis=1) >= len(variables)
            weights = design.weights[rows] * (is_assigned & (predicted == labels))
            correct_weights.append(np.bincount(labels, weights, design.class_count))
        return correct_weights

    return np.sum(parallel_map(score_fold, range(FOLD_COUNT), "cross-validating"), axis=0)
