"""Capsule layers and their losses."""

from capskit.core.squash import squash
from capskit.nn.capsule_conv import (
    CapsuleConv1d,
    CapsuleConv2d,
    CapsuleConv3d,
    CapsuleConvTranspose2d,
)
from capskit.nn.decoder import ReconstructionDecoder
from capskit.nn.geometric.parts import GeometricParts
from capskit.nn.geometric.routing import GeometricRouting
from capskit.nn.geometric.votes import GeometricVotes
from capskit.nn.linear import CapsuleLinear
from capskit.nn.losses import margin_loss, reconstruction_loss, spread_loss
from capskit.nn.primary import PrimaryCapsules, PrimaryMatrixCapsules
from capskit.nn.stacking import CapsuleNorm, CapsuleResidual

__all__ = [
    "CapsuleConv1d",
    "CapsuleConv2d",
    "CapsuleConv3d",
    "CapsuleConvTranspose2d",
    "CapsuleLinear",
    "CapsuleNorm",
    "CapsuleResidual",
    "GeometricParts",
    "GeometricRouting",
    "GeometricVotes",
    "PrimaryCapsules",
    "PrimaryMatrixCapsules",
    "ReconstructionDecoder",
    "margin_loss",
    "reconstruction_loss",
    "spread_loss",
    "squash",
]
