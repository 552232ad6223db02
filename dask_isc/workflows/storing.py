"""Opening a stored model, and committing one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.sources.locations import resolved
from dask_isc.store.arrays import part_names, read_arrays, write_arrays
from dask_isc.store.checkpoints import UNFINISHED, Checkpoints
from dask_isc.store.encoding import decode, encode, summary
from dask_isc.store.history import prune
from dask_isc.store.model import Model
from dask_isc.store.parts import CHECKSUM_BYTES, Blob, Folder, Part
from dask_isc.store.versions import ConflictError, DamagedModelError, ModelStore, Version
from dask_isc.workflows.linking import summed
from dask_isc.workflows.site import Site


def open_model(store: ModelStore, number: int | None = None) -> tuple[Model, Version]:
    """That version, or else the latest. The rows' links are checked to be there, and stay in the store."""
    version = store.read(number)
    arrays = read_arrays(store, version, version.content["arrays"])
    model = decode(version.content["facts"], arrays, Folder(f"{store.url}/rows"))
    sizes = {path: info["size"] for path, info in store.fs.find(f"{store.path}/rows", detail=True).items()}
    for part in model.ledger.files():
        path = f"{store.path}/rows/{part.name}"
        if f"{path}/zarr.json" not in sizes or sizes.get(f"{path}/c/0") != part.n_bytes + CHECKSUM_BYTES:
            raise DamagedModelError(f"The model at {store} is damaged: rows/{part.name} is missing or cut short.")
    return model, version


def with_parts_moved(model: Model, parts: list[Part | Blob], site: Site) -> Model:
    """The model with copies of `parts` in the site's folder, or in memory."""
    # Links in this process's memory are written by it, and so are those that are to end up there.
    local = site.folder is None or all(part.held is not None for part in parts)
    site = replace(site, engine=replace(site.engine, client=None)).near(True) if local else site
    site.check()
    moved = {part.name: part for part in site.engine.map(Job("copy", _moved, site.folder, [(part,) for part in parts]))}
    return replace(model, ledger=model.ledger.with_files(lambda part: moved.get(part.name, part)))


def _moved(folder: Folder | None, part: Part | Blob) -> Part | Blob:
    return part.moved_to(folder)


def fetched(model: Model, engine: Engine) -> Model:
    """The model with all its links in memory."""
    return with_parts_moved(model, [part for part in model.ledger.files() if part.held is None], Site(engine))


@dataclass
class Transaction:
    """The version that is to follow number `after`. It extends `parent`, or else replaces what was there."""

    store: ModelStore
    folder: Folder
    after: int
    parent: Version | None
    committed: Version | None = None

    def commit(self, model: Model, action: str, engine: Engine) -> Version:
        engine.begin("save")
        model, store = summed(model, engine), self.store
        present = part_names(store, self.parent) if self.parent else set()
        absent = [
            part
            for part in model.ledger.files()
            if part.name not in present and not (part.folder and resolved(part.folder.url) == resolved(self.folder.url))
        ]
        with_parts_moved(model, absent, Site(engine, self.folder))
        facts, arrays = encode(model)
        entries = write_arrays(store, arrays, self.folder.writer, self.parent)
        self.committed = store.commit(
            {"summary": summary(model), "facts": facts, "arrays": entries}, action, self.after
        )
        return self.committed


@contextmanager
def transaction(
    path: str | os.PathLike[str], token: str | None, overwrite: bool = False, checkpoints: Checkpoints | None = None
) -> Iterator[Transaction]:
    """For a model that was last read from, or saved to, this store as the version `token`, if ever.

    Whatever it writes and does not commit is removed, unless it is interrupted and has `checkpoints` to resume from.
    """
    store = ModelStore(path)
    vacant = store.is_vacant()
    after, parent = (0, None) if vacant else _predecessor(store, token, overwrite)
    work = Transaction(store, Folder(f"{store.url}/rows"), after, parent)
    refused = False
    try:
        store.create()
        if checkpoints:
            checkpoints.note_writer(work.folder.writer)
        yield work
    except (ValueError, ConflictError):
        refused = True
        raise
    finally:
        with suppress(OSError, DamagedModelError):
            if checkpoints is None:
                _clean_up(work, vacant, ())
            elif work.committed:
                _clean_up(work, vacant, checkpoints.writers())
            elif refused or not checkpoints.exist():
                store.remove(UNFINISHED)
                _clean_up(work, vacant, ())
    if work.committed and after and parent is None:
        prune(store.url)


def _predecessor(store: ModelStore, token: str | None, overwrite: bool) -> tuple[int, Version | None]:
    try:
        numbers = store.numbers()
    except ValueError as error:
        raise FileExistsError(f"{error} It was left as it is: choose another place for the model.") from None
    if not numbers:
        return 0, None
    with suppress(*[DamagedModelError] * overwrite):
        if token is not None and (latest := store.read_listed(numbers[-1])).token == token:
            return latest.number, latest
    if overwrite:
        return numbers[-1], None
    if token is not None:
        raise store.conflict()
    raise FileExistsError(f"There is already a model at {store}. Choose another place, or replace it with overwrite.")


def _clean_up(work: Transaction, created: bool, earlier_writers: Sequence[str]) -> None:
    store, used = work.store, set()
    # An interruption may have come between the commit and the note of it, so the store itself is asked.
    if work.after + 1 in store.numbers():
        version = store.read_listed(work.after + 1)
        used = {*(entry["object"] for entry in version.content["arrays"].values()), *part_names(store, version)}
    elif work.committed:
        return
    others = False
    for folder in ("arrays", "rows"):
        for name in store.listing(folder):
            if name.startswith((work.folder.writer, *earlier_writers)) and name not in used:
                store.remove(f"{folder}/{name}")
            else:
                others |= name != "zarr.json"
    if created and not others and not store.numbers():
        store.remove("")
