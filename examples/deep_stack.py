"""Twelve routed layers in a row. Residual blocks keep their capsules from vanishing."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from capskit.nn import CapsuleConv2d, CapsuleLinear, CapsuleResidual, PrimaryCapsules, margin_loss
from capskit.routing import DynamicRouting

EPOCHS = 8

torch.manual_seed(0)
digits = load_digits()
images, labels = torch.tensor(digits.images).float()[:, None] / 16, torch.tensor(digits.target)
held_out, training = torch.randperm(len(images)).tensor_split([360])


def block() -> nn.Module:
    return CapsuleResidual(CapsuleConv2d(4, 8, 4, 8, 3, padding="same", routing=DynamicRouting(2)))


model = nn.Sequential(
    nn.Conv2d(1, 32, 3, padding=1),
    nn.ReLU(),
    PrimaryCapsules(32, types=4, dim=8, kernel_size=3, stride=2, padding=1, batch_norm=True),
    *(block() for _ in range(12)),
    CapsuleLinear(4 * 4 * 4, 8, 10, 16),
)
optimiser = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=EPOCHS * 30)
for _ in range(EPOCHS):
    for batch in training[torch.randperm(len(training))].tensor_split(30):
        optimiser.zero_grad()
        margin_loss(model(images[batch]).activation, labels[batch]).backward()
        optimiser.step()
        schedule.step()

guesses = model.eval()(images[held_out]).activation.argmax(1)
accuracy = (guesses == labels[held_out]).float().mean().item()
print(f"Accuracy on held-out digits: {accuracy:.1%}")
