"""Several interests from one click history, each of which can retrieve the next item."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.nn import CapsuleLinear
from capskit.routing import InterestRouting

torch.manual_seed(0)
TOPICS, ITEMS_PER_TOPIC, LONGEST = 10, 20, 12


def made_up_users(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each clicks on two topics. Gives histories, their masks, and the next clicks."""
    topics = torch.randint(TOPICS, (count, 2)).gather(1, torch.randint(2, (count, LONGEST + 1)))
    clicks = topics * ITEMS_PER_TOPIC + torch.randint_like(topics, ITEMS_PER_TOPIC)
    mask = torch.arange(LONGEST) < torch.randint(4, LONGEST + 1, (count, 1))
    return clicks[:, 1:], mask, clicks[:, 0]


items = nn.Embedding(TOPICS * ITEMS_PER_TOPIC, 16)
interests = CapsuleLinear(None, 16, 3, 16, routing=InterestRouting(), transform="single")


def scores(history: Tensor, mask: Tensor) -> Tensor:
    """`(user, item)`: an item is scored by the interest that it suits best."""
    return (interests(items(history), mask=mask).pose @ items.weight.T).amax(1)


optimiser = torch.optim.Adam([*items.parameters(), *interests.parameters()], lr=0.03)
for _ in range(200):
    history, mask, next_click = made_up_users(128)
    optimiser.zero_grad()
    F.cross_entropy(scores(history, mask), next_click).backward()
    optimiser.step()

history, mask, next_click = made_up_users(1000)
recall = (
    (scores(history, mask).topk(40).indices == next_click[:, None]).any(1).float().mean().item()
)
print(f"The next click is among 40 of 200 items for {recall:.0%} of new users.")
