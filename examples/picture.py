"""The README's picture: k-means and dask-isc on the same curves."""

from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from dask_isc import IncrementalSpectralClustering
from dask_isc.datasets import make_curves

X, _ = make_curves(20_000, n_clusters=4, seed=3)
figure, places = Figure((9, 3.6), layout="constrained"), PCA(2).fit_transform(X)
models = {"k-means": KMeans(4, random_state=0), "dask-isc": IncrementalSpectralClustering(4)}
for ax, (name, model) in zip(figure.subplots(1, 2), models.items(), strict=True):
    ax.scatter(*places.T, 1, model.fit_predict(X), cmap="tab10", vmin=0, vmax=9, linewidths=0)
    ax.set_title(name)
    ax.set_axis_off()
figure.savefig("curves.png", dpi=90)
print("Wrote curves.png")
