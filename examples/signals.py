"""A 1-D capsule network that tells sine, square and sawtooth waves apart."""

import torch
from torch import Tensor, nn

from capskit.nn import CapsuleConv1d, CapsuleLinear, CapsuleNorm, PrimaryCapsules, margin_loss


def waves(count: int) -> tuple[Tensor, Tensor]:
    """Noisy signals `(count, 1, 64)` of any frequency and phase, and their classes."""
    turns = torch.linspace(0, 1, 64) * (2 + 3 * torch.rand(count, 1)) + torch.rand(count, 1)
    sine = (2 * torch.pi * turns).sin()
    shapes = torch.stack([sine, sine.sign(), 2 * turns.frac() - 1])
    labels = torch.randint(3, (count,))
    signals = shapes[labels, torch.arange(count)]
    return (signals + 0.2 * torch.randn_like(signals))[:, None], labels


torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv1d(1, 16, 7, padding=3),
    nn.ReLU(),
    PrimaryCapsules(16, types=4, dim=8, kernel_size=(5,), stride=2, padding=2, batch_norm=True),
    CapsuleConv1d(4, 8, 4, 8, kernel_size=3, padding="same", dilation=2),
    CapsuleNorm(4, 8),
    CapsuleLinear(None, 8, 3, 16, types=4),  # the same weights at every step, for any length
)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(120):
    signals, labels = waves(32)
    optimiser.zero_grad()
    margin_loss(model(signals).activation, labels).backward()
    optimiser.step()

signals, labels = waves(300)
accuracy = (model.eval()(signals).activation.argmax(1) == labels).float().mean().item()
print(f"Accuracy on new waves: {accuracy:.1%}")
