"""The three-stage search for one parameter: a coarse scan, a fine one around the best, then steps outward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from dask_isc.core.method import Method
from dask_isc.core.settings import Upkeep
from dask_isc.estimators.measures import scores
from dask_isc.features.preparation import Preparation

_COARSE_STEPS, _FINE_STEPS, _MOST_OUTWARD_STEPS = 6, 4, 20
_GROUPS: dict[str, Any] = {"method": Method, "prepare": Preparation, "upkeep": Upkeep}
_OF_READING = ("metric", "prepare", "key", "features", "exclude", "mask", "transpose", "client", "n_jobs")


@dataclass(frozen=True)
class Search:
    """`tried` has each value's score, in the order of the search. A value that was refused is not there."""

    best_value: Any
    best_score: float
    best_estimator: Any
    tried: dict[Any, float]


def search(estimator: Any, X: Any, parameter: str, values: Sequence[Any], truth: Any = None) -> Search:
    """Fit copies of `estimator` to `X`, for the best value of `parameter`, such as "eps" or "method__sigma".

    Parameters
    ----------
    values : (low, high), or a list of choices
        A tuple of two numbers is a range: of whole numbers if both are, and in equal ratios if it spans a factor of
        100. The last stage may leave it. Each choice of a list is tried.
    truth : labels, optional
        The score is then the ARI. Otherwise it is the silhouette, with -1 for each row that has no cluster.
    """
    tried: dict[Any, float] = {}
    best: list[Any] = []
    refusals: list[ValueError] = []

    def attempt(value: Any) -> float:
        if value not in tried:
            try:
                model = _with(clone(estimator), parameter, value)
                tried[value] = _score(model, X, truth)
            except ValueError as error:
                refusals.append(error)
                return -np.inf
            if not best or tried[value] > tried[best[0]]:
                best[:] = value, model
        return tried[value]

    if isinstance(values, tuple) and len(values) == 2 and all(isinstance(each, Integral | float) for each in values):
        _three_stages(attempt, *values)
    else:
        for value in values:
            attempt(value)
    if not best:
        raise ValueError(f"No value of {parameter} gave clusters to score. {refusals[0] if refusals else ''}".strip())
    return Search(best[0], tried[best[0]], best[1], tried)


def _three_stages(attempt: Any, low: Any, high: Any) -> None:
    if not low < high:
        raise ValueError(f"The range must rise, not go from {low} to {high}.")
    whole, span = isinstance(low, Integral) and isinstance(high, Integral), _COARSE_STEPS * _FINE_STEPS

    def at(step: int) -> float:
        value = low * (high / low) ** (step / span) if high >= 100 * low > 0 else low + (high - low) * step / span
        return float(attempt(int(np.floor(value + 0.5)) if whole else value))

    coarse = max(range(0, span + 1, _FINE_STEPS), key=at)
    fine = max(range(max(0, coarse - _FINE_STEPS + 1), min(span, coarse + _FINE_STEPS - 1) + 1), key=at)
    stride = max(1, -(-span // (high - low))) if whole else 1
    for direction in (-stride, stride):
        for step in range(fine, fine + direction * _MOST_OUTWARD_STEPS, direction):
            if at(step + direction) <= at(step):
                break


def _with(model: Any, parameter: str, value: Any) -> Any:
    """scikit-learn's `set_params` cannot reach into the frozen groups of parameters."""
    path, _, name = parameter.rpartition("__")
    if path and (group := _GROUPS.get(path.rpartition("__")[2])):
        return model.set_params(**{path: replace(model.get_params()[path] or group(), **{name: value})})
    return model.set_params(**{parameter: value})


def _score(model: Any, X: Any, truth: Any) -> float:
    labels, params = model.fit_predict(X), (getattr(model, "spectral", None) or model).get_params()
    found = scores(X, labels, truth, **{name: params[name] for name in _OF_READING if name in params})
    return (found.silhouette + 1) * found.n_scored / found.n_rows - 1 if found.ari is None else found.ari
