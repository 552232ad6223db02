"""The report, and the model's HTML in a notebook. Templates escape all text, and figures are images."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import fsspec
import jinja2

from dask_isc import __version__
from dask_isc.core.identity import now
from dask_isc.core.sums import HOMES
from dask_isc.engine.runner import Engine
from dask_isc.report import profiles
from dask_isc.sources.locations import absolute, public
from dask_isc.sources.results import check_output, staged
from dask_isc.store.encoding import summary
from dask_isc.store.model import Model
from dask_isc.workflows.cutting import FIRST_FIT
from dask_isc.workflows.editing import linkage
from dask_isc.workflows.site import Site

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("dask_isc.report", "."), autoescape=True, trim_blocks=True)
_TEMPLATES.filters["digits"] = "{:,}".format
_MOST_LISTED = 200
_STYLE: Any = {"svg.fonttype": "none", "font.size": 10, "axes.edgecolor": "#888888", "text.usetex": False}


class Picture(NamedTuple):
    title: str
    caption: str
    wide: bool
    source: str


def brief(model: Model) -> str:
    contrast = profiles.contrast(model)
    return _TEMPLATES.get_template("brief.html").render(**summary(model), contrast=contrast)


def write_report(model: Model, path: str, title: str, overwrite: bool, engine: Engine) -> None:
    if not (url := absolute(path)).lower().endswith((".html", ".htm")):
        raise ValueError(f"A report's name must end in .html, unlike {public(url)}.")
    check_output(url, overwrite, ())
    if not model.sums.tally[HOMES].any():
        raise ValueError("The model holds no rows to report on.")
    contrast, batches = profiles.contrast(model), [each for each in model.ledger.batches if not each.removed]
    table = profiles.profiles(model, contrast, engine)
    page = _TEMPLATES.get_template("report.html").render(
        **summary(model),
        title=title,
        table=list(table.itertuples()),
        n_labelled=int(table["rows"].sum()),
        pictures=list(_pictures(model, contrast, engine)),
        settings=model.settings,
        batches=batches[-_MOST_LISTED:],
        changes=_later_changes(model)[-_MOST_LISTED:],
        made=now()[:10],
        version=__version__,
    )
    with staged(url) as draft, fsspec.open(draft, "w", encoding="utf-8", errors="replace") as file:
        file.write(page)


def _later_changes(model: Model) -> list[Any]:
    return [change for change in model.history if change.reason != FIRST_FIT]


def _pictures(model: Model, contrast: profiles.Contrast | None, engine: Engine) -> Iterator[Picture]:
    from dask_isc.report import figures  # slow to import

    count = len(model.clusters.ids)
    tall = min(8.0, max(3.2, 0.22 * count + 1))
    if (labels := profiles.overview(model, None, 900, engine)) is not None:
        height = min(7.0, 10 * labels.shape[0] / labels.shape[1] + 0.2)
        yield _picture(
            "Map", "The latest scene. Pixels with no cluster are blank.", (10, height), figures.raster, labels
        )
    caption = "Each dot stands for the rows around it. Clusters that overlap here may lie apart in other directions."
    yield _picture("Embedding", caption, (10, 5.5), figures.embedding, model)
    if contrast is not None and count > 1:
        caption = "Each cluster's mean, against that of all rows."
        yield _picture("Features", caption, (10, tall + 0.8), figures.heatmap, model, contrast)
    if count > 1 and all(each["approximate_rows"] for each in summary(model)["clusters"]):
        caption = "The order in which the clusters would merge."
        yield _picture("Hierarchy", caption, (5, tall), figures.hierarchy, model, linkage(model, Site(engine)))
    caption = "A jump after the k-th eigenvalue speaks for k clusters."
    yield _picture("Spectrum", caption, (5, tall), figures.spectrum, model)
    if any(change.kind in ("born", "split", "merged", "died") for change in _later_changes(model)):
        caption = "When each cluster was born (●), split (◀), merged (▶) or died (✖). Times are in UTC."
        yield _picture("Lineage", caption, (10, tall), figures.lineage, model)


def _picture(title: str, caption: str, size: tuple[float, float], draw: Callable[..., Any], *given: Any) -> Picture:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser sets the text, in its own fonts
        figure, file = Figure(size, layout="constrained"), io.BytesIO()
        draw(figure.subplots(), *given)
        figure.savefig(file, format="svg", metadata={"Date": None})
    return Picture(title, caption, size[0] > 5, base64.b64encode(file.getvalue()).decode())
