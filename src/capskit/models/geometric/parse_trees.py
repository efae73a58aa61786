"""The parts of each object that a search finds."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from capskit.core.query import Scales
from capskit.data.objects.found import Found, in_degrees
from capskit.models.geometric.search import Search

if TYPE_CHECKING:
    from capskit.models.geometric.geometric import Geometric, Parse

_LEAST_SHARE = 0.1


class Members(NamedTuple):
    """The parts of one object."""

    centre: Tensor  # (part, 2), in the picture's pixels
    angle: Tensor  # (part,), in radians
    share: Tensor  # (part,): how much of the part the object has
    group: Tensor  # (part,): numbered from 0 within the object

    def described(self) -> list[dict[str, Any]]:
        return [
            {
                "x": round(x, 2),
                "y": round(y, 2),
                "angle": in_degrees(angle),
                "share": round(share, 3),
                "group": group,
            }
            for (x, y), angle, share, group in zip(*(each.tolist() for each in self), strict=True)
        ]


def shares_of_parts(parse: "Parse") -> Tensor:
    """`(batch, part, object)`: through the groups, if there are any."""
    shares = parse.objects.shares
    if parse.groups is not None and parse.voters is not None:
        firm = parse.groups.shares * (parse.groups.activation[:, None] > 0)
        shares = firm.take_along_dim(parse.voters[:, None], 2) @ shares
    return shares * parse.parts.activation[..., None]


def groups_of_parts(parse: "Parse", row: int, parts: Tensor) -> Tensor:
    """For the first image: by which group, from 0, each of `parts` reaches the object `row`."""
    if parse.groups is None or parse.voters is None:
        return torch.zeros_like(parts)
    through = parse.groups.shares[0, parts][:, parse.voters[0]] * parse.objects.shares[0, :, row]
    return through.argmax(1).unique(return_inverse=True)[1].cpu()


@torch.no_grad()
def search_with_parts(
    model: "Geometric", picture: Tensor, scales: Scales = (None, None)
) -> tuple[Found, list[Members]]:
    """What `Search` finds, and the parts of each object."""
    search, pieces, members = Search(model, scales=scales), [], list[Members]()
    for tile in search.tiles(picture):
        parse = model.parse(tile.image)
        found, shares = search.in_tile(parse.objects, tile), shares_of_parts(parse)[0].cpu()
        pose = parse.parts.pose[0].cpu()
        for row in found.number.tolist():
            own = (shares[:, row] >= _LEAST_SHARE).nonzero()[:, 0]
            centre, group = tile.in_picture(pose[own, :2]), groups_of_parts(parse, row, own)
            members.append(Members(centre, pose[own, 2], shares[own, row], group))
        numbers = torch.arange(len(members) - len(found.label), len(members))
        pieces.append(found._replace(number=numbers))
    found = search.merged(pieces)
    return found, [members[number] for number in found.number.tolist()]
