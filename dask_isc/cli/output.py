"""What the commands print. Results go to standard output, and progress to standard error."""

import json
import time
from collections.abc import Sequence
from typing import Any

import typer

_STAGES = {
    "generate": "Generating data",
    "resume": "Carrying on from where an earlier run stopped",
    "prepare": "Learning how to prepare the rows",
    "reduce": "Preparing the rows",
    "harmonise": "Correcting for the donors",
    "survey": "Surveying the blocks",
    "select": "Selecting representatives",
    "link": "Linking the rows",
    "relink": "Linking to new representatives",
    "cut": "Finding the spectrum and the cut",
    "remove": "Removing rows",
    "revise": "Revising the clusters",
    "save": "Saving the model",
    "write": "Labelling and writing",
    "compare": "Running k-means, to compare",
}


def printable(text: str) -> str:
    """Users' text, with nothing in it that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class Progress:
    """Prints each stage as it begins, with the time since the first did."""

    def __init__(self) -> None:
        self.started = time.perf_counter()

    def __call__(self, stage: str) -> None:
        typer.echo(f"[{self.seconds():6.1f} s] {_STAGES[stage]} ({stage})", err=True)

    def seconds(self) -> float:
        return round(time.perf_counter() - self.started, 2)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    cells = [[printable("" if value is None else str(value)) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def emit(result: Any, as_json: bool, lines: Sequence[str]) -> None:
    typer.echo(json.dumps(result, indent=2) if as_json else "\n".join(map(printable, lines)))


def model_lines(facts: dict[str, Any]) -> list[str]:
    """A model's summary, as `versions.describe` gives it."""
    rows = [[each["id"], f"{each['approximate_rows']:,}", each["name"]] for each in facts["clusters"]]
    width = f"by {facts['n_features']:,} features, " if facts["n_features"] else ""
    return [
        f"{facts['model']}, version {facts['version']}: {facts['n_clusters']} cluster(s) of {facts['n_rows']:,} rows "
        f"{width}in {facts['n_batches']:,} batch(es).",
        *facts["preparation"],
        *table(["cluster", "rows (about)", "name"], rows),
        *([f"A refresh is due: {facts['refresh_due']}."] if facts["refresh_due"] else []),
    ]
