"""A plug-in: one routing and one model, for every command.

capskit train digits --plugin examples/plugin.py --model two-layer --routing sharp
"""

from dataclasses import dataclass, field

from torch import Tensor, nn

import capskit
from capskit.nn import CapsuleLinear, PrimaryCapsules, margin_loss, squash
from capskit.routing import DynamicRouting, LayerShape, Routing, Votes


@dataclass(frozen=True)
class Sharp(Routing):
    """Dynamic routing whose logits are scaled up, so that children choose more firmly."""

    iterations: int = 3
    gain: float = 4.0

    def build(self, shape: LayerShape) -> nn.Module:
        return SharpRouter(self)


class SharpRouter(nn.Module):
    def __init__(self, settings: Sharp) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, votes: Votes) -> capskit.Capsules:
        pose = squash(votes.pool(votes.normalise()))
        for _ in range(self.settings.iterations - 1):
            pose = squash(votes.pool(votes.normalise(self.settings.gain * votes.dot(pose))))
        return capskit.Capsules(pose, pose.norm(dim=-1))


@dataclass(frozen=True)
class TwoLayerConfig:
    width: int = 32
    routing: Routing = field(default_factory=DynamicRouting)


class TwoLayer(capskit.Model):
    default_config = TwoLayerConfig()
    recipe = capskit.Recipe(lr=0.01, batch_size=32)
    class_weights = ("class_capsules.",)

    def __init__(self, config: TwoLayerConfig, task: capskit.Task) -> None:
        super().__init__(config, task)
        channels, height, width = task.input_shape[0], *self.working_size
        self.stem = nn.Sequential(nn.Conv2d(channels, config.width, 3, padding=1), nn.ReLU())
        self.primary = PrimaryCapsules(config.width, 4, 8, kernel_size=2, stride=2)
        children = 4 * (height // 2) * (width // 2)
        self.class_capsules = CapsuleLinear(
            children, 8, len(task.classes), 16, routing=config.routing
        )

    def forward(self, x: Tensor, target: Tensor | None = None) -> capskit.Output:
        capsules = self.class_capsules(self.primary(self.stem(self.prepare(x))))
        loss = None if target is None else margin_loss(capsules.activation, target)
        return capskit.Output(capsules.activation, capsules.pose, loss=loss)


capskit.register_routing("sharp", Sharp)
capskit.register_model("two-layer", TwoLayer)

if __name__ == "__main__":
    result = capskit.train("digits", model="two-layer", routing=Sharp(iterations=2), epochs=3)
    accuracy = result["accuracy"]
    print(f"Accuracy on the test digits: {accuracy:.1%}")
