"""A capsule U-Net that labels each pixel as background, disc or ring."""

import torch
from torch import Tensor, nn

from capskit import Capsules
from capskit.nn import (
    CapsuleConv2d,
    CapsuleConvTranspose2d,
    CapsuleNorm,
    CapsuleResidual,
    PrimaryCapsules,
    margin_loss,
)


def scenes(count: int) -> tuple[Tensor, Tensor]:
    """Noisy images `(count, 1, 16, 16)` of one shape, and their labels `(count, 16, 16)`."""
    pixels = torch.cartesian_prod(torch.arange(16.0), torch.arange(16.0)).view(16, 16, 2)
    distance = (pixels - (5 + 5 * torch.rand(count, 1, 1, 2))).norm(dim=3)
    is_disc = torch.rand(count, 1, 1) < 0.5
    inside = (distance < 5) & (is_disc | (distance > 2))
    return (inside + 0.2 * torch.randn(inside.shape))[:, None], inside * (2 - is_disc.long())


class CapsuleUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.primary = nn.Sequential(
            nn.Conv2d(1, 16, 5, padding=2),
            nn.ReLU(),
            PrimaryCapsules(16, types=2, dim=8, kernel_size=3, padding=1, batch_norm=True),
        )
        self.down_and_up = nn.Sequential(
            CapsuleConv2d(2, 8, 4, 8, kernel_size=3, stride=2, padding=1),
            CapsuleNorm(4, 8),
            CapsuleResidual(CapsuleConv2d(4, 8, 4, 8, kernel_size=3, padding="same")),
            CapsuleConvTranspose2d(4, 8, 2, 8, kernel_size=4, stride=2, padding="same"),
            CapsuleNorm(2, 8),
        )
        self.classes = CapsuleConv2d(2 + 2, 8, 3, 8, kernel_size=1)

    def forward(self, images: Tensor) -> Tensor:
        """The scores `(batch, height, width, class)`."""
        fine = self.primary(images)
        return self.classes(Capsules.cat([fine, self.down_and_up(fine)])).activation


torch.manual_seed(0)
model = CapsuleUNet()
optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(150):
    images, labels = scenes(8)
    optimiser.zero_grad()
    margin_loss(model(images), labels).backward()
    optimiser.step()

images, labels = scenes(100)
guesses = model.eval()(images).argmax(3)
hits = ((guesses == labels) & (labels > 0)).sum()
overlap = (hits / ((guesses > 0) | (labels > 0)).sum()).item()
print(f"Intersection over union of the shapes in new scenes: {overlap:.1%}")
