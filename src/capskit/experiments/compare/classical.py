"""Controls from scikit-learn, each with the features that are usual for its kind of input."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from capskit.core.task import real_steps
from capskit.data.examples import Examples
from capskit.data.log_mel import levelled
from capskit.inputs.base import Input

Features = Callable[[Examples], Any]  # of prepared examples, as the estimator takes them

_TREES, _BANDS, _PHASES = 300, 64, 4
_WORDS, _MOST_CATEGORIES = 500, 100


def forest_on_spectra(
    fitted: Input, regresses: bool, seed: int, count: int
) -> tuple[Features, Any]:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    def spectra(examples: Examples) -> NDArray[Any]:
        pieces = (each.mT if fitted.frame else each for each in examples.pieces())
        is_audio = fitted.schema.sample_rate and not fitted.frame
        length = fitted.frame[0] if fitted.frame else fitted.shape[0]
        found = [_mel_summary(each) if is_audio else _bands(each, length) for each in pieces]
        return torch.cat(found).numpy()

    forest = RandomForestRegressor if regresses else RandomForestClassifier
    return spectra, forest(_TREES, random_state=seed, n_jobs=torch.get_num_threads())


def _bands(signals: Tensor, length: int) -> Tensor:
    """`(count, steps, channels)` to each channel's mean, and its log spectrum in bands."""
    means = signals.nanmean(1, keepdim=True)
    sizes = torch.fft.rfft((signals - means).nan_to_num(), max(2, length), dim=1).abs()[:, 1:].mT
    bands = F.adaptive_avg_pool1d((sizes + 1e-9).log(), min(_BANDS, sizes.shape[2]))
    return torch.cat([means.flatten(1), bands.flatten(1)], 1)


def _mel_summary(clips: Tensor) -> Tensor:
    """The mean of each band in each quarter of a clip, and its spread, with silence left out."""
    frames, audible = levelled(clips, real_steps(clips))
    rows = []
    for clip, mask in zip(frames, audible, strict=True):
        course = F.adaptive_avg_pool1d(clip[mask].T, _PHASES)
        rows.append(torch.cat([course.flatten(), clip[mask].std(0, correction=0)]))
    return torch.stack(rows)


def tf_idf(fitted: Input, regresses: bool, seed: int, count: int) -> tuple[Features, Any]:
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline

    def documents(examples: Examples) -> list[str]:
        return [text for piece in examples.pieces() for text in _as_text(piece)]

    longest = 4 if fitted.schema.tokens == "characters" else 2
    linear = Ridge() if regresses else LogisticRegression(C=10, max_iter=1000)
    return documents, make_pipeline(_vectoriser(longest), linear)


def _as_text(words: Tensor) -> list[str]:
    """Each row of the numbers of words, after one that all have, so that none is empty."""
    return [" ".join(map(str, [0, *row[row > 0].long().tolist()])) for row in words]


def _vectoriser(longest: int) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(token_pattern=r"\d+", ngram_range=(1, longest), sublinear_tf=True)


def boosted_trees(fitted: Input, regresses: bool, seed: int, count: int) -> tuple[Features, Any]:
    """Of a row's texts, the trees get the TF-IDF of the commonest words."""
    import pandas
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    numbers, categories, texts = fitted.columns or (fitted.shape[1], 0, 0)

    def columns(examples: Examples) -> Any:
        rows = examples.inputs[:, 0]
        frame = pandas.DataFrame(rows[:, : numbers + categories].numpy()).rename(columns=str)
        return frame.assign(text=_as_text(rows[:, numbers + categories :]))

    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=_MOST_CATEGORIES)
    encoder = make_column_transformer(
        ("passthrough", np.arange(numbers)),
        (one_hot, np.arange(numbers, numbers + categories)),
        (_vectoriser(1).set_params(max_features=_WORDS) if texts else "drop", "text"),
        sparse_threshold=0,
    )
    trees = HistGradientBoostingRegressor if regresses else HistGradientBoostingClassifier
    # With the usual 20 rows in a leaf, a small table could hardly be split at all.
    leaf = min(20, max(1, count // 20))
    return columns, make_pipeline(encoder, trees(min_samples_leaf=leaf, random_state=seed))
