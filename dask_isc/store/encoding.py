"""A model as plain facts and arrays, and back. docs/format.md describes both."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from dask_isc.core.clusters import Clusters, color
from dask_isc.core.constraints import Known
from dask_isc.core.identity import Change
from dask_isc.core.index import Index
from dask_isc.core.linker import Linker
from dask_isc.core.method import Method
from dask_isc.core.settings import Settings, Upkeep
from dask_isc.core.sums import HOMES, Sums
from dask_isc.core.watch import KeptRows, Watch
from dask_isc.features.preparation import Preparation
from dask_isc.features.recipe import STEPS, Recipe
from dask_isc.features.space import Space
from dask_isc.sources.base import Origin
from dask_isc.sources.reading import Reading
from dask_isc.store.ledger import Batch, Epochs, Ledger, Segment, Tag
from dask_isc.store.model import Model
from dask_isc.store.parts import Blob, Folder, Part

Arrays = dict[str, np.ndarray]
# Long lists are stored in pages, so that a commit writes only those that changed.
_PAGE = 256
_PART_FACTS = ("name", "n_rows", "n_links", "weighted", "scattered", "epoch")


def summary(model: Model) -> dict[str, Any]:
    """What `dask-isc info` shows."""
    clusters, ledger = model.clusters, model.ledger
    sizes = np.bincount(clusters.columns, model.sums.tally[HOMES]).astype(int).tolist()
    return {
        "n_rows": ledger.n_held,
        "n_rows_numbered": ledger.n_rows,
        "n_features": model.recipe.n_inputs,
        "preparation": list(model.recipe.notes),
        "n_clusters": len(clusters.ids),
        "n_representatives": len(model.linker.index),
        "n_batches": sum(not batch.removed for batch in ledger.batches),
        "metric": model.settings.metric,
        "refresh_due": model.watch.refresh_due,
        "clusters": [
            {"id": cluster, "name": clusters.names.get(cluster), "color": color(cluster), "approximate_rows": size}
            for cluster, size in zip(clusters.ids.tolist(), sizes, strict=False)
        ],
    }


def encode(model: Model) -> tuple[dict[str, Any], Arrays]:
    assert not model.unsummed
    linker, clusters, ledger, watch = model.linker, model.clusters, model.ledger, model.watch
    epochs = sorted({part.epoch for part in ledger.parts()} - {ledger.epochs.current})
    facts = {
        "settings": asdict(model.settings),
        "reading": model.reading.options(),
        "scale": model.space.scale,
        "linker": _plain(linker),
        "next_id": clusters.next_id,
        "names": sorted(clusters.names.items()),
        "pinned": sorted(clusters.pinned),
        "n_rows": ledger.n_rows,
        "epoch": ledger.epochs.current,
        "watch": _plain(watch),
        "lazy": model.lazy,
        "known": [model.known.names, model.known.ids],
    }
    arrays = {
        "centre": model.space.centre,
        **_arrays("index", linker.index),
        **_arrays("clusters", clusters),
        **_arrays("watch", watch),
        **_arrays("waiting", model.waiting),
        **(_arrays("known", model.known) if model.known else {}),
        **({} if model.kept is None else _arrays("kept", model.kept)),
        **_matrix_arrays("graph", model.sums.upper),
        **_matrix_arrays("settled", watch.settled),
        "tally": model.sums.tally,
        **{f"epochs/{epoch}": ledger.epochs.tables[epoch] for epoch in epochs},
        **_pages("segments", [[each.start, each.n_held, *map(_part_facts, each.parts())] for each in ledger.segments]),
        **_pages("batches", [asdict(batch) for batch in ledger.batches]),
        **_pages("history", [asdict(change) for change in model.history]),
        **_pages("tags", [{**_values(tag), "blob": [tag.blob.name, tag.blob.n_bytes]} for tag in ledger.tags]),
        **encode_recipe(model.recipe),
    }
    return facts, arrays


def decode(facts: dict[str, Any], arrays: Arrays, folder: Folder) -> Model:
    """The rows' links stay in `folder`."""
    asked = facts["settings"]
    settings = Settings(**{**asked, "upkeep": Upkeep(**asked["upkeep"]), "method": Method(**asked["method"])})
    segments = tuple(
        Segment(start, n_held, *(Part(**part, folder=folder) for part in parts))
        for start, n_held, *parts in unpaged("segments", arrays)
    )
    batches = tuple(
        Batch(
            **{
                **each,
                "origin": each["origin"] and Origin(**each["origin"]),
                "checks": tuple(map(tuple, each["checks"])),
            }
        )
        for each in unpaged("batches", arrays)
    )
    tags = tuple(
        Tag(**{**tag, "blob": Blob(tag["blob"][0], tag["blob"][1], folder)}) for tag in unpaged("tags", arrays)
    )
    epochs = Epochs(facts["epoch"], {int(epoch): table for epoch, table in _under("epochs", arrays).items()})
    changes = unpaged("history", arrays)
    return Model(
        settings,
        Reading(**facts["reading"]),
        decode_recipe(arrays),
        Space(arrays["centre"], facts["scale"]),
        Linker(Index(**_under("index", arrays)), **facts["linker"]),
        Sums(_matrix("graph", arrays), arrays["tally"]),
        Clusters(
            **_under("clusters", arrays),
            next_id=facts["next_id"],
            names=dict(facts["names"]),
            pinned=frozenset(facts["pinned"]),
        ),
        Ledger(facts["n_rows"], sum(segment.n_held for segment in segments), segments, batches, epochs, tags),
        Watch(_matrix("settled", arrays), **_under("watch", arrays), **facts["watch"]),
        waiting=KeptRows(**_under("waiting", arrays)),
        kept=KeptRows(**kept) if (kept := _under("kept", arrays)) else None,
        lazy=facts["lazy"],
        known=Known(**_under("known", arrays), names=tuple(facts["known"][0]), ids=tuple(facts["known"][1])),
        history=tuple(
            Change(**{**each, "ids": tuple(each["ids"]), "parents": tuple(each["parents"])}) for each in changes
        ),
    )


def encode_recipe(recipe: Recipe) -> Arrays:
    """One JSON document, in which each of the steps' arrays is named and not written out."""
    arrays: Arrays = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"recipe/{len(arrays)}"] = value
            return {"array": name}
        return {"type": type(value).__name__, "fields": _values(value)}

    return {"recipe/steps": _as_bytes(json.dumps(recipe, default=plain)), **arrays}


def decode_recipe(arrays: Arrays) -> Recipe:
    kinds = {"Recipe": Recipe, "Preparation": Preparation, **STEPS}

    def built(value: dict[str, Any]) -> Any:
        if value.keys() == {"array"}:
            return arrays[value["array"]]
        return kinds[value["type"]](**value["fields"]) if value.keys() == {"type", "fields"} else value

    recipe = json.loads(arrays["recipe/steps"].tobytes(), object_hook=built)
    features = recipe.features and tuple(recipe.features)
    return replace(recipe, features=features, words=tuple(recipe.words), notes=tuple(recipe.notes))


def _as_bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def _values(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _plain(record: Any) -> dict[str, Any]:
    return {name: value for name, value in _values(record).items() if isinstance(value, int | float | str | None)}


def _arrays(prefix: str, record: Any) -> Arrays:
    return {f"{prefix}/{name}": value for name, value in _values(record).items() if isinstance(value, np.ndarray)}


def _under(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {name.removeprefix(f"{prefix}/"): value for name, value in arrays.items() if name.startswith(f"{prefix}/")}


def _matrix_arrays(prefix: str, matrix: sparse.csr_array) -> Arrays:
    indices, indptr = matrix.indices.astype(np.uint16), matrix.indptr.astype(np.int32)
    return {f"{prefix}/data": matrix.data, f"{prefix}/indices": indices, f"{prefix}/indptr": indptr}


def _matrix(prefix: str, arrays: Arrays) -> sparse.csr_array:
    parts = _under(prefix, arrays)
    size = len(parts["indptr"]) - 1
    return sparse.csr_array((parts["data"], parts["indices"].astype(np.int32), parts["indptr"]), shape=(size, size))


def _part_facts(part: Part) -> dict[str, Any]:
    return {name: getattr(part, name) for name in _PART_FACTS}


def _pages(prefix: str, entries: Sequence[Any]) -> Arrays:
    return {
        f"{prefix}/{at // _PAGE}": _as_bytes(json.dumps(entries[at : at + _PAGE]))
        for at in range(0, len(entries), _PAGE)
    }


def unpaged(prefix: str, arrays: Arrays) -> list[Any]:
    pages = _under(prefix, arrays)
    return [entry for at in range(len(pages)) for entry in json.loads(pages[str(at)].tobytes())]
