"""Tables and text."""

import csv
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Status, load
from dask_isc.sources import delimited
from tests.helpers import ari, blobs, cells, invoke, same_partition

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X, Y = blobs(100, d=3)
TABLE = pd.DataFrame(X.astype("f8").round(4), columns=["Length", "Width", "Mass"])
TABLE.insert(0, "id", [f"{at:04}" for at in range(len(X))])
CLEAN = TABLE.to_csv(index=False)


def fitted(text, name="x.csv", encoding="utf-8", **options):
    Path(name).write_text(text, encoding, newline="")
    return ISC(3, **options).fit(name)


AS_SAVED = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n0005", "\n\n,,,\n0005") + ",,,\n\n",
    "a title": "Survey of 2024\n\n" + CLEAN,
    "a padded title": "Survey of 2024,,,\n,,,\n" + CLEAN,
    "a header that is one field short": CLEAN.removeprefix("id,"),
    "all quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces after commas": CLEAN.replace(",", ", "),
    "a trailing comma": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("variant", AS_SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(variant):
    expected, model = fitted(CLEAN, "clean.csv").labels(), fitted(AS_SAVED[variant])
    assert model.feature_names_in_.tolist() == ["Length", "Width", "Mass"]
    assert model.labels().index.tolist() == TABLE["id"].tolist()
    pd.testing.assert_frame_equal(model.labels(), expected, check_names=False)
    assert same_partition(Y, expected["label"].to_numpy())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "9999,1,2,<0.5\n", "'Mass' is numeric, but 1 of its values .* '<0.5'"),
        (CLEAN.replace("Width", "Mass"), "several columns named 'Mass'"),
        ('a,b\n"1,234",1\n"2,345",2\n"3,456",2\n', "decimal comma or a thousands mark"),
        ("a;b\n1,5;2.25\n2,5;3.5\n1,25;1\n", "mixes decimal marks"),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        fitted(text)


def test_another_encoding_is_named():
    with pytest.raises(ValueError, match="not UTF-8"):
        fitted(CLEAN.replace("Length", "Länge"), encoding="cp1252")


def test_a_later_batch_in_another_order_and_letter_case():
    model = fitted(CLEAN)
    TABLE.rename(columns=str.upper).iloc[:, ::-1].assign(remark="fine").to_csv("later.csv", index=False)
    np.testing.assert_array_equal(model.predict("later.csv"), model.labels_)


def test_a_large_file_is_read_in_parts(monkeypatch):
    expected = fitted("A title\n" + CLEAN).labels()
    monkeypatch.setattr(delimited, "_LARGEST_IN_MEMORY", 0)
    model = ISC(3).fit("x.csv")
    assert hasattr(model.labels_, "dask")
    pd.testing.assert_frame_equal(model.labels(), expected)


@pytest.mark.parametrize("ending", ["csv", "tsv", "parquet"])
def test_ids_and_labels_are_carried_through(ending):
    table, separator = TABLE.assign(label=Y * 1000, site=np.arange(len(X)) * 100), "\t" if ending == "tsv" else ","
    table.to_parquet("x.parquet") if ending == "parquet" else table.to_csv(f"x.{ending}", index=False, sep=separator)
    said = invoke("fit", f"x.{ending}", "-k", 3, "--exclude", "site", "--model", "m.zarr", "--out", f"o.{ending}")
    assert "label (a label)" in said
    out = (
        pd.read_parquet("o.parquet")
        if ending == "parquet"
        else pd.read_csv(f"o.{ending}", sep=separator, dtype={"id": str})
    )
    assert list(out) == ["id", "input_label", "site", "label", "confidence", "novelty", "status"]
    assert (out["id"].tolist(), out["site"].tolist()) == (table["id"].tolist(), table["site"].tolist())
    assert same_partition(Y, out["label"].to_numpy())
    invoke("remove", "m.zarr", "--names", "0003,0010")
    assert np.flatnonzero(np.asarray(load("m.zarr").status_) == Status.REMOVED).tolist() == [3, 10]


def test_columns_can_be_chosen():
    assert fitted(CLEAN, features=["width", "Mass"]).feature_names_in_.tolist() == ["Width", "Mass"]
    with pytest.raises(ValueError, match="'Height', which the input lacks"):
        fitted(CLEAN, features="Height")


def test_users_text_stays_text_in_a_spreadsheet():
    names = ["=1+1", "@SUM(A1)", "+x", "-x", "-1.5", 'a,"b"']
    table = TABLE.assign(id=[*names, *TABLE["id"][6:]], **{"=cmd": 1})
    table.to_csv("x.csv", index=False)
    invoke("fit", "x.csv", "--exclude", "=cmd", "--model", "m.zarr", "--out", "o.csv")
    out = pd.read_csv("o.csv", dtype=str)
    assert out["id"][:6].tolist() == ["'=1+1", "'@SUM(A1)", "'+x", "'-x", "-1.5", 'a,"b"']
    assert "'=cmd" in out


def test_genes_by_cells():
    adata = cells(60)
    Path("x.csv").write_text(adata.to_df().T.astype(int).to_csv().removeprefix(","))
    invoke("fit", "x.csv", "--transpose", "-k", 3, "--model", "m.zarr", "--out", "o.csv")
    out = pd.read_csv("o.csv", index_col=0)
    assert out.index.tolist() == adata.obs_names.tolist()
    assert same_partition(adata.obs["kind"].to_numpy(), out["label"].to_numpy())


def test_a_dask_frame_with_a_shuffled_string_index():
    table = TABLE.set_index("id").assign(kind=Y).sample(frac=1, random_state=0)
    frame = dd.from_pandas(table, npartitions=4, sort=False)
    out = frame.assign(label=ISC(3, exclude="kind").fit_predict(frame)).compute()
    assert out.index.tolist() == table.index.tolist()
    assert same_partition(out["kind"].to_numpy(), out["label"].to_numpy())


def test_mixed_columns_count_by_their_entropy():
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=600)
    rare = np.where(rng.random(600) < 0.01, "yes", "no")
    table = pd.DataFrame({"grams": rng.normal(4000, 300, 600), "island": np.array(["a", "b", "c"])[kind], "odd": rare})
    model = ISC(3).fit(table).save("m.zarr")
    assert ari(kind, model.labels_) > 0.95
    weights = {coder.column: coder.weight**2 for coder in model._model.recipe.coders}
    assert weights["island"] > 0.99 > 0.15 > weights["odd"]
    np.testing.assert_array_equal(
        load("m.zarr").predict(table.assign(island=table["island"].str.upper())), model.labels_
    )


def test_texts():
    rng = np.random.default_rng(0)
    topic = rng.integers(4, size=800)
    texts = [" ".join([*(f"term{kind}x{at}" for at in rng.integers(40, size=6)), "the", "usual"]) for kind in topic]
    Path("x.txt").write_text("\n".join(texts) + "\n")
    for data in (texts, pd.Series(texts), "x.txt"):
        model = ISC(4).fit(data)
        assert ari(topic, model.labels_) > 0.98
    model.save("m.zarr")
    assert list(load("m.zarr").predict([texts[0], "quite unheard of words"])) == [model.labels_[0], -1]
