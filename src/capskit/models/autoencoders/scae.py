"""Kosiorek, Sabour, Teh and Hinton 2019, "Stacked Capsule Autoencoders"."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.task import Augmentation, Batch, Task
from capskit.models.autoencoders import pseudo_labels
from capskit.models.autoencoders.base import Drawing, PartModel
from capskit.models.autoencoders.centroids import Centroids
from capskit.models.autoencoders.layers import claims as mixtures
from capskit.models.autoencoders.layers.claims import Claims
from capskit.models.autoencoders.layers.guidance import guided_loss
from capskit.models.autoencoders.layers.object_decoder import ObjectDecoder, Objects
from capskit.models.autoencoders.layers.part_autoencoder import PartAutoencoder, PartCapsules
from capskit.models.autoencoders.layers.set_transformer import SetTransformer
from capskit.models.autoencoders.scae_settings import PAPER, ScaeConfig
from capskit.models.base import Control, Output, Sides, Stage
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn.row_norm import RowNorm


class Scae(PartModel):
    default_config = ScaeConfig()
    recipe = Recipe(
        lr=0.006,
        batch_size=128,
        max_validation=500,
        augmentation=Augmentation(shift=0.1, zoom=0.15, rotate=15.0, warp=0.04),
    )
    presets: ClassVar = {"paper": PAPER}
    learns = "clusters"
    fit_examples = 10_000
    default_budget = DefaultBudget(300, most_steps=5000)
    sides = Sides(16, 28, 32)
    fitted = ("centroids.",)
    controls = (Control("cnn-clusterer"),)

    @classmethod
    def resolve(cls, config: ScaeConfig, task: Task, seconds_each: float) -> ScaeConfig:
        if config.graph_share != "auto":
            return config
        return replace(config, graph_share=pseudo_labels.affordable_share(seconds_each))

    def __init__(self, config: Any, task: Task) -> None:
        super().__init__(config := config.completed(), task)
        part = config.part
        objects = config.decoder.objects or len(task.classes)
        channels = task.input_shape[0]
        height, width = (side + 2 * config.margin for side in self.working_size)
        self.parts = PartAutoencoder(part, (channels, height, width))
        token, code = 7 + part.special_features, config.transformer.code_width
        self.object_encoder: nn.Module
        if config.object_encoder == "transformer":
            token += channels * part.template_side**2
            self.object_encoder = SetTransformer(config.transformer, token, objects)
        else:
            layers = nn.Linear(part.parts * token, 256), nn.ReLU(), nn.Linear(256, code)
            self.object_encoder = nn.Sequential(
                nn.Flatten(), RowNorm(part.parts * token, eps=4e-4, affine=False), *layers
            )
        self.object_decoder = ObjectDecoder(
            replace(config.decoder, objects=objects), code, part.parts, similarity=False
        )
        self.centroids = Centroids(len(task.classes), objects)
        self.set_progress(1)

    @property
    def pose_names(self) -> tuple[str, ...]:
        return tuple(f"object{index}" for index in range(self.object_decoder.config.objects))

    @property
    def unfinished(self) -> bool:
        return bool(self.centroids.variance == 0)

    def set_progress(self, progress: float) -> None:
        start = self.config.part_share
        length = self.config.object_share or 1 - start
        self.unsettled = min(1, max(0, 1 - (progress - start) / max(length, 1e-6)))

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]. `target` is never read.

        The scores are by cluster, and the poses those of the objects.
        """
        canvas = self.canvas(x)
        parts = self.parts(canvas)
        objects, claims, mass = self.claim(parts)
        loss = self.object_loss(objects, claims, mass) + self.parts.loss(parts, canvas)
        return Output(
            self.centroids(mass.detach()),
            objects.pose,
            reconstruction=None if self.training else self.parts.reconstruct(parts),
            loss=loss,
            parts=Capsules(parts.pose, parts.presence),
            owners=claims.owners,
            features=mass,
        )

    def encode(self, x: Tensor) -> tuple[Tensor, ...]:
        objects, _, mass = self.claim(self.parts(self.canvas(x)))
        return self.centroids(mass), objects.pose

    def drawing(self, x: Tensor) -> Drawing:
        parts = self.parts(canvas := self.canvas(x))
        scene, background = self.parts.scene(parts)
        images, owners = self.parts.target(canvas), self.claim(parts)[1].owners
        return Drawing(images, scene, self.config.part.mixing, background, owners)

    def template_pictures(self) -> Tensor:
        alpha = self.parts.alpha.exp()  # a template shows only where its alpha lets it
        weight = alpha if self.config.part.mixing == "everywhere" else alpha.log1p()
        return self.parts.template_logits.sigmoid() * weight

    def canvas(self, x: Tensor) -> Tensor:
        """The images within their margin: in the middle, or in training anywhere."""
        images, margin = self.prepare(x), self.config.margin
        if not margin:
            return images
        if not self.training:
            return F.pad(images, [margin] * 4)
        canvas = F.pad(images, [2 * margin] * 4)
        starts = torch.randint(2 * margin + 1, (2, len(images), 1), device=images.device)
        rows, columns = (
            start + torch.arange(side + 2 * margin, device=images.device)
            for start, side in zip(starts, images.shape[2:], strict=True)
        )
        canvas = canvas.take_along_dim(rows[:, None, :, None], 2)
        return canvas.take_along_dim(columns[:, None, None], 3)

    def find_objects(self, parts: PartCapsules) -> Objects:
        # Poses could collapse to please the objects, so only the special features hear of them.
        pose, presence = parts.pose.detach(), parts.presence.detach()
        tokens = torch.cat([pose.to(presence.dtype), 1 - presence[..., None], parts.special], 2)
        if self.config.object_encoder == "transformer":
            templates = self.parts.coloured_templates(parts).detach().flatten(2)
            codes = self.object_encoder(torch.cat([tokens, templates], 2), presence)
        else:
            code = self.object_encoder(tokens * presence[..., None])
            codes = code[:, None].expand(-1, self.object_decoder.config.objects, -1)
        objects = self.object_decoder(codes)
        stiffness = self.config.first_stiffness ** (self.unsettled * self.training)
        return objects._replace(penalty=objects.penalty * stiffness)

    def claim(self, parts: PartCapsules) -> tuple[Objects, Claims, Tensor]:
        """The objects, their claims, and their masses `(batch, object)`, which are clustered."""
        objects = self.find_objects(parts)
        pose, presence = parts.pose.detach(), parts.presence.detach()
        config, left = self.config, self.unsettled * self.training
        sharpness = config.first_sharpness**left * config.last_sharpness ** (1 - left)
        claim: mixtures.Claim = mixtures.claim_parts
        if config.claims == "whole":
            claim = partial(mixtures.claim_whole, sharpness=sharpness)
        if config.refinements:
            objects = mixtures.refine(objects, pose, presence, config.refinements, claim)
        claims = claim(objects, pose, presence)
        shares = claims.shares * presence[:, None] if self.config.weigh_mass else claims.shares
        return objects, claims, shares.mean(2)

    def object_loss(self, objects: Objects, claims: Claims, mass: Tensor) -> Tensor:
        prior = self.config.sparsity.of_prior(objects.prior_presence, len(self.classes))
        sparse = prior + self.config.sparsity.of_posterior(mass)
        return objects.penalty + sparse - claims.log_likelihood.mean()

    def stages(self, recipe: Recipe) -> list[Stage]:
        def parts_alone(batch: Batch) -> Tensor:
            canvas = self.canvas(batch.x)
            return self.parts.loss(self.parts(canvas), canvas)

        def fixed_parts(x: Tensor) -> Tensor:
            pose, presence, special = self.parts(self.canvas(x))
            return torch.cat([pose, presence[..., None], special], 2)

        def objects_alone(batch: Batch) -> Tensor:
            parts = PartCapsules(batch.x[..., :6], batch.x[..., 6], batch.x[..., 7:])
            return self._loss_of_objects(parts, batch.target)

        def both(batch: Batch) -> Tensor:
            parts = self.parts(canvas := self.canvas(batch.x))
            return self._loss_of_objects(parts, batch.target) + self.parts.loss(parts, canvas)

        first, second, rates = self.config.part_share, self.config.object_share, self.rates()
        of_parts = partial(recipe.optimiser_for, list(self.parts.parameters()), rates)
        of_objects = partial(recipe.optimiser_for, self._of_objects(), rates)
        of_both = super().stages(recipe)[0].optimiser
        rounds = self._targets_by_round()
        stages = [
            Stage(parts_alone, of_parts, first, name="parts"),
            Stage(objects_alone, of_objects, second, fixed_parts, None, rounds[0], "objects"),
        ]
        for number, groups in enumerate(rounds, 1):
            name = "parts and objects" + (f", round {number}" if number > 1 else "")
            share = (1 - first - second) / len(rounds)
            stages.append(Stage(both, of_both, share, targets=groups, name=name))
        return [stage for stage in stages if stage.share > 1e-6]

    def _targets_by_round(self) -> Sequence[pseudo_labels.Targets | None]:
        config = self.config
        if not config.graph_share:
            return [None]
        count = min(len(self.classes), self.object_decoder.config.objects)

        def features(x: Tensor) -> Tensor:
            parts = self.parts(self.canvas(x))
            return (parts.special * parts.presence[..., None]).flatten(1)

        return pseudo_labels.targets(features, count, config.graph_share, config.rounds)

    def _loss_of_objects(self, parts: PartCapsules, groups: Tensor) -> Tensor:
        """`groups` are read only in training from a graph. Other images choose their own."""
        if not self.config.graph_share:
            return self.object_loss(*self.claim(parts))
        pose, presence = parts.pose.detach(), parts.presence.detach()
        each_part = self.config.claims == "each"
        groups = groups if self.training else self.claim(parts)[2].argmax(1)
        return guided_loss(self.find_objects(parts), pose, presence, groups, each_part)

    def rates(self) -> dict[Tensor, float]:
        rates: dict[Tensor, float] = dict.fromkeys(self._of_objects(), self.config.object_rate)
        return rates | dict.fromkeys(self.parts.parameters(False), self.config.template_rate)

    def _of_objects(self) -> list[Tensor]:
        return [*self.object_encoder.parameters(), *self.object_decoder.parameters()]

    @torch.no_grad()
    def finish(self, batches: Iterable[Batch]) -> None:
        masses = [self.claim(self.parts(self.canvas(x)))[2] for x, _ in batches]
        self.centroids.fit(torch.cat(masses))

    def measure(self, x: Tensor, output: Output) -> dict[str, Tensor]:
        assert output.reconstruction is not None
        assert output.parts is not None
        errors = output.reconstruction - self.parts.target(self.canvas(x))
        present = (output.parts.activation > 0.5).sum(1)
        return {"squared_error": errors.square().mean((1, 2, 3)), "parts_present": present}
