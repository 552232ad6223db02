"""The package as it is installed, and the code that the docs show."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv

import nbclient
import nbformat
import numpy as np
import pytest

from tests.helpers import ROOT, blobs


def succeed(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(origin, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "dask_isc", source / "dask_isc", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        succeed(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
        (package,) = (source / "dist").glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@localhost"
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
            succeed("git", *words, cwd=source)
        package = f"git+{source.as_uri()}"

    # The new environment borrows the dependencies, but not the editable install, whose .pth file it does not run.
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    (libraries,) = (tmp_path / "env/lib").glob("python*/site-packages")
    (libraries / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    succeed(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", package)
    shutil.rmtree(source)
    assert succeed(python, "-c", "import dask_isc; print(dask_isc.__file__)", cwd=tmp_path).startswith(str(libraries))
    assert (
        json.loads(succeed(tmp_path / "env/bin/dask-isc", "demo", "--rows", 50_000, "--json", cwd=tmp_path))["ari"]
        > 0.9
    )


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_examples_run(script, tmp_path):
    assert succeed(sys.executable, script, cwd=tmp_path)


@pytest.mark.parametrize("notebook", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run(notebook, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    done = nbclient.execute(nbformat.read(notebook, 4), cwd=tmp_path)
    assert any("image/png" in output.get("data", ()) for cell in done.cells for output in cell.get("outputs", ()))


PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_docs_code_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    succeed(sys.executable, "-c", "\n".join(blocks), cwd=tmp_path)


def test_benchmarks_run(tmp_path):
    np.savez(tmp_path / "blobs.npz", **dict(zip("Xy", blobs(300), strict=True)))
    options = {"cwd": ROOT, "env": {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}}
    assert "dask-isc: 1.000 / 1.000" in succeed(
        sys.executable, "-m", "benchmarks.quality", "--data", tmp_path, **options
    )
    assert "get a new id: 1.0000" in succeed(sys.executable, "-m", "benchmarks.living", "--data", tmp_path, **options)
    words = "-m", "benchmarks.speed", "memory", "update", "stream", "--seeds", 1, "--shrink", 100
    assert succeed(sys.executable, *words, **options).count("x ours") == 4
