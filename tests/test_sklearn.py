import gc
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from dask_ml.decomposition import PCA
from dask_ml.preprocessing import MinMaxScaler, StandardScaler
from dask_ml.wrappers import Incremental
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from dask_isc import GranularSpectralClustering, IncrementalDBSCAN
from dask_isc import IncrementalSpectralClustering as ISC
from tests.helpers import blobs, same_partition

FIXED_POINT = "W is in fixed point, so embeddings agree to 1e-3, not 1e-7"
NO_CLASSIFIER = "The check takes whatever has predict_proba for a classifier; test_inputs.py covers sparse input"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": FIXED_POINT,
    "check_sample_weight_equivalence_on_sparse_data": FIXED_POINT,
    "check_estimator_sparse_array": NO_CLASSIFIER,
    "check_estimator_sparse_matrix": NO_CLASSIFIER,
}


@parametrize_with_checks(
    [ISC(), ISC(3), GranularSpectralClustering(), IncrementalDBSCAN()],
    expected_failed_checks=lambda each: EXPECTED_FAILURES if isinstance(each, ISC) else {},
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
def test_after_dask_ml_scalers_and_pca(scaler):
    X, y = blobs(3000, d=3, apart=40)
    rows = da.from_array(X, chunks=(2000, 3))
    pipeline = make_pipeline(scaler(), PCA(3), ISC(3))
    labels = pipeline.fit_predict(rows)
    assert isinstance(labels, da.Array)
    assert same_partition(y, labels)
    np.testing.assert_array_equal(pipeline.predict(rows).compute(), labels.compute())


@pytest.mark.parametrize("on_cluster", [False, True])
def test_dask_ml_incremental(client, on_cluster):
    X, y = blobs(4000)
    rows = da.from_array(X, chunks=(1500, 5))
    with dask.config.set(scheduler=client if on_cluster else "threads"):
        wrapper = Incremental(ISC(3), shuffle_blocks=False).fit(rows)
        assert same_partition(y, wrapper.predict(rows).compute())
    assert wrapper.n_clusters_ == 3
    assert same_partition(y, wrapper.estimator_.labels_)


def test_a_pickle_has_the_rows_and_no_client(client, tmp_path):
    X, y = blobs(3000)
    model = ISC(3, client=client, work_dir=tmp_path).fit(da.from_array(X, chunks=(3000, 5)))
    assert clone(model).client is client
    pickled = pickle.dumps(model)
    del model
    copy = pickle.loads(pickled)
    assert copy.client is None
    assert same_partition(y, copy.labels_)


def test_the_work_folder_is_freed_unless_a_result_may_need_it(client, tmp_path):
    X, y = blobs(3000)
    rows = da.from_array(X, chunks=(3000, 5))
    ISC(3, work_dir=tmp_path).fit(rows)
    gc.collect()
    assert not list(tmp_path.iterdir())
    for options in ({}, {"client": client}):
        labels = ISC(3, work_dir=tmp_path, **options).fit_predict(rows)
        gc.collect()
        assert same_partition(y, client.compute(labels).result())


def test_an_unfitted_model_says_so(tmp_path):
    for call in (lambda m: m.labels_, lambda m: m.remove([0]), lambda m: m.recut(2), lambda m: m.save(tmp_path / "m")):
        with pytest.raises(NotFittedError):
            call(ISC())
