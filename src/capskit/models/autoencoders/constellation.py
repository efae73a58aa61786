"""The constellation autoencoder of Kosiorek et al. 2019: which points make one shape?"""

import math
from typing import Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from capskit.core.errors import CapskitError
from capskit.core.settings import Count, NonNegative, checked, require_counts
from capskit.core.task import Task
from capskit.models.autoencoders.layers import shapes
from capskit.models.autoencoders.layers.claims import claim_points
from capskit.models.autoencoders.layers.object_decoder import ObjectConfig, ObjectDecoder, Objects
from capskit.models.autoencoders.layers.presence import Sparsity
from capskit.models.autoencoders.layers.set_transformer import SetTransformer, TransformerConfig
from capskit.models.base import Model, Output
from capskit.models.recipe import DefaultBudget, Recipe

_ONE_IN = 2  # a given shape is in one of so many scenes

PAPER: dict[str, object] = {
    "finder": "codes",
    "blocks": 4,
    "heads": 4,
    "width": 128,
    "activity_weight": 10,
    "prior_within": 1,
    "prior_between": 1 / 16,
    "posterior_within": 0,
    "posterior_between": 0,
    "refinements": 0,
    "views": 1,
    "optimiser": "rmsprop",
    "lr": 1e-4,
    "batch_size": 32,
    "clip": 0,
    "schedule": "constant",
    "warmup": 0,
}


@checked
class ConstellationConfig:
    finder: Literal["shapes", "codes"] = "shapes"  # the latter is the paper's
    transformer: TransformerConfig = TransformerConfig(3, 2, 32, 32)
    decoder: ObjectConfig = ObjectConfig(objects=3)
    votes: Count = 4
    sparsity: Sparsity = Sparsity(0.0, 0.0, 3.0, 0.0)
    filling_weight: NonNegative = 4.0  # an object should have a point for each vote, or none
    activity_weight: NonNegative = 0.0  # an object is present if it wins two points or more
    refinements: Annotated[int, Field(ge=0, le=1000)] = 8  # steps of EM, outside training
    # Outside training, so many turned views of a scene each get a parse, and the likeliest counts.
    views: Annotated[int, Field(ge=1, le=64)] = 4

    def __post_init__(self) -> None:
        require_counts(objects=self.decoder.objects)


class Constellation(Model):
    default_config = ConstellationConfig()
    recipe = Recipe(lr=0.003, batch_size=128, clip=5.0, max_validation=2000)
    presets: ClassVar = {"paper": PAPER}
    learns, takes, controls = "structure", ("points",), ()
    default_budget = DefaultBudget(most_steps=4000)

    def __init__(self, config: ConstellationConfig, task: Task) -> None:
        super().__init__(config, task)
        transformer, objects, votes = config.transformer, config.decoder.objects, config.votes
        self.finder: nn.Module
        if config.finder == "shapes":
            self.finder = shapes.ShapeFinder(transformer, objects, votes, config.filling_weight)
        else:
            self.finder = SetTransformer(transformer, 2, objects)
            self.decoder = ObjectDecoder(config.decoder, transformer.code_width, votes, True)

    @property
    def score_names(self) -> tuple[str, ...]:
        return tuple(f"object{index}" for index in range(self.config.decoder.objects))

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """`(batch, point, 3)`: x and y from -1 to 1, and 1 if present. `target` is never read.

        The scores are the objects' presences, and `owners` gives each point's object.
        """
        config, (points, presence) = self.config, _points(x)
        objects = (self.find if self.training else self._likeliest_parse)(points, presence)
        claims = claim_points(objects, points, presence)
        wins = (F.one_hot(claims.owners, config.decoder.objects) * presence[..., None]).sum(1)
        surprise = F.binary_cross_entropy_with_logits(
            objects.logit, (wins > 1).to(objects.logit), reduction="none"
        )
        loss = (
            objects.penalty
            + config.activity_weight * (surprise * (wins > 0)).sum(1).mean()
            + config.sparsity.of_prior(objects.prior_presence, _ONE_IN)
            + config.sparsity.of_posterior((claims.shares * presence[:, None]).sum(2))
            - claims.log_likelihood.mean()
        )
        return Output(objects.prior_presence, objects.pose, loss=loss, owners=claims.owners)

    def encode(self, x: Tensor) -> tuple[Tensor, ...]:
        """Without views and refinements, which magnify rounding where points make no shape."""
        objects = self.find(*_points(x))
        return objects.prior_presence, objects.pose

    def example_inputs(self, batch: int, steps: int) -> dict[str, Tensor]:
        points, presence = 2 * torch.rand(batch, steps, 2) - 1, torch.rand(batch, steps, 1) > 0.15
        return {"x": torch.cat([points, presence.float()], 2)}

    def find(self, points: Tensor, presence: Tensor) -> Objects:
        found = self.finder(points, presence)
        return found if self.config.finder == "shapes" else self.decoder(found)

    def _likeliest_parse(self, points: Tensor, presence: Tensor) -> Objects:
        """EM only mends a parse that is nearly right, and other views make other mistakes."""
        parses = []
        for view in range(self.config.views):
            angle = 2 * math.pi * view / self.config.views
            found = shapes.find_in_turned_scene(self.find, angle, points, presence)
            parses.append(shapes.refine_shapes(found, points, presence, self.config.refinements))
        likelihoods = [claim_points(each, points, presence).log_likelihood for each in parses]
        best = torch.stack(likelihoods).argmax(0), torch.arange(len(points), device=points.device)
        *by_scene, penalty = map(torch.stack, zip(*parses, strict=True))
        return Objects._make([*(each[best] for each in by_scene), penalty[0]])


def _points(x: Tensor) -> tuple[Tensor, Tensor]:
    """The points `(batch, point, 2)`, zero where absent, and their presence."""
    if x.ndim != 3 or x.shape[2] != 3 or not x.is_floating_point():
        raise CapskitError(
            f"Expected points (batch, point, 3) as floats: x, y and presence; but got "
            f"{tuple(x.shape)} of {x.dtype}."
        )
    return x[..., :2].where(x[..., 2:] > 0, 0), x[..., 2]
