"""Capsule layers and their losses."""

from capskit.core.squash import squash
from capskit.nn.decoder import ReconstructionDecoder
from capskit.nn.linear import CapsuleLinear
from capskit.nn.losses import margin_loss, reconstruction_loss
from capskit.nn.primary import PrimaryCapsules

__all__ = [
    "CapsuleLinear",
    "PrimaryCapsules",
    "ReconstructionDecoder",
    "margin_loss",
    "reconstruction_loss",
    "squash",
]
