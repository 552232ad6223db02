"""The one place where clusters get their ids: a new partition is matched to the old, and the changes are named."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from dask_isc.core.clusters import Clusters


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Change:
    """Something that happened to a model: the clusters `parents` became the clusters `ids`.

    `kind` is "born", "split", "merged", "died" or "named"; or, for the model as a whole, "refreshed",
    "consolidated", "refresh due" or "skipped".
    """

    kind: str
    ids: tuple[int, ...]
    parents: tuple[int, ...]
    reason: str
    time: str = field(default_factory=now, compare=False)

    def __str__(self) -> str:
        ids, parents = (", ".join(map(str, each)) for each in (self.ids, self.parents))
        what = f"{parents} -> {ids}" if ids and parents else ids or parents
        return f"{self.kind} {what}".rstrip() + f": {self.reason}"


def match(
    old: Clusters, group: np.ndarray, rows: np.ndarray, reason: str, ending: int | None = None
) -> tuple[Clusters, list[Change]]:
    """Give an id to each `group` of representatives, which have `rows` each. Those new to the model have the id -1.

    A group inherits an id if it and the old cluster are each other's largest overlap. The id `ending` is not passed on.
    """
    group = np.unique(group, return_inverse=True)[1]
    before, column = np.unique(old.of, return_inverse=True)
    overlap = np.zeros((group.max() + 1, len(before)))
    np.add.at(overlap, (group, column), rows + 1e-9)
    # What is new says nothing of a group's descent, unless it is all there is.
    known = overlap * (before >= 0)
    source, heir = known.argmax(axis=1), overlap.argmax(axis=0)

    ids, next_id = np.empty(len(overlap), np.int32), old.next_id
    changes = []
    children: dict[int, tuple[int, ...]] = {}
    for at in np.argsort(-overlap.sum(axis=1), kind="stable"):
        parent = int(before[source[at]]) if known[at].any() else -1
        if parent >= 0 and parent != ending and heir[source[at]] == at:
            ids[at] = parent
            continue
        ids[at], next_id = next_id, next_id + 1
        if parent < 0:
            changes.append(Change("born", (int(ids[at]),), (), reason))
        else:
            children[parent] = (*children.get(parent, ()), int(ids[at]))

    names = dict(old.names)
    for parent, born in children.items():
        changes.append(Change("split", (parent, *born) if parent in ids else born, (parent,), reason))
        if parent == ending and parent in names:
            names.update({child: f"{names[parent]} {number}" for number, child in enumerate(born, 1)})
    absorbed: dict[int, tuple[int, ...]] = {}
    for at, parent in enumerate(before.tolist()):
        if parent >= 0 and parent not in ids and parent not in children:
            absorbed[int(ids[heir[at]])] = (*absorbed.get(int(ids[heir[at]]), ()), parent)
    for keeper, lost in absorbed.items():
        changes.append(Change("merged", (keeper,), (keeper, *lost) if keeper < old.next_id else lost, reason))
        if keeper not in names and (named := [names[parent] for parent in lost if parent in names]):
            names[keeper] = named[0]
    return living(replace(old, of=ids[group], next_id=next_id, names=names)), changes


def living(clusters: Clusters) -> Clusters:
    """Without the names and pins of clusters that are no more. The history keeps those names."""
    ids = set(clusters.ids.tolist())
    names = {cluster: name for cluster, name in clusters.names.items() if cluster in ids}
    return replace(clusters, names=names, pinned=clusters.pinned & ids)


def lineage(history: tuple[Change, ...], cluster: int) -> list[Change]:
    """The changes that led to `cluster` or ended it, and those of its ancestors, oldest first."""
    family, found = {cluster}, []
    for change in reversed(history):
        if family.intersection(change.ids) or cluster in change.parents:
            found.append(change)
            if family.intersection(change.ids):
                family.update(change.parents)
    return found[::-1]
