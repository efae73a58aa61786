"""A capsule head on your own network, in your own training loop."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from capskit.nn import CapsuleLinear, PrimaryCapsules, margin_loss

torch.manual_seed(0)
digits = load_digits()
images, labels = torch.tensor(digits.images).float()[:, None] / 16, torch.tensor(digits.target)

model = nn.Sequential(
    nn.Conv2d(1, 32, 3, padding=1),  # any network that gives a feature map
    nn.ReLU(),
    PrimaryCapsules(32, types=4, dim=8, kernel_size=3, stride=2, batch_norm=True),
    CapsuleLinear(3 * 3 * 4, 8, 10, 16),
)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for batch in torch.randperm(1500).split(50):
        optimiser.zero_grad()
        margin_loss(model(images[batch]).activation, labels[batch]).backward()
        optimiser.step()

guesses = model.eval()(images[1500:]).activation.argmax(1)
accuracy = (guesses == labels[1500:]).float().mean().item()
print(f"Accuracy on held-out digits: {accuracy:.1%}")
