# %% [markdown]
# # The three papers, with models that are already trained
#
# This notebook is kept as text. VS Code and PyCharm run its cells as they are, and
# `jupytext --to notebook three_papers.py` makes a file for Jupyter. It needs no network.

# %%
import dataclasses

import torch
from sklearn.datasets import load_digits
from torch import nn

import capskit
from capskit import Capsules, plot
from capskit.nn import CapsuleLinear, squash
from capskit.routing import DynamicRouting, Routing

torch.set_printoptions(precision=2, sci_mode=False)

# %% [markdown]
# ## 1. Routing by agreement (Sabour, Frosst and Hinton 2017)
#
# Each part votes for the pose of each whole. Here, three parts agree about the first whole, and
# disagree about the second. Every part has the pose 1, so its weights are just its votes.

# %%
votes = torch.tensor(
    [
        [[1.0, 0.1], [1.0, 0.0]],
        [[1.0, -0.1], [-0.5, 0.9]],
        [[0.9, 0.0], [-0.5, -0.7]],
    ]
)  # (part, whole, entry)
layer = CapsuleLinear(3, 1, 2, 2, routing=DynamicRouting(iterations=4)).requires_grad_(False)
layer.weight.copy_(votes[..., None])
parts = torch.ones(1, 3, 1)

wholes, couplings = layer(parts, couplings=True)
for iteration, shares in enumerate(couplings[:, 0], 1):
    print(f"Iteration {iteration}: the parts send {shares[:, 0]} to the first whole.")
print("The lengths of the wholes are", wholes.activation[0])

# %% [markdown]
# The couplings start even, and move towards the whole on which the votes agree. With a single
# iteration there is no routing, and that whole is shorter.

# %%
layer.routing = DynamicRouting(iterations=1)
print("Without routing, they are", layer(parts).activation[0])

# %% [markdown]
# ### What a pose means
#
# `mnist-compact` has a capsule of 16 numbers for each digit, and a decoder that redraws the image
# from it. Each row moves one of those numbers. Look for width, slant and stroke. In place of
# `example`, you can give a picture of your own: `plot.pose_sweep("mnist-compact", "seven.png")`.

# %%
plot.pose_sweep("mnist-compact", example=2)

# %% [markdown]
# ## 2. Matrix capsules with EM routing (Hinton, Sabour and Frosst 2018)
#
# A pose is now a 4x4 matrix, and a whole is active where its votes form a tight cluster. Orange
# places send a class more than an even share, and blue ones less. Each row is an iteration.

# %%
plot.routing("mnist-matrix", example=7)

# %% [markdown]
# With three routed layers there is a parse tree: the digit, its strongest parts, and theirs.

# %%
plot.parse_tree("mnist-matrix", example=7)

# %% [markdown]
# ## 3. Stacked capsule autoencoders (Kosiorek, Sabour, Teh and Hinton 2019)
#
# `mnist-scae` never saw a label. It draws every image from these templates, which it moves, turns
# and stretches.

# %%
plot.templates("mnist-scae")

# %%
plot.part_by_part("mnist-scae")

# %% [markdown]
# The objects that the parts make fall into ten clusters, which are nearly the ten digits.

# %%
plot.clusters("mnist-scae")

# %% [markdown]
# ## 4. A routing of your own
#
# A routing is a dataclass of settings that builds a module from votes to capsules. In this one,
# each part gives itself wholly to the one whole that it agrees with best.


# %%
@dataclasses.dataclass(frozen=True)
class WinnerTakesAll(Routing):
    def build(self, shape):
        return WinnerRouter()


class WinnerRouter(nn.Module):
    def forward(self, votes):
        even = votes.normalise()
        agreement = votes.dot(squash(votes.pool(even)))
        pose = squash(votes.pool(votes.normalise(agreement, hard=True)))
        return Capsules(pose, pose.norm(dim=-1))


layer.routing = WinnerTakesAll()
print("Now the lengths are", layer(parts).activation[0])

# %% [markdown]
# A trained model takes it too. Here it reads the coarser digits that come with scikit-learn, under
# three routings. It has learned with the first, so `capskit compare` is the fair test of another.

# %%
digits = load_digits()
small = torch.tensor(digits.images[:200, None] / 16).float()
images = nn.functional.pad(
    nn.functional.interpolate(small, (20, 16), mode="bilinear"), (6, 6, 4, 4)
)
model = capskit.load("mnist-compact").requires_grad_(False)
routings = {
    "three iterations": DynamicRouting(),
    "one": DynamicRouting(iterations=1),
    "your own routing": WinnerTakesAll(),
}
for name, routing in routings.items():
    model.class_capsules.routing = routing
    accuracy = (model(images).scores.argmax(1).numpy() == digits.target[:200]).mean()
    print(f"{accuracy:.1%} of these digits are right with {name}.")
