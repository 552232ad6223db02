"""The mathematics, against plain references."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import davies_bouldin_score, silhouette_score

from dask_isc import IncrementalSpectralClustering
from dask_isc.core import scores
from dask_isc.core.graph import Graph, normalised_cut
from dask_isc.core.hashing import DIGEST_RANGE, digest, fingerprints, priorities
from dask_isc.core.kmeans import seed_centres
from dask_isc.core.links import Links
from dask_isc.core.merge import merge_pieces
from dask_isc.core.nearest import nearest
from dask_isc.core.products import chebyshev
from dask_isc.core.refine import refine
from dask_isc.core.spectrum import lowest_eigenpairs
from dask_isc.core.sums import ROW, move_upper, sum_links
from dask_isc.core.survey import lowest
from dask_isc.core.terrain import Terrain
from dask_isc.core.valley import valley_p_value
from dask_isc.datasets import make_curves

seeds = st.integers(0, 2**32 - 1)


@given(
    seeds, st.integers(1, 200), st.integers(1, 300), st.integers(1, 70), st.integers(1, 13), st.sampled_from([0, 1e4])
)
def test_search_finds_the_exact_neighbours(seed, n_rows, n_points, width, count, apart):
    rng, count = np.random.default_rng(seed), min(count, n_points)
    # Tight groups far apart are where a product of float32 loses its digits.
    places = apart * rng.normal(size=(4, width))
    rows, points = (
        (places[rng.integers(4, size=n)] + rng.normal(size=(n, width))).astype("f4") for n in (n_rows, n_points)
    )
    exact = cdist(rows, points, "sqeuclidean")
    found = nearest(rows, points, count)
    slack = {"rtol": 1e-2, "atol": 1e-2 * np.sort(exact)[:, count - 1].max()}
    np.testing.assert_allclose(found.distance, np.sort(exact)[:, :count], **slack)
    np.testing.assert_allclose(np.take_along_axis(exact, found.index, 1), found.distance, **slack)
    assert all(len(set(row)) == count for row in found.index.tolist())


def test_search_marks_rows_that_cannot_be_measured():
    rows = np.array([[0, 0], [np.nan, 0], [3e38, 0], [1, 1]], "f4")
    distance = nearest(rows, np.eye(2, dtype="f4"), 2).distance
    np.testing.assert_allclose(distance[:, 0], [1, np.nan, np.inf, 1], rtol=1e-4)


@pytest.mark.parametrize("width", [6, 16, 50])
def test_index_recalls_the_neighbours_of_unseen_rows(width):
    index = IncrementalSpectralClustering(10).fit(make_curves(70_000, width)[0])._model.linker.index
    rows = make_curves(3000, width, block=1)[0]
    exact = np.argsort(cdist(rows, index.points), axis=1)[:, :8]
    found = index.search(rows, 9).index
    assert np.mean(found[:, 0] == exact[:, 0]) > 0.995
    assert np.mean((exact[:, :, None] == found[:, None, :]).any(axis=2)) > 0.99
    assert np.diff(index.bounds).mean() < len(index) / 8


def random_links(rng, n_rows, size):
    targets = np.argsort(rng.random((n_rows, size)), axis=1)[:, :8].astype("u2")
    strengths = -np.sort(-rng.integers(0, 256, (n_rows, 8)), axis=1)
    strengths[:, 0] = 255
    status = rng.choice(np.array([0, 0, 0, 2, 3], "u1"), n_rows)
    return Links(targets, strengths.astype("u1"), np.ones(n_rows, "f2"), status, rng.random(n_rows, "f4") * 3)


@given(seeds, st.integers(1, 300), st.integers(8, 40))
def test_w_is_the_sum_of_outer_products(seed, n_rows, size):
    links = random_links(np.random.default_rng(seed), n_rows, size)
    z = np.zeros((n_rows, size))
    np.put_along_axis(z, links.targets.astype(int), links.strengths / links.strengths.sum(1, keepdims=True), 1)
    expected = np.triu((z.T * links.weight * (links.status == 0)) @ z)
    np.testing.assert_allclose(sum_links(links, size, 8, 1.0).toarray() / ROW, expected, atol=1e-3 * n_rows**0.5)


@given(seeds, st.integers(2, 300), st.sampled_from([4, 8]))
def test_w_is_exact_under_any_split_order_and_retirement(seed, n_rows, n_links):
    rng = np.random.default_rng(seed)
    links = random_links(rng, n_rows, 20)
    whole = sum_links(links, 20, n_links, 1.0)
    parts = [sum_links(links.take(at), 20, n_links, 1.0) for at in np.array_split(rng.permutation(n_rows), 2)]
    assert ((parts[0] + parts[1]) != whole).nnz == 0
    successor = rng.integers(0, 7, 20).astype("u2")
    moved = Links(successor[links.targets], links.strengths, links.novelty, links.status, links.weight)
    assert (sum_links(moved, 7, n_links, 1.0) != move_upper(whole, successor, 7)).nnz == 0


def ring(n):
    step = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=1 - n)
    return step + step.T


def grid(n):
    path = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=-1)
    return sparse.kronsum(path, path)


def tangle(n):
    edges = sparse.random_array((n, n), density=0.02, rng=0)
    return edges + edges.T + ring(n)


def star(n):
    spokes = sparse.coo_array((np.ones(n - 1), (np.zeros(n - 1, int), np.arange(1, n))), shape=(n, n))
    return spokes + spokes.T


GRAPHS = {
    "ring": ring(900),
    "long ring": ring(2500),
    "small ring": ring(40),
    "grid": grid(30),
    "four rings": sparse.block_diag([ring(300)] * 4),
    "more pieces than columns": sparse.block_diag([ring(5)] * 120),
    "tangles": sparse.block_diag([tangle(150), tangle(450)]),
    "star": star(500),
    "complete": 1 - np.eye(400),
    "cliques": np.kron(np.eye(8) + 0.1, np.ones((50, 50))) * (1 - np.eye(400)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_eigenvalues_match_a_dense_solver_with_multiplicity(name):
    graph = sparse.csr_array(GRAPHS[name], dtype=float)
    laplacian = np.eye(graph.shape[0]) - graph.toarray() / np.sqrt(np.outer(graph.sum(axis=1), graph.sum(axis=1)))
    values, vectors = lowest_eigenpairs(graph, 16, np.random.default_rng(0))
    rounding = 1e-6 * max(1, np.diff(graph.indptr).max() / 100)  # of a float32 sum over a node's edges
    np.testing.assert_allclose(values, linalg.eigvalsh(laplacian)[:16], rtol=1e-3, atol=rounding)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(16), atol=rounding)
    assert np.linalg.norm(laplacian @ vectors - vectors * values, axis=0).max() < 1e-2


@given(seeds, st.integers(1, 60), st.integers(1, 110), st.integers(1, 6))
def test_a_polynomial_of_a_matrix_acts_on_its_eigenvalues(seed, size, columns, degree):
    rng = np.random.default_rng(seed)
    half = sparse.random_array((size, size), density=0.2, rng=rng)
    matrix, block = sparse.csr_array((half + half.T) / size), rng.normal(size=(size, columns))
    values, vectors = linalg.eigh(matrix.toarray())
    expected = vectors * np.polynomial.Chebyshev.basis(degree)(values) @ vectors.T @ block
    np.testing.assert_allclose(chebyshev(matrix, block, degree), expected, rtol=1e-3, atol=1e-3)


def random_graph(seed, size):
    rng = np.random.default_rng(seed)
    half = sparse.random_array((size, size), density=0.15, rng=rng) + sparse.eye_array(size, k=1)
    weights = sparse.csr_array(half + half.T + sparse.eye_array(size))
    return Graph(weights, weights.sum(axis=1), np.arange(size), weights), rng


@given(seeds, st.integers(2, 25))
def test_each_merge_is_the_firmest_that_is_left(seed, size):
    graph, rng = random_graph(seed, size)
    merges = merge_pieces(graph, Terrain(rng.normal(size=(size, 2)), np.zeros(size), 0), np.arange(size), 2, 0)
    group = np.arange(size)
    for (kept, lost), score in zip(merges.pairs, merges.scores, strict=True):
        member = np.equal.outer(np.unique(group), group)
        shares = member @ graph.edges @ member.T / graph.edges.sum()
        volume = shares.sum(axis=1)
        every = shares / np.outer(volume, volume) ** 0.7 * (1 + 0.075 / np.minimum.outer(volume, volume))
        assert score == pytest.approx(np.triu(every, 1).max())
        group[group == lost] = kept
    np.testing.assert_array_equal(merges.group, group)


@given(seeds, st.integers(6, 25))
def test_no_single_move_improves_a_refined_cut(seed, size):
    graph, rng = random_graph(seed, size)
    group = refine(graph, rng.permutation(size) % 3)
    for node, other in zip(*graph.edges.nonzero(), strict=True):
        if np.count_nonzero(group == group[node]) > 1:
            moved = np.where(np.arange(size) == node, group[other], group)
            assert normalised_cut(graph, moved) > normalised_cut(graph, group) - 1e-9


PLAIN_SEARCH = """
import numpy as np
from scipy.spatial.distance import cdist
from dask_isc.core.nearest import nearest

rows, points = np.random.default_rng(0).random((2, 75, 21), np.float32)
for count in (1, 9, 13):
    assert (nearest(rows, points, count).index == cdist(rows, points).argsort()[:, :count]).all()
"""


def test_the_search_on_a_processor_without_wide_registers(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", PLAIN_SEARCH], env={**os.environ, **plain}).returncode == 0


def test_batched_seeding_draws_as_kmeans_plus_plus_does():
    rows, weights = np.array([[0], [1], [2], [4], [8], [9], [15]], "f4"), np.arange(1.0, 8)
    rng, ours, plain = np.random.default_rng(0), np.zeros(7), np.zeros(7)
    for _ in range(1500):
        ours[seed_centres(rows, weights, 6, rng)[0]] += 1
        odds = weights
        chosen = []
        for _ in range(6):
            chosen.append(rng.choice(7, p=odds / odds.sum()))
            odds = weights * cdist(rows, rows[chosen], "sqeuclidean").min(axis=1)
        plain[chosen] += 1
    assert ours.sum() == 6 * 1500
    np.testing.assert_allclose(ours / 1500, plain / 1500, atol=0.05)


@given(seeds, st.integers(1, 400))
def test_draws_and_digests_do_not_depend_on_chunking(seed, cut):
    rows = np.random.default_rng(seed).random((400, 3), "f4")
    pieces = [priorities(seed, 0, cut), priorities(seed, cut, 400 - cut)]
    np.testing.assert_array_equal(np.concatenate(pieces), priorities(seed, 0, 400))
    prints = fingerprints(rows)
    assert (digest(prints[:cut], 0) + digest(prints[cut:], cut)) % DIGEST_RANGE == digest(prints, 0)
    assert digest(fingerprints(rows[::-1]), 0) != digest(prints, 0) != digest(fingerprints(rows[:, ::-1]), 0)
    rows[rows < 0.5] = 0
    np.testing.assert_array_equal(fingerprints(sparse.csr_array(rows)), fingerprints(rows))


@settings(max_examples=50)
@given(seeds, st.integers(0, 5000), st.integers(0, 600), st.floats(0, 1))
def test_lowest_agrees_with_a_sort(seed, n, count, unusable):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(n) < unusable, np.inf, np.sort(rng.random(n)) if seed % 2 else rng.random(n))
    np.testing.assert_array_equal(values[lowest(values, count)], np.sort(values[np.isfinite(values)])[:count])


def test_scores_match_scikit_learn_when_each_row_is_a_point():
    rng = np.random.default_rng(0)
    cluster = rng.integers(3, size=200)
    points = (rng.normal(size=(200, 4)) + 2 * cluster[:, None]).astype("f4")
    assert scores.silhouette(points, np.ones(200), cluster) == pytest.approx(silhouette_score(points, cluster), 1e-4)
    assert scores.davies_bouldin(points, np.ones(200), cluster) == pytest.approx(
        davies_bouldin_score(points, cluster), 1e-4
    )


def test_valley_test_tells_two_blobs_from_one():
    rng = np.random.default_rng(0)
    one = rng.normal(size=(4000, 5)).astype("f4")
    assert valley_p_value(one, rng) > 0.01
    assert valley_p_value(np.round(one), rng) > 0.01
    one[::2, 0] += 5
    assert valley_p_value(one, rng) < 1e-6
