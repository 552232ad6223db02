"""Paths and URLs, as every machine of a cluster must see them."""

import os
from urllib.parse import urlsplit

import fsspec


def absolute(location: str | os.PathLike[str]) -> str:
    """A URL as it is, and a path in full: workers have working directories of their own."""
    location = os.fspath(location).removeprefix("file://")
    return location.rstrip("/") if "://" in location else os.path.abspath(os.path.expanduser(location))


def public(url: str) -> str:
    """`url` without the parts that may hold a credential, fit to store or to print."""
    if "://" not in url:
        return url
    *wrappers, last = url.split("::")
    parts = urlsplit(last)
    return "::".join([*wrappers, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"])


def resolved(url: str) -> str:
    """One name for a place that links give several."""
    return url if "://" in url else os.path.realpath(url)


def contains(outer: str, inner: str) -> bool:
    return (resolved(inner) + "/").startswith(resolved(outer).rstrip("/") + "/")


def can_see(url: str) -> bool:
    fs, path = fsspec.url_to_fs(url)
    return bool(fs.exists(path))


def require_visible(url: str) -> None:
    """A worker that wrote to a disk of its own would lose the data in silence."""
    if not can_see(url):
        raise FileNotFoundError(f"This machine cannot see {public(url)}, which all workers must share.")
