"""Capsule layers and their losses."""

from capskit.core.squash import squash
from capskit.nn.capsule_conv import CapsuleConv2d
from capskit.nn.decoder import ReconstructionDecoder
from capskit.nn.linear import CapsuleLinear
from capskit.nn.losses import margin_loss, reconstruction_loss, spread_loss
from capskit.nn.primary import PrimaryCapsules, PrimaryMatrixCapsules

__all__ = [
    "CapsuleConv2d",
    "CapsuleLinear",
    "PrimaryCapsules",
    "PrimaryMatrixCapsules",
    "ReconstructionDecoder",
    "margin_loss",
    "reconstruction_loss",
    "spread_loss",
    "squash",
]
