"""Where in an input the evidence for a model's answer lies, found by hiding one piece at a time.

This is occlusion (Zeiler and Fergus 2014). It asks only for scores, so it serves every model.
"""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from capskit.core.task import real_steps
from capskit.models.base import Model
from capskit.runs.scoring import scoring_batch

_WINDOWS = {1: 40, 2: 13, 3: 6}  # the most along an axis, by the number of axes
_WINDOW_STEPS = 3  # a window spans so many steps from one window to the next
_MOST_WORD_WINDOWS = 128
_UNKNOWN_WORD = 1
_MARGIN = 1e-4


def evidence_in(model: Model, x: Tensor) -> Tensor:
    """For one input without padding, how far the answer falls when each place is hidden.

    The result is `(*size)` for an image, a volume or a framed signal; `(steps,)` for a text or a
    signal; and `(features,)` for a row of features. It is in the log odds of the top score or, in
    regression, the change in the predictions relative to their spread.
    """
    size, strength = _places(model, x), _strength_of_answer(model, x)
    spans = [_spans(side, *_window_plan(model, side, len(size))) for side in size]
    falls, counts = torch.zeros(size), torch.zeros(size)
    windows = iter(itertools.product(*spans))
    while some := list(itertools.islice(windows, scoring_batch(model))):
        masks = torch.zeros(len(some), *size, dtype=torch.bool)
        for mask, window in zip(masks, some, strict=True):
            mask[window] = True
        fall = -strength(hidden(model, x, masks))
        falls += (masks.movedim(0, -1) * fall).sum(-1)
        counts += masks.sum(0)
    return falls / counts


def without_padding(model: Model, x: Tensor) -> Tensor:
    """One row of a batch."""
    return x if model.preprocessing.frame else x[: max(1, int(real_steps(x[None]).sum()))]


def hidden(model: Model, x: Tensor, masks: Tensor) -> Tensor:
    """A copy of `x` for each of the bool `masks`, with something neutral in those places."""
    preprocessing = model.preprocessing
    if preprocessing.kind == "text":
        return x.where(~masks, _UNKNOWN_WORD)
    if preprocessing.frame:
        level = x.flatten(1).median(1).values.view(-1, *[1] * (x.ndim - 1))
        return x.where(
            ~masks[:, None], level if preprocessing.background is None else preprocessing.background
        )
    if preprocessing.schema.features:
        return x.where(~masks[:, None], torch.tensor(preprocessing.schema.fill_values))
    return _bridged(x, masks)


def _bridged(signal: Tensor, masks: Tensor) -> Tensor:
    """Straight lines replace the hidden steps, since a jump would be evidence of its own."""
    steps, last = torch.arange(len(signal)), len(signal) - 1
    before = steps.where(~masks, -1).cummax(1).values
    after = steps.where(~masks, last + 1).flip(1).cummin(1).values.flip(1)
    before, after = before.where(before >= 0, after), after.where(after <= last, before)
    share = ((steps - before) / (after - before).clamp_min(1)).clamp(0, 1)[..., None]
    return signal[before.clamp(0, last)].lerp(signal[after.clamp(0, last)], share)


def _places(model: Model, x: Tensor) -> tuple[int, ...]:
    preprocessing = model.preprocessing
    return tuple(
        x.shape[1:] if preprocessing.frame or preprocessing.schema.features else x.shape[:1]
    )


def _window_plan(model: Model, side: int, axes: int) -> tuple[int, int]:
    """The step between windows, and their length. Words and features are hidden singly."""
    if model.preprocessing.kind == "text" or model.preprocessing.schema.features:
        step = math.ceil(side / _MOST_WORD_WINDOWS)
        return step, step
    step = math.ceil(side / (_WINDOWS[axes] + 1))
    return step, min(_WINDOW_STEPS * step, math.ceil(side / 3))


def _spans(side: int, step: int, length: int) -> list[slice]:
    starts = range(step - length, side, step) if length > step else range(0, side, length)
    return [slice(max(0, start), start + length) for start in starts]


@torch.no_grad()
def _strength_of_answer(model: Model, x: Tensor) -> Callable[[Tensor], Tensor]:
    """From a batch of changed copies of `x` to `(batch,)`, which is 0 where nothing changes."""
    device = next(model.parameters()).device
    whole = model(x[None].to(device)).scores

    @torch.no_grad()
    def strength(changed: Tensor) -> Tensor:
        scores = model(changed.to(device)).scores
        if model.task.objective == "regression":
            return -((scores - whole) / model.get_buffer("target_spread")).norm(dim=1).cpu()
        return (scores.logit(_MARGIN) - whole.logit(_MARGIN))[:, whole.argmax()].cpu()

    return strength
