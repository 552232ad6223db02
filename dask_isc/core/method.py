"""The textbook's choices, as options on the one pipeline."""

from dataclasses import dataclass, fields
from numbers import Integral, Real

_CHOICES = {
    "graph": ("links", "neighbours", "threshold", "gaussian"),
    "weighted": (True, False),
    "laplacian": ("symmetric", "random-walk", "unnormalised"),
    "final": ("merge", "kmeans", "hierarchical"),
    "selection": ("kmeans++", "farthest"),
    "labelling": ("vote", "nearest"),
}
_FOR_GRAPHS = {
    "weighted": ("neighbours", "threshold"),
    "n_neighbours": ("neighbours",),
    "threshold": ("threshold",),
    "min_degree": ("threshold",),
}


@dataclass(frozen=True)
class Method:
    """The defaults are what measures best. With s(x, y) = exp(-‖x - y‖² / 2σ²):

    Parameters
    ----------
    graph : {"links", "neighbours", "threshold", "gaussian"}
        Over the representatives: the sum of the rows' links, or s among the `n_neighbours` nearest, s where it reaches
        `threshold`, or all of s.
    weighted : bool
        If not, each edge of a neighbours or threshold graph counts 1.
    min_degree : int
        In a threshold graph, each representative is joined to at least this many.
    sigma : float, optional
        In the prepared rows' units. By default the median distance from a representative to its seventh nearest.
    laplacian : {"symmetric", "random-walk", "unnormalised"}
    final : {"merge", "kmeans", "hierarchical"}
        Split finely and merge; or k-means or Ward's method on the lowest k eigenvectors.
    selection : {"kmeans++", "farthest"}
        "farthest" spreads the representatives over the dense rows alone, each as far as can be from those before.
    labelling : {"vote", "nearest"}
        A row's links vote, or its nearest representative decides.
    """

    graph: str = "links"
    weighted: bool = True
    n_neighbours: int = 10
    threshold: float = 0.1
    min_degree: int = 1
    sigma: float | None = None
    laplacian: str = "symmetric"
    final: str = "merge"
    selection: str = "kmeans++"
    labelling: str = "vote"

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if name in _CHOICES:
                if value not in _CHOICES[name]:
                    raise ValueError(f"{name} must be one of {', '.join(map(str, _CHOICES[name]))}, not {value!r}.")
            elif value is not None or name != "sigma":
                counts = isinstance(field.default, int)
                if not isinstance(value, Integral if counts else Real) or not 0 < float(value) < float("inf"):
                    raise ValueError(f"{name} must be a {'whole ' * counts}number above zero, not {value!r}.")
                object.__setattr__(self, name, (int if counts else float)(float(value)))
            if value != field.default and self.graph not in _FOR_GRAPHS.get(name, (self.graph,)):
                raise ValueError(f"{name} has no use with graph={self.graph!r}.")
        if self.threshold >= 1:
            raise ValueError(f"threshold is a similarity, so it must be under 1, not {self.threshold}.")
        if self.sigma is not None and self.selection != "farthest" and not self.uses_similarity:
            raise ValueError(f"sigma has no use with graph={self.graph!r} and weighted={self.weighted}.")
        if self.laplacian != "symmetric" and self.final == "merge":
            raise ValueError(f"laplacian={self.laplacian!r} needs final='kmeans' or 'hierarchical'.")

    @property
    def uses_similarity(self) -> bool:
        return self.graph in ("threshold", "gaussian") or (self.graph == "neighbours" and self.weighted)
