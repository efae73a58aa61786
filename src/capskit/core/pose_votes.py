"""What geometric routing takes and gives. A pose is `(x, y, angle, log scale)`."""

from typing import NamedTuple

from torch import Tensor


class PoseVotes(NamedTuple):
    """Each child's votes for its few likeliest types of parent, in the image's frame."""

    activation: Tensor  # (batch, child)
    type: Tensor  # (batch, child, vote)
    weight: Tensor  # (batch, child, vote): the type's probability. The rest is for "none of these"
    pose: Tensor  # (batch, child, vote, 4)
    variance: Tensor  # (batch, child, vote): of the position, in squared pixels
    belief: Tensor  # (batch, child, vote, 12): the angle's log density, as a Fourier series
    # (batch, child, vote, 2): the parent's shape. At an angle a, (w² - h²) / (w² + h²) of its box
    # is the product of this with (cos 2a, sin 2a).
    elongation: Tensor


class Seeds(NamedTuple):
    """Where parents start: at the first votes of some children."""

    density: Tensor  # (batch, parent)
    type: Tensor  # (batch, parent)
    pose: Tensor  # (batch, parent, 4)


class Parents(NamedTuple):
    """What routing found. The rows that pad an image with few parents have the activation 0."""

    activation: Tensor  # (batch, parent), from 0 to 1
    type: Tensor  # (batch, parent)
    pose: Tensor  # (batch, parent, 4)
    elongation: Tensor  # (batch, parent, 2), as in `PoseVotes`
    shares: Tensor  # (batch, child, parent). What a child has left is for "none of these"
