"""Controls that train no network. Each gives a function that scores examples, as a model does."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capskit.data.examples import Examples
from capskit.data.windows import Windows
from capskit.experiments.compare import classical
from capskit.inputs.base import Input
from capskit.inputs.rows import Features
from capskit.models.autoencoders.gradient_histograms import gradient_histograms
from capskit.models.autoencoders.neighbour_graph import by_vote, find_groups
from capskit.models.autoencoders.pseudo_labels import described
from capskit.models.base import Model
from capskit.objectives.scored import Score, Scored

_PLACINGS = 4  # of each window, since the networks too see windows at random places
Estimator = Callable[[Input, bool, int, int], tuple[classical.Features, Any]]


class Baseline(NamedTuple):
    name: str
    title: str  # in a sentence
    # From a model, whose task and input it shares, from prepared training examples and a seed.
    fit: Callable[[Model, Examples, int], Score]

    def fitted(self, model: Model, training: Examples, seed: int) -> tuple[Score, dict[str, float]]:
        """With its cost."""
        began = time.monotonic()
        score = self.fit(model, model.input.prepare(training, quiet=True), seed)
        return score, {"parameters": 0, "epochs": 0, "seconds": round(time.monotonic() - began, 1)}


def _cluster_histograms(model: Model, training: Examples, seed: int) -> Score:
    """The groups from which `scae` starts. Test images take the vote of their neighbours."""

    def histograms(examples: Examples) -> Tensor:
        batches = examples.batches(model.objective.batch_size, torch.device("cpu"))
        return torch.cat([gradient_histograms(x) for x, _ in batches])

    known = described(raw := histograms(training), raw)
    groups = find_groups(known, len(model.classes), share=1)

    def score(test: Examples) -> Scored:
        guesses = by_vote(known, groups, described(histograms(test), raw))
        return Scored(torch.eye(len(model.classes))[guesses], guesses, test.labels)

    return score


def _from_scikit_learn(make: Estimator, model: Model, training: Examples, seed: int) -> Score:
    """Several labels or targets get an estimator each."""
    from sklearn.base import clone

    features, estimator = make(model.input, training.numeric, seed, len(training))
    x, targets = features(training), training.labels.numpy()
    if isinstance(training, Windows):
        moved = [features(training.for_epoch(seed, epoch)) for epoch in range(_PLACINGS)]
        x, targets = np.concatenate(moved), np.concatenate([targets] * _PLACINGS)
    columns = list(targets.reshape(len(targets), -1).T)
    learned = [clone(estimator).fit(x, each) if np.ptp(1 * each) else each[0] for each in columns]

    def scores_by(one: Any, x: Any) -> Tensor:
        """`(examples, outputs)`. A column that never varied has only its value."""
        if training.numeric:
            return torch.from_numpy(one.predict(x)).float()[:, None]
        chances = torch.zeros(len(x), len(model.classes) + 1)
        if isinstance(one, np.generic):
            chances[:, int(one)] = 1
        else:
            chances[:, one.classes_.astype(int)] = torch.from_numpy(one.predict_proba(x)).float()
        return chances[:, 1:2] if training.multi_label else chances[:, :-1]

    def score(test: Examples) -> Scored:
        x = features(test)
        scores = torch.cat([scores_by(one, x) for one in learned], 1)
        scored = model.objective.decided(Scored(scores, scores, test.labels, classes=test.classes))
        if training.multi_label:  # the network's thresholds are its own
            scored.guesses[:, : scores.shape[1]] = scores >= 0.5
        return scored

    return score


HISTOGRAMS = Baseline("histograms", "fixed gradient histograms", _cluster_histograms)
_FOREST, _TF_IDF, _TREES = (
    Baseline(name, title, functools.partial(_from_scikit_learn, make))
    for name, title, make in (
        ("forest", "a random forest on spectra", classical.forest_on_spectra),
        ("tf-idf", "TF-IDF with a linear model", classical.tf_idf),
        ("trees", "boosted trees", classical.boosted_trees),
    )
)


def baselines_for(objective: str, fitted: Input) -> list[Baseline]:
    if objective == "clusters":
        return [HISTOGRAMS]
    if isinstance(fitted, Features):
        return [_TREES]
    return {"signal": [_FOREST], "text": [_TF_IDF]}.get(fitted.kind, [])
