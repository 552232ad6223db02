"""What follows each update, when its trigger has fired: a revision of the cut, or a refresh."""

import time
from dataclasses import replace

from dask_isc.core import scores
from dask_isc.core.identity import Change
from dask_isc.core.sums import HOMES
from dask_isc.sources.base import Source
from dask_isc.store.model import Model
from dask_isc.workflows.linking import summed
from dask_isc.workflows.refreshing import readable, reselect
from dask_isc.workflows.relinking import from_kept
from dask_isc.workflows.representatives import consolidated
from dask_isc.workflows.revising import revise
from dask_isc.workflows.selecting import rows_to_fill, wanted_representatives
from dask_isc.workflows.site import Site


def revised_if_due(model: Model, site: Site, force: bool = False) -> Model:
    then, share = model.watch.changed_at_revision, model.settings.upkeep.revise_share
    if not force and then is not None and model.watch.changed - then < share * model.ledger.n_held:
        return model
    site.engine.begin("revise")
    model = summed(model, site.engine)
    with site.engine.reducer() as mapper:
        if len(model.linker.index) > 2 * wanted_representatives(model.settings):
            model = consolidated(model)
        return revise(model, mapper)


def grown_up_if_due(model: Model, site: Site, latest: Source | None = None) -> Model:
    """A model that keeps its rows selects anew as they double, and lets them go once there are enough.

    `latest` is the batch just added, if that was too large to keep.
    """
    if model.kept is None:
        return model
    watch, full = model.watch, latest is not None or model.ledger.n_held >= rows_to_fill(model.settings)
    due = watch.changed - watch.changed_at_selection > watch.held_at_selection / (2 if watch.provisional or full else 1)
    if watch.provisional:
        due |= full or (model.settings.n_clusters != "auto" and len(model.clusters.ids) < model.settings.n_clusters)
    if due and (len(model.kept) or latest is not None):
        model = summed(model, site.engine)
        model = revised_if_due(reselect(model, from_kept(model, latest), site, None), site, force=True)
    if full and len(model.clusters.ids):
        return replace(model, kept=None, watch=replace(model.watch, provisional=False))
    return model


def refreshed_if_due(model: Model, site: Site) -> Model:
    """If the rows cannot be read again, the model says once that a refresh is due."""
    if (reason := _trigger(model)) is None:
        return model
    reread = readable(model, None, site)
    if not isinstance(reread, str):
        return reselect(summed(model, site.engine), reread, site, reason)
    if model.watch.refresh_due is not None:
        return model
    reason = f"{reason}, but {reread}. Call refresh with the data"
    return replace(model, watch=replace(model.watch, refresh_due=reason)).logging(
        [Change("refresh due", (), (), reason)]
    )


def _trigger(model: Model) -> str | None:
    upkeep, watch, index = model.settings.upkeep, model.watch, model.linker.index
    homes, homes_then = model.sums.tally[HOMES], watch.homes_at_selection
    if upkeep.refresh_rows and (changed := watch.changed - watch.changed_at_selection) >= upkeep.refresh_rows:
        return f"{changed:,} rows have changed"
    if upkeep.refresh_seconds and (age := time.time() - watch.selected_at) >= upkeep.refresh_seconds:
        return f"the representatives are {age:,.0f} seconds old"
    # The other measures cost more, and move slowly.
    if watch.changed != watch.changed_at_revision or not (homes.any() and homes_then.any()):
        return None
    if upkeep.refresh_drift and (drift := scores.drift(index, homes, homes_then)) >= upkeep.refresh_drift:
        return f"{drift:.0%} of the rows have drifted"
    if upkeep.refresh_worsening:
        now, then = (scores.silhouette(index.points, rows, model.clusters.columns) for rows in (homes, homes_then))
        if then - now >= upkeep.refresh_worsening:
            return f"the silhouette has fallen from {then:.2f} to {now:.2f}"
        now, then = (scores.davies_bouldin(index.points, rows, model.clusters.columns) for rows in (homes, homes_then))
        if then > 0 and now / then - 1 >= upkeep.refresh_worsening:
            return f"the Davies-Bouldin index has risen from {then:.2f} to {now:.2f}"
    return None
