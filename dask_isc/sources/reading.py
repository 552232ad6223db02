"""Which part of an input to read, and how."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

_NOT_THE_USERS = ("known", "words", "later", "carry")


@dataclass(frozen=True)
class Reading:
    """The estimator's parameters of these names, and the preparation's `calendar`.

    For a `later` input than the first, `known` are the model's features, of which `words` hold text. The column
    `carry` has known labels: it is no feature, and goes into the tags.
    """

    key: str | None = None
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    mask: str | None = None
    batch_key: str | None = None
    transpose: bool = False
    graph: bool = False
    allow_mismatch: bool = False
    calendar: str | int | None = None
    known: tuple[str, ...] | None = None
    words: tuple[str, ...] = ()
    later: bool = False
    carry: str | None = None

    def __post_init__(self) -> None:
        for name in ("features", "exclude"):
            if (names := getattr(self, name)) is not None:
                object.__setattr__(self, name, (names,) if isinstance(names, str) else tuple(map(str, names)) or None)
        for name in ("key", "mask", "batch_key"):
            if not isinstance(getattr(self, name), str | None):
                raise ValueError(f"{name} must be a name, not a {type(getattr(self, name)).__name__}.")

    def options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name not in _NOT_THE_USERS}

    def only(self, kind: str, *usable: str) -> None:
        """Refuse options that this `kind` of input has no use for. A later input inherits them, and may ignore some."""
        if not self.later:
            for name, value in self.options().items():
                if value and name not in (*usable, "allow_mismatch") and (name, value) != ("batch_key", "file"):
                    raise ValueError(f"{name}={value!r} does not apply to {kind}.")


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f'This format needs {error.name}. Install it with: pip install ".[{extra}]" in the clone of dask-isc.'
        ) from None
