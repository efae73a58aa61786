"""Slow inference for two overlapping digits: which pair of capsules can redraw the image?

It is for images whose second and third scores are close. For each pair of the three leading
classes, the two poses are refined by gradient descent through the decoder.
"""

import torch
from torch import Tensor

from capskit.core.resizing import resized_by_area
from capskit.models.autoencoders.slow_inference import descend
from capskit.models.classifiers.capsule_classifier import CapsuleClassifier

_PAIRS = [[0, 1], [0, 2], [1, 2]]  # of the three leading classes
_STEPS, _RATE = 10, 0.02
_DOUBTFUL = 0.1  # the second class leads the third by less


@torch.no_grad()
def best_explaining_pair(model: CapsuleClassifier, images: Tensor) -> Tensor:
    """Two classes `(batch, 2)` for each image. Those that are in no doubt keep the fast answer."""
    output = model(images)
    leading = output.scores.topk(min(3, output.scores.shape[1]))
    answers = leading.indices[:, :2].clone()
    if leading.values.shape[1] < 3:
        return answers
    doubtful = leading.values[:, 1] - leading.values[:, 2] < _DOUBTFUL
    if doubtful.any():
        candidates = leading.indices[doubtful][:, _PAIRS]
        errors = [
            _least_error(model, images[doubtful], output.pose[doubtful], pair)
            for pair in candidates.unbind(1)
        ]
        answers[doubtful] = candidates[range(len(candidates)), torch.stack(errors).argmin(0)]
    return answers


def _least_error(model: CapsuleClassifier, images: Tensor, start: Tensor, pair: Tensor) -> Tensor:
    """`(batch,)`: the squared error once the poses of `pair` are refined through the decoder."""

    def energy(pose: Tensor) -> tuple[Tensor, Tensor]:
        assert model.decoder is not None
        drawn = model.decoder(pose, pair[:, 0]) + model.decoder(pose, pair[:, 1])
        difference = drawn.clamp(max=1) - resized_by_area(images, drawn.shape[2:])
        error = difference.square().sum((1, 2, 3))
        return error, error

    # The decoder has only ever drawn from capsules that were present, and so nearly of full length.
    present = 0.9 * torch.nn.functional.normalize(start, dim=2)
    return energy(descend(energy, present, _STEPS, _RATE))[1]
