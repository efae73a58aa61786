"""Do the parts of two digits divide between two objects?

    python benchmarks/two_digits.py RUN [DATA]

RUN is a run of `scae` on MNIST. Its clusters say which two objects each training image of two
digits should have, so no labels are trained on. A new model then learns those wider images.
"""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor

import capskit
from capskit.core.task import Batch
from capskit.data.examples import Examples
from capskit.data.sources import read_data

STEPS, BATCH, APART = (1200, 1500), 128, 20  # steps of each stage; pixels between the digits


def side_by_side(examples: Examples, count: int) -> tuple[Tensor, Tensor]:
    """Images `(count, 1, 28, 48)`, and the clusters `(count, 2)` of their left and right digits."""
    digits = examples.batch(slice(2 * count)).x
    clusters = torch.cat([single(each).scores.argmax(1) for each in digits.split(500)]).view(-1, 2)
    images = F.pad(digits[::2], (0, APART)).maximum(F.pad(digits[1::2], (APART, 0)))
    differ = clusters[:, 0] != clusters[:, 1]
    return images[differ], clusters[differ]


def train(stage: capskit.Stage, inputs: Tensor, flags: Tensor, steps: int) -> None:
    optimiser = stage.optimiser()
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for chosen in torch.randint(len(inputs), (steps, BATCH)):
        model.train().zero_grad()
        stage.loss(Batch(inputs[chosen], flags[chosen])).backward()
        optimiser.step()
        schedule.step()


torch.manual_seed(0)
single = capskit.load(sys.argv[1]).requires_grad_(False)
data = read_data(sys.argv[2] if sys.argv[2:] else "mnist")
settings = {"parts": 32, "graph_share": 1, "part_share": 0.5, "object_share": 0.5}
model = capskit.create_model("scae", input_shape=(1, 28, 28 + APART), **settings)
of_parts, of_objects = model.stages(model.recipe)

images, clusters = side_by_side(data["train"], 20_000)
flags = F.one_hot(clusters, 10).any(1)
train(of_parts, images, flags, STEPS[0])
with torch.no_grad():
    model.eval()
    parts = torch.cat([of_objects.features(each) for each in images.split(500)])
train(of_objects, parts, flags, STEPS[1])

images, clusters = side_by_side(data["test"], 1000)
with torch.no_grad():
    output = model.eval()(images)
both = output.features.topk(2).indices.sort().values == clusters.sort().values
side = (output.parts.pose[..., 2] > 0).long()  # 1 where a part lies in the right half
present = output.parts.activation > 0.5
own = (output.owners == clusters.gather(1, side))[present].float().mean()
other = (output.owners == clusters.gather(1, 1 - side))[present].float().mean()
print(f"The two heaviest objects are those of the two digits in {both.all(1).float().mean():.1%}.")
print(f"{own:.0%} of the parts go to the object of their own digit, and {other:.0%} to the other.")
