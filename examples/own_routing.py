"""Your own routing: each child sends most to the parent that its vote is nearest to."""

from dataclasses import dataclass

import torch
from sklearn.datasets import load_digits
from torch import nn

import capskit
from capskit.nn import squash
from capskit.routing import LayerShape, Routing, Votes


@dataclass(frozen=True)
class NearestRouting(Routing):
    iterations: int = 2

    def build(self, shape: LayerShape) -> nn.Module:
        return NearestRouter(self.iterations)


class NearestRouter(nn.Module):
    def __init__(self, iterations: int) -> None:
        super().__init__()
        self.iterations = iterations

    def forward(self, votes: Votes) -> capskit.Capsules:
        pose = squash(votes.pool(votes.normalise()))
        for _ in range(self.iterations - 1):
            pose = squash(votes.pool(votes.normalise(-votes.distance(pose))))
        return capskit.Capsules(pose, pose.norm(dim=-1))


torch.manual_seed(0)
digits = load_digits()
images, labels = torch.tensor(digits.images).float()[:, None] / 16, torch.tensor(digits.target)

model = capskit.create_model(
    "compact", input_shape=(1, 8, 8), num_classes=10, routing=NearestRouting()
)
optimiser = torch.optim.Adam(model.parameters(), lr=0.003)
for _ in range(2):
    for batch in torch.randperm(1500).split(50):
        optimiser.zero_grad()
        model(images[batch], target=labels[batch]).loss.backward()
        optimiser.step()

guesses = model.eval()(images[1500:]).scores.argmax(1)
accuracy = (guesses == labels[1500:]).float().mean().item()
print(f"Accuracy on held-out digits: {accuracy:.1%}")
