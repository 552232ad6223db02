"""Plots, profiles, the repr and the report. tests/deploy opens the report in a browser."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import plot
from tests.helpers import NAMES, blobs, cells, id_of, invoke, with_a_past

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(scope="module")
def model():
    return with_a_past()


@pytest.mark.parametrize("name", sorted(set(plot.__all__) - {"raster"}))
def test_each_plot_draws_on_the_axes_given(model, name):
    ax = Figure().subplots()
    assert getattr(plot, name)(model, ax, **({"counts": [2, 3, 4]} if name == "choice_of_k" else {})) is ax
    assert ax.has_data()
    ax.figure.savefig("plot.svg")


def test_colours_follow_the_ids(model):
    colors = list(model.cluster_colors_.values())
    assert [to_hex(bar.get_facecolor()) for bar in plot.sizes(model, Figure().subplots()).patches] == colors
    small = ISC(3).fit(blobs(40)[0])
    dots = plot.embedding(small, Figure().subplots(), "tsne").collections[0]
    assert set(map(to_hex, dots.get_facecolors())) == set(small.cluster_colors_.values())


def test_the_raster_is_thinned_and_north_is_up():
    fields = np.arange(60)[:, None] // 20 + np.zeros(2100, int)
    values = 20 * np.eye(3)[fields] + np.random.default_rng(0).normal(size=(*fields.shape, 3))
    model = ISC(3).fit(xr.DataArray(values, {"y": np.arange(60.0)}, ("y", "x", "band")))
    image = plot.raster(model, Figure().subplots(), most_pixels=700).images[0].get_array()
    assert image.shape == (20, 700, 4)
    assert to_hex(np.median(image[0], axis=0).data) == model.cluster_colors_[id_of(model.labels_[-1])]
    with pytest.raises(ValueError, match="not the pixels"):
        plot.raster(ISC(3).fit(blobs(40)[0]), Figure().subplots())


def test_marker_genes_and_typical_cells():
    adata = cells(300)
    model = ISC(3).fit(adata)
    for cluster, row in model.describe().iterrows():
        (kind,) = set(adata.obs["kind"][row["typical_rows"]])
        assert (id_of(model.labels_[adata.obs["kind"] == kind]), row["rows"]) == (
            cluster,
            (model.labels_ == cluster).sum(),
        )
        assert [int(gene[4:]) // 25 for gene in row["top_features"]] == [kind] * 5


def test_keywords_columns_and_central_rows():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"{topic}{at}" for at in rng.integers(30, size=6)) for topic in ["cat", "dog"] * 200]
    assert {tuple({word[:3] for word in top}) for top in ISC(2).fit(texts).describe()["top_features"]} == {
        ("cat",),
        ("dog",),
    }
    X, y = blobs([9000, 3000], (0, 1), d=3)
    table = ISC(2).fit(pd.DataFrame(X, columns=list("abc"))).describe()
    assert table["top_features"].tolist() == [["a ↓"], ["a ↑"]]
    assert np.linalg.norm(X[table["typical_rows"][0]], axis=1).max() < np.median(np.linalg.norm(X[y == 0], axis=1))


def test_the_repr_keeps_names_as_text(model):
    assert "<script" not in model._repr_html_()
    assert "&lt;script&gt;" in model._repr_mimebundle_()["text/html"]
    assert "IncrementalSpectralClustering" in ISC()._repr_html_()


@pytest.mark.parametrize(
    "fit",
    [
        with_a_past,
        lambda: ISC().fit(blobs(200, (0,), d=2)[0][:, :1]),
        lambda: ISC(2).fit(nx.karate_club_graph()),
        lambda: ISC(3, metric="jaccard").fit(cells(50).X),
        lambda: ISC(3).fit(xr.DataArray(blobs(400)[0].reshape(30, 40, 5), dims=("y", "x", "band"))),
    ],
    ids=["a past", "one cluster", "network", "jaccard", "raster"],
)
def test_a_report_on_any_model(fit):
    model = fit().save("m.zarr")
    invoke("report", "m.zarr", "--out", "r.html", "--title", NAMES[0])
    page = Path("r.html").read_text()
    assert page.count('class="dot"') == model.n_clusters_
    assert "<script" not in page
    with pytest.raises(FileExistsError):
        model.report("r.html")
