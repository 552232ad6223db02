"""From prepared rows back to the user's own features, as far as a linear map can tell."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dask_isc.features.columns import Select
from dask_isc.features.counts import Counts
from dask_isc.features.distances import MinHash
from dask_isc.features.matrices import Matrix
from dask_isc.features.projections import Project
from dask_isc.features.recipe import Recipe
from dask_isc.features.words import Text


class Trace(NamedTuple):
    """A difference between prepared rows, times `matrix`, is about that in the features `names`.

    Genes and words are `comparable`: they share a scale, and it is their presence that marks a cluster.
    """

    matrix: Matrix
    names: list[str]
    comparable: bool


def trace(recipe: Recipe) -> Trace | None:
    """None for a network, and for hashed rows."""
    if not recipe.n_inputs or any(isinstance(step, MinHash) for step in recipe.joint):
        return None
    given = recipe.features or [f"column {at}" for at in range(recipe.n_inputs)]
    names = [name for name in given if name not in recipe.words]
    for step in recipe.numeric:
        if isinstance(step, Select | Counts):
            names = [names[at] for at in (step.kept if isinstance(step, Select) else step.genes)]
    blocks = [sparse.eye_array(len(names))] if names else []
    for coder in recipe.coders:
        blocks.append(coder.topics.T if isinstance(coder, Text) else np.eye(len(coder.levels)))
        names += coder.terms if isinstance(coder, Text) else [f"{coder.column} = {each}" for each in coder.levels]
    matrix = sparse.block_diag(list(map(sparse.coo_array, blocks)), "csr")
    for step in recipe.joint:
        if isinstance(step, Project):
            matrix = np.linalg.pinv(step.matrix) @ matrix
    return Trace(matrix, names, recipe.takes_counts or any(isinstance(coder, Text) for coder in recipe.coders))
