"""Regression from a pose: one capsule's vector gives the angle of a bar."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.nn import CapsuleLinear, PrimaryCapsules

torch.manual_seed(0)


def bars(count: int) -> tuple[Tensor, Tensor]:
    """Images `(count, 1, 11, 11)`, and their angles within 45 degrees, in radians."""
    angles, axis = (torch.rand(count) - 0.5) * math.pi / 2, torch.linspace(-1, 1, 11)
    across = angles.cos()[:, None, None] * axis[:, None] - angles.sin()[:, None, None] * axis
    off_centre = 0.3 * torch.randn(count, 1, 1)
    return (-20 * (across - off_centre).square()).exp()[:, None], angles


capsules = nn.Sequential(
    PrimaryCapsules(1, types=4, dim=8, kernel_size=5, stride=2),
    CapsuleLinear(4 * 4 * 4, 8, 2, 8),
)
read_out = nn.Linear(8, 1)


def angle_of(images: Tensor) -> Tensor:
    return read_out(capsules(images).pose[:, 0])[:, 0]


optimiser = torch.optim.Adam([*capsules.parameters(), *read_out.parameters()], lr=0.01)
for _ in range(200):
    images, angles = bars(64)
    optimiser.zero_grad()
    F.mse_loss(angle_of(images), angles).backward()
    optimiser.step()

images, angles = bars(1000)
error = math.degrees((angle_of(images) - angles).abs().mean().item())
print(f"The mean error on new bars is {error:.1f} degrees.")
