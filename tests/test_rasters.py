"""Images and cubes."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Preparation, Status, load
from dask_isc.sources import base, cubes
from tests.helpers import ari, graph_of, invoke, kinds, same_partition

pytestmark = pytest.mark.usefixtures("in_tmp_path")
HEIGHT, WIDTH = 60, 80
FIELDS = (np.arange(HEIGHT)[:, None] // 20 + np.arange(WIDTH) // 20) % 3
DATES = pd.date_range("2024-01-15", periods=12, freq="30D")


def on_grid(values, **coords):
    """In UTM with 10 m pixels, north up."""
    place = {"y": 5_000_595.0 - 10 * np.arange(HEIGHT), "x": 400_005.0 + 10 * np.arange(WIDTH)}
    return xr.DataArray(values.astype("f4"), {**coords, **place}, name="scene").rio.write_crs(32633)


def scene(seed=0, noise=1.0, n_bands=4):
    spectra = 100 + 20 * np.eye(3, n_bands)
    values = spectra[FIELDS] + np.random.default_rng(seed).normal(0, noise, (HEIGHT, WIDTH, n_bands))
    return on_grid(values.transpose(2, 0, 1), band=[f"B{at}" for at in range(n_bands)])


def series(dates=DATES, seed=0, cloudy=0.3):
    """Three crops that peak in different months. Every pixel is under cloud on the third date."""
    rng, days = np.random.default_rng(seed), dates.dayofyear.to_numpy()[:, None, None]
    peak, vigour = rng.normal(90 + 90 * FIELDS, 6), rng.normal(0.8, 0.08, FIELDS.shape)
    ndvi = vigour * np.exp(-(((days - peak) / 100) ** 2)) + rng.normal(0, 0.04, (len(dates), HEIGHT, WIDTH))
    cloud = rng.random(ndvi.shape) < cloudy
    cloud[2] = True
    return xr.Dataset({"ndvi": on_grid(np.where(cloud, -1, ndvi), time=dates), "cloud": on_grid(cloud, time=dates)})


def is_the_fields(labels, strays=0.005):
    return same_partition(FIELDS.ravel(), np.asarray(labels.transpose("y", "x")).ravel(), strays)


@pytest.mark.parametrize("order", [("band", "y", "x"), ("x", "band", "y"), ("y", "x", "band")])
@pytest.mark.parametrize("chunks", [None, {"y": (7, 40, 13), "x": (33, 47), "band": 3}])
def test_a_map_on_the_inputs_own_grid(order, chunks):
    cube = scene().transpose(*order)
    labels = ISC(3).fit_predict(cube.chunk(chunks) if chunks else cube)
    assert (labels.chunks is None) == (chunks is None)
    assert labels.dims == tuple(dim for dim in order if dim != "band")
    assert (labels.rio.crs, labels.rio.transform()) == (cube.rio.crs, cube.rio.transform())
    xr.testing.assert_identical(labels["y"], cube["y"])
    assert not any(isinstance(index, pd.MultiIndex) for index in labels.indexes.values())
    np.testing.assert_array_equal(labels.transpose("y", "x"), ISC(3).fit_predict(scene()))
    assert is_the_fields(labels)


def saved(cube, path):
    if path.endswith(".tif"):
        cube.rio.to_raster(path)
    elif path.endswith(".nc"):
        cube.to_netcdf(path)
    else:
        cube.to_zarr(path, consolidated=False)
    return path


def opened_map(path):
    if path.endswith(".tif"):
        return rioxarray.open_rasterio(path, masked=True).squeeze("band", drop=True)
    options = {"engine": "zarr", "consolidated": False} if path.endswith(".zarr") else {}
    return xr.load_dataset(path, decode_coords="all", **options)["label"]


@pytest.mark.parametrize("source", ["x.tif", "x.nc", "x.zarr"])
@pytest.mark.parametrize("out", ["o.tif", "o.nc", "o.zarr"])
def test_from_file_to_file(source, out):
    cube = scene()
    cube[:, :5] = -9999
    invoke("fit", saved(cube.rio.write_nodata(-9999), source), "-k", 3, "--model", "m.zarr", "--out", out)
    labels = opened_map(out)
    assert (labels.rio.crs, labels.rio.transform()) == (cube.rio.crs, cube.rio.transform())
    assert labels[:5].isnull().all()
    assert same_partition(FIELDS[5:].ravel(), labels[5:].fillna(-1).values.ravel())
    if out == "o.tif":
        with rasterio.open(out) as file:
            assert "#" + bytes(file.colormap(1)[0][:3]).hex() == load("m.zarr").cluster_colors_[0].lower()


def test_missing_pixels_have_no_effect_on_the_model():
    hidden = xr.zeros_like(scene()[0], bool).drop_vars("band")
    hidden[:4] = hidden[:, -3:] = True
    models = [
        ISC(3).fit(scene().where(~hidden)),
        ISC(3).fit(scene().where(~hidden, -1).assign_attrs(nodata=-1)),
        ISC(3, mask="cloud").fit(xr.Dataset({"scene": scene().where(~hidden, 9000), "cloud": hidden})),
        ISC(3, mask="SCL").fit(xr.Dataset({"scene": scene().where(~hidden, 50), "SCL": xr.where(hidden, 9, 4)})),
    ]
    for model in models:
        np.testing.assert_array_equal(model.status_ == Status.MISSING, hidden)
        np.testing.assert_array_equal(graph_of(model), graph_of(models[0]))


def test_bands_of_fill_and_a_constant_one_are_dropped_and_recorded():
    cube = scene(n_bands=200, noise=0.5)
    cube[100:120], cube[7] = np.nan, 3
    model = ISC(3).fit(cube).save("m.zarr")
    assert is_the_fields(model.labels_)
    notes = " ".join(load("m.zarr").preparation_)
    assert "Dropped 20 feature(s) that have no value: 'B100'" in notes
    assert "Dropped 1 feature(s) that are constant: 'B7'" in notes


def test_a_file_for_each_band_at_10_and_20_metres():
    cube = scene().drop_vars("band")
    cube[0].rio.to_raster("T33_B02_10m.tif")
    cube[1].coarsen(y=2, x=2).mean().rio.write_crs(32633).rio.to_raster("T33_B11_20m.tif", recalc_transform=True)
    model = ISC(3).fit("T33_*.tif")
    assert model.feature_names_in_.tolist() == ["B02", "B11"]
    assert is_the_fields(model.labels_, strays=0.01)


def test_a_file_for_each_tile():
    cube = scene().drop_vars("band")
    cube[..., :30].rio.to_raster("west.tif")
    cube[..., 30:].rio.to_raster("east.tif")
    np.testing.assert_array_equal(ISC(3).fit_predict(["west.tif", "east.tif"]), ISC(3).fit_predict(cube))


def test_cloud_gaps_are_filled_and_only_pixels_with_too_few_clear_dates_are_missing():
    data = series(cloudy=0.15)
    data["cloud"][1:, 0, :5] = 1
    model = ISC(3, features="time", mask="cloud").fit(data)
    assert np.argwhere(model.status_.values == Status.MISSING).tolist() == [[0, at] for at in range(5)]
    assert ari(FIELDS.ravel(), model.labels_.values.ravel()) > 0.98


def test_a_calendar_fits_another_year():
    later = series(pd.date_range("2025-01-03", periods=22, freq="16D"), seed=1)
    with pytest.raises(ValueError, match="calendar"):
        ISC(3, features="time", mask="cloud").fit(series()).predict(later)
    model = ISC(3, features="time", mask="cloud", prepare=Preparation(calendar="month")).fit(series())
    assert np.mean(model.predict(later).values == model.labels_.values) > 0.97


def test_a_new_date_for_known_pixels_replaces_their_rows_and_keeps_the_ids():
    data, options = series(cloudy=0.1), ("--features", "time", "--mask", "cloud", "--calendar", "month")
    invoke("fit", saved(data.isel(time=slice(11)), "x.zarr"), "-k", 3, "--model", "m.zarr", *options)
    before = load("m.zarr").labels_.values
    data.isel(time=[11]).to_zarr("x.zarr", append_dim="time", consolidated=False)
    assert invoke("update", "m.zarr", "x.zarr", "--json")["n_rows"] == HEIGHT * WIDTH
    assert np.mean(load("m.zarr").labels().label.values == before) > 0.97
    assert "nothing has changed" in invoke("update", "m.zarr", "x.zarr")


def test_a_field_that_changes_on_the_new_date_is_split_off():
    data = series(cloudy=0)
    data["ndvi"][11, :20, :20] = 3
    model = ISC(3, features="time", mask="cloud", prepare=Preparation(calendar="month"))
    before = model.fit(saved(data.isel(time=slice(11)), "x.zarr")).labels_.values
    data.isel(time=[11]).to_zarr("x.zarr", append_dim="time", consolidated=False)
    after = model.partial_fit("x.zarr").labels_.values
    assert np.mean(after[:20, :20] == 3) > 0.97
    assert np.mean(after[20:] == before[20:]) > 0.97


def test_a_new_scene_is_added_and_pixels_are_removed_by_a_map():
    model = ISC(3).fit(scene())
    assert kinds(model.partial_fit(scene(1), name="june")) == []
    model.remove(scene()["x"].broadcast_like(scene()[0]) < 400_100, batch="june")
    maps = model.labels("june")
    assert (maps["status"][:, :10] == Status.REMOVED).all()
    assert same_partition(FIELDS[:, 10:].ravel(), maps["label"][:, 10:].values.ravel())


def test_dates_are_appended_with_their_exact_times():
    times = pd.to_datetime(["2024-06-01T00:00:00", "2024-06-11T10:17:31"])
    for at, time in enumerate(times):
        saved(scene(at).expand_dims(time=[time]), f"{at}.nc")
    invoke("fit", "0.nc", "-k", 3, "--model", "m.zarr", "--out", "o.zarr")
    for _ in range(2):
        invoke("update", "m.zarr", "1.nc", "--out", "o.zarr", "--append")
    labels = opened_map("o.zarr")
    np.testing.assert_array_equal(labels["time"], times)
    assert all(is_the_fields(each.fillna(-1)) for each in labels)


@pytest.mark.parametrize("texture", [False, True])
def test_the_neighbourhood_segments_a_noisy_image_with_no_seams(texture, monkeypatch):
    cube = scene(noise=12)
    model = ISC(3, prepare=Preparation(spatial=5, texture=texture)).fit(cube)
    assert (
        ari(FIELDS.ravel(), model.labels_.values.ravel())
        > 0.8
        > 0.6
        > ari(FIELDS.ravel(), ISC(3).fit_predict(cube).values.ravel())
    )
    in_one_block = model.labels_
    monkeypatch.setattr(base, "_BLOCK_ROWS", 500)
    monkeypatch.setattr(cubes, "STRIPE", 32)
    monkeypatch.setattr("dask_isc.sources.grids.STRIPE", 32)
    np.testing.assert_array_equal(model.predict(cube.chunk(y=17, x=23)), in_one_block)


def test_a_raster_on_a_cluster(client):
    words = "--model", "m.zarr", "--out", "o.tif", "--spatial", 3, "--scheduler", client.scheduler.address
    invoke("fit", saved(scene(), "x.tif"), "-k", 3, *words)
    assert ari(FIELDS.ravel(), opened_map("o.tif").fillna(-1).values.ravel()) > 0.97


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": "fog"}, "mask 'fog' is not in"),
        ({"features": "depth"}, "dimensions to choose from"),
        ({"key": "x"}, "no variable 'x'"),
    ],
)
def test_bad_names(options, message):
    with pytest.raises(ValueError, match=message):
        ISC(3, **options).fit(series())
