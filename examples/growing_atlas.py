"""An atlas gains a donor each week. The clusters keep their ids and names, and a new type gets its own."""

from dask_isc import IncrementalSpectralClustering
from dask_isc.datasets import make_curves


def donor(week, n_types):
    cells, types = make_curves(20_000, n_clusters=6, block=week)
    return cells[types < n_types]


model = IncrementalSpectralClustering(n_clusters=5).partial_fit(donor(0, n_types=5), name="week 0")
model.rename({0: "most common"})

for week, n_types in [(1, 5), (2, 6), (3, 6)]:
    model.partial_fit(donor(week, n_types), name=f"week {week}")
    print(f"Week {week}: {model.n_clusters_} clusters.", *model.changes_)

model.remove(batch="week 1")
print("Ids:", model.cluster_ids_, "Names:", model.cluster_names_)
