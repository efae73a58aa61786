"""What `capsnet` and `compact` share: class capsules, margin loss and an optional decoder."""

from dataclasses import field, replace

from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.resizing import resized_by_area
from capskit.core.settings import Count, Counts, NonNegative, checked
from capskit.models.base import Model, Output, require_class_signal
from capskit.models.classifiers import shortcut
from capskit.models.overlay import Pairs
from capskit.nn import (
    CapsuleLinear,
    PrimaryCapsules,
    ReconstructionDecoder,
    margin_loss,
    reconstruction_loss,
)
from capskit.routing import DynamicRouting, Routing

_PAPERS_WEIGHT = 0.0005


@checked
class CapsuleConfig:
    primary_types: Count = 32
    primary_dim: Count = 8
    hidden_capsules: Counts = ()  # routed layers between the primary and class capsules
    class_dim: Count = 16
    shared_votes: bool = False  # a primary type has the same vote weights at every position
    routing: Routing = field(default_factory=DynamicRouting)
    decoder: bool = True
    decoder_hidden: Counts = (512, 1024)
    decoder_side: Count = 64  # larger images are redrawn at this size, as the decoder is dense
    reconstruction_weight: NonNegative | None = _PAPERS_WEIGHT  # None suits it to the images

    def __post_init__(self) -> None:
        require_class_signal(self.routing)


class CapsuleClassifier(Model):
    """A subclass sets `stem` and `primary`, then calls `add_head`."""

    class_weights = ("class_capsules.", "readout.", "decoder.layers.0.")
    regresses = True
    config: CapsuleConfig
    stem: nn.Module
    primary: PrimaryCapsules

    def add_head(self, positions: int) -> None:
        """Adds the routed layers over a primary grid of `positions`, and the decoder."""
        config, classes = self.config, len(self.classes)
        types = config.primary_types if config.shared_votes else None
        children, dim = None if types else positions * config.primary_types, config.primary_dim
        layers = []
        for parents in (*config.hidden_capsules, classes):
            sizes = children, dim, parents, config.class_dim
            layers.append(CapsuleLinear(*sizes, routing=config.routing, types=types))
            children, dim, types = parents, config.class_dim, None
        self.hidden, self.class_capsules = nn.Sequential(*layers[:-1]), layers[-1]

        self.readout = self.objective.readout(dim)

        channels, *size = self.task.input_shape
        if config.reconstruction_weight is None:
            # Small grey images are redrawn well enough for the poses to learn slant and width.
            whole = len(size) == 2 and all(16 <= side <= config.decoder_side for side in size)
            weight = 0.01 if channels == 1 and whole else _PAPERS_WEIGHT
            self.config = replace(config, reconstruction_weight=weight)
        scale = min(1, config.decoder_side ** (2 / len(size)) / max(size))
        drawn = (channels, *(max(1, round(side * scale)) for side in size))
        self.decoder = None
        if config.decoder and self.readout is None:  # it draws from the capsule of a class
            self.decoder = ReconstructionDecoder(classes, dim, drawn, config.decoder_hidden)

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]; `target` as `margin_loss` takes it."""
        images = self.prepare(x)
        if capsules := shortcut.class_capsules(self, images):
            return self._answer(capsules, target, x)
        return self.classify(self.stem(images), target, x)

    def classify(self, features: Tensor, target: Tensor | None, x: Tensor | None = None) -> Output:
        """From the stem's features. `x` is what the decoder should redraw."""
        return self._answer(self.class_capsules(self.hidden(self.primary(features))), target, x)

    def _answer(self, capsules: Capsules, target: Tensor | None, x: Tensor | None) -> Output:
        if self.readout is not None:
            values, loss = self.from_logits(self.readout(capsules.pose), target)
            return Output(values, capsules.pose, loss=loss)
        # Rounding, or a squash of the user's own, can make a capsule longer than 1.
        scores = capsules.activation.clamp(max=1)
        drawn = None if self.decoder is None else self.decoder(capsules, target)
        if target is None:
            return Output(scores, capsules.pose, drawn)
        loss = margin_loss(capsules.activation, target)
        if drawn is not None and x is not None:
            loss = loss + self._redrawing_loss(drawn, x)
        return Output(scores, capsules.pose, drawn, loss)

    def loss_of_pairs(self, pairs: Pairs) -> Tensor:
        """Each of the two capsules must redraw its own image, which the model never sees alone."""
        output = self(pairs.x)
        loss = margin_loss(output.scores, pairs.flags(len(self.classes)))
        if self.decoder is None:
            return loss
        drawn = self.decoder(output.pose.repeat(2, 1, 1), pairs.labels.flatten())
        return loss + 2 * self._redrawing_loss(drawn, pairs.singles.flatten(0, 1))

    def _redrawing_loss(self, drawn: Tensor, x: Tensor) -> Tensor:
        images = resized_by_area(x, drawn.shape[2:])
        return reconstruction_loss(drawn, images, weight=self.config.reconstruction_weight or 0)
