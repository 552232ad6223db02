"""Columns of text as numbers: a few repeated values as categories, and free text as TF-IDF."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_isc.core.graph import with_values
from dask_isc.features.distances import Direction
from dask_isc.features.projections import principal

MOST_CATEGORIES = 100
_MOST_TERMS = 30_000
_TOPICS = 50


def is_prose(values: Any) -> bool:
    """Whether a pandas Series of text holds sentences: mostly distinct, and of several words."""
    values = values.dropna().iloc[:2000]
    return len(values) > 0 and values.nunique() > len(values) / 2 and values.str.split().str.len().mean() >= 3


@dataclass(frozen=True)
class Categories:
    """A column for each of the `levels`. A missing value lies at their `shares`, and an unknown one apart from all."""

    column: str
    levels: list[str]
    shares: np.ndarray
    weight: float

    def __call__(self, values: Any) -> np.ndarray:
        import pandas as pd

        codes, distinct = pd.factorize(values)
        level = np.append(pd.Index(self.levels).get_indexer(distinct.str.strip().str.casefold()), -2)
        table = np.vstack([np.eye(len(self.levels)), self.shares, np.zeros(len(self.levels))]) * self.weight
        return table.astype(np.float32)[level[codes]]

    @staticmethod
    def learn(column: str, sample: Any, weight: float) -> "Categories":
        """Weighted by entropy, as a share of the most there could be: a column that hardly varies counts little."""
        counts = sample.str.strip().str.casefold().value_counts().sort_index()
        counts = counts.sort_values(ascending=False, kind="stable").iloc[:MOST_CATEGORIES]
        shares = counts.to_numpy(np.float64) / max(counts.sum(), 1)
        entropy = -(shares * np.log(shares)).sum() / np.log(max(len(shares), 2))
        return Categories(column, counts.index.tolist(), shares, float(np.sqrt(weight * abs(entropy))))


@dataclass(frozen=True)
class Text:
    """TF-IDF of the `terms`, projected on `topics` and scaled to length 1. A text with no known term is missing."""

    column: str
    terms: list[str]
    rarity: np.ndarray
    topics: np.ndarray

    def __call__(self, values: Any) -> np.ndarray:
        return Direction(False)(_tf_idf(values, self.terms, self.rarity) @ self.topics)

    @staticmethod
    def learn(column: str, sample: Any, n_topics: int | None, seed: int) -> "Text":
        from sklearn.feature_extraction.text import TfidfVectorizer

        texts = sample.dropna()
        fewest = 2 if len(texts) > 50 else 1
        fitted = TfidfVectorizer(stop_words="english", min_df=fewest, max_features=_MOST_TERMS).fit(texts)
        terms, rarity = fitted.get_feature_names_out().tolist(), fitted.idf_.astype(np.float32)
        rows = _tf_idf(texts, terms, rarity)
        rows = Direction(False, stay_sparse=True)(rows[np.diff(rows.indptr) > 0])
        topics = principal(rows, n_topics or _TOPICS, seed, centred=False).matrix
        # The weakest topics are mostly noise, so each counts for what it has beyond the last, unless none was dropped.
        energy = np.square(rows @ topics).sum(axis=0)
        if n_topics is None and len(energy) == _TOPICS and energy.min() < 0.9 * energy.max():
            topics = topics * np.sqrt(1 - energy.min() / energy.clip(1e-30))
        return Text(column, terms, rarity, topics)


def _tf_idf(texts: Any, terms: list[str], rarity: np.ndarray) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    counts = CountVectorizer(vocabulary=terms, dtype=np.float32).transform(texts.fillna(""))
    return with_values(counts, (1 + np.log(counts.data)) * rarity[counts.indices])
