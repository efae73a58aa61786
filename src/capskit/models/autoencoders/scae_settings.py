"""The settings of `scae`, and those of its paper.

Unlike the authors' code, the preset scores without noise and shifts, fits its clusters on training
images, and holds out 500 of those. It gives each part its own attention map, caps alpha at 10, and
starts shared layers as PyTorch does.

Without a graph, whole claims start soft and their objects rigid, because objects that can deform
from the start learn to explain every class.
"""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field

from capskit.core.errors import CapskitError
from capskit.core.settings import Count, CountOrZero, NonNegative, Share, checked
from capskit.models.autoencoders.layers.object_decoder import ObjectConfig
from capskit.models.autoencoders.layers.part_autoencoder import PartConfig
from capskit.models.autoencoders.layers.part_encoder import EncoderConfig
from capskit.models.autoencoders.layers.presence import Sparsity
from capskit.models.autoencoders.layers.set_transformer import TransformerConfig

# The authors' code for MNIST. What it leaves to its defaults is written out.
PAPER: dict[str, object] = {
    "margin": 6,
    "channels": (128,) * 4,
    "strides": (2, 2, 1, 1),
    "padding": False,
    "batch_norm": False,
    "parts": 40,
    "template_side": 11,
    "special_features": 16,
    "start": "noise",
    "part_noise": 2,
    "mixing": "everywhere",
    "pixel_std": 1,
    "object_encoder": "transformer",
    "blocks": 3,
    "heads": 1,
    "width": 16,
    "code_width": 256,
    "soft_mask": False,
    "objects": 32,
    "object_hidden": (128, 32, 128),
    "object_noise": 2,
    "vote_std": 0.01,
    "learn_std": True,
    "deformation_weight": 10,
    "prior_within": 2,
    "prior_between": 0.35,
    "posterior_within": 0.7,
    "posterior_between": 0.2,
    "weigh_mass": False,
    "claims": "each",
    "start_alike": False,
    "first_stiffness": 1,
    "graph_share": 0,
    "object_rate": 1,
    "part_share": 0,
    "object_share": 0,
    "template_rate": 1,
    "optimiser": "rmsprop",
    "lr": 3e-5,
    "batch_size": 128,
    "schedule": "constant",
    "warmup": 0,
    "warp": 0,
    "clip": 0,
    "shift": 0,
    "zoom": 0,
    "rotate": 0,
}


@checked
class ScaeConfig:
    margin: CountOrZero = 0  # black pixels around the image, within which it moves in training
    part: PartConfig = PartConfig(EncoderConfig((32, 48, 64, 64), (2, 2, 1, 1)))
    object_encoder: Literal["mlp", "transformer"] = "mlp"
    transformer: TransformerConfig = TransformerConfig(blocks=1, width=32, code_width=64)
    decoder: ObjectConfig = ObjectConfig(0, (64,), 0.07, False, 2.0, 50.0, start_alike=True)
    sparsity: Sparsity = Sparsity(0.0, 0.0, 0.0, 100.0)
    claims: Literal["whole", "each"] | None = None  # of all parts at once, or one by one
    # Objects learn from the groups in a neighbour graph of this share of the images; 0 for none.
    graph_share: Share | Literal["auto"] = "auto"
    rounds: Count = 2  # of training parts and objects together; each later one renews the groups
    # While objects train, whole claims sharpen, and the deformation weight falls to its own value.
    first_sharpness: Annotated[float, Field(ge=1e-4)] = 0.02
    last_sharpness: Annotated[float, Field(ge=1e-4)] = 0.5
    first_stiffness: Annotated[float, Field(ge=1e-4)] | None = None
    weigh_mass: bool = True  # an object's mass counts each part by its presence
    refinements: Annotated[int, Field(ge=0, le=1000)] = 0  # steps of EM after the amortised pass
    # The shares of a run for parts alone, then for objects on fixed parts. The rest trains both.
    part_share: Share | None = None
    object_share: Share | None = None
    template_rate: NonNegative = 5.0  # a factor on the learning rate of templates and background
    object_rate: NonNegative = 1.0  # and on that of the objects

    def __post_init__(self) -> None:
        if (self.part_share or 0) + (self.object_share or 0) > 1 + 1e-9:
            raise CapskitError(
                f"part_share {self.part_share} and object_share {self.object_share} must sum to "
                "at most 1."
            )

    def completed(self) -> Self:
        """Fills in what is None. Without a graph, objects must start whole and rigid to learn."""
        of_parts = self.part_share
        if of_parts is None:
            of_parts = min(0.1 if self.graph_share else 0.75, 1 - (self.object_share or 0))
        of_objects = 0 if self.graph_share else round(1 - of_parts, 9)
        return replace(
            self,
            claims=self.claims or ("each" if self.graph_share else "whole"),
            first_stiffness=self.first_stiffness or (1 if self.graph_share else 40),
            part_share=of_parts,
            object_share=of_objects if self.object_share is None else self.object_share,
        )
