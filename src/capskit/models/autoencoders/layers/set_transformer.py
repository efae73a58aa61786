"""A code for each object, from a set of parts in any order (Lee et al. 2019)."""

import math

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError
from capskit.core.settings import Count, checked
from capskit.core.squash import widen


@checked
class TransformerConfig:
    """With `soft_mask`, attention weighs a part by its presence. Without, as in the authors' code,
    it reads only the most present parts."""

    blocks: Count = 3
    heads: Count = 1
    width: Count = 16
    code_width: Count = 256
    soft_mask: bool = True

    def __post_init__(self) -> None:
        if self.width % self.heads or self.code_width % self.heads:
            raise CapskitError(f"heads ({self.heads}) must divide both width and code_width.")


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key_and_value = nn.Linear(width, 2 * width)

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        """Tokens `(batch, m, width)` read each other. `bias` is `(batch, m)`."""
        query, key, value = self._by_head(self.query(tokens)), *self._keys_and_values(tokens)
        read = _weights(query @ key.mT / math.sqrt(key.shape[3]), bias) @ value
        return self.out(read.transpose(1, 2).flatten(2))

    def pool(self, queries: Tensor, narrow: Tensor, widen: nn.Linear, bias: Tensor) -> Tensor:
        """Queries `(n, width)` read `widen(narrow)`, for `narrow` tokens `(batch, m, few)`.

        All but the softmax is affine. So it is applied to a basis, and no token is ever widened.
        """
        few = narrow.shape[2]
        unit_vectors = torch.eye(few + 1, few, device=narrow.device).to(narrow)  # and a zero
        coordinates = torch.cat([narrow, 1 - narrow.sum(2, keepdim=True)], 2)[:, None]
        key, value = self._keys_and_values(widen(unit_vectors)[None])
        logits = self._by_head(self.query(queries)[None]) @ key.mT / math.sqrt(key.shape[3])
        read = _weights(logits @ coordinates.mT, bias) @ coordinates
        written = value[0] @ self.out.weight.T.unflatten(0, (self.heads, -1))
        return read.transpose(1, 2).flatten(2) @ written.flatten(0, 1) + self.out.bias

    def _by_head(self, values: Tensor) -> Tensor:
        return values.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def _keys_and_values(self, tokens: Tensor) -> list[Tensor]:
        return [self._by_head(each) for each in self.key_and_value(tokens).chunk(2, 2)]


def _weights(logits: Tensor, bias: Tensor) -> Tensor:
    """Written out, since on sets this small the fused attention takes several times as long."""
    return (logits + bias[:, None, None]).softmax(3).to(logits.dtype)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = _Attention(width, heads)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens: Tensor, presence: Tensor, bias: Tensor) -> Tensor:
        mixed = self.first_norm(presence[..., None] * (tokens + self.attention(tokens, bias)))
        return self.second_norm(mixed + self.mlp(mixed))


class SelfAttention(nn.Module):
    def __init__(self, config: TransformerConfig, inputs: int) -> None:
        super().__init__()
        self.soft_mask, width = config.soft_mask, config.width
        self.embed = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(_Block(width, config.heads) for _ in range(config.blocks))

    def bias_of(self, presence: Tensor) -> Tensor:
        """`(batch, part)`, added to the logits of attention."""
        if not self.soft_mask:
            return torch.where(presence < presence.amax(1, keepdim=True), -math.inf, 0.0)
        # Weights are kept out of the denormal range, where some processors are 20 times slower.
        return widen(presence).clamp_min(1e-8).log().where(presence > 0, -1e4)

    def forward(self, tokens: Tensor, presence: Tensor) -> Tensor:
        """`(batch, part, inputs)` and `(batch, part)` to `(batch, part, width)`."""
        tokens, bias = self.embed(tokens), self.bias_of(presence)
        for block in self.blocks:
            tokens = block(tokens, presence, bias)
        return tokens


class SetTransformer(nn.Module):
    def __init__(self, config: TransformerConfig, inputs: int, objects: int) -> None:
        super().__init__()
        self.read = SelfAttention(config, inputs)
        self.widen = nn.Linear(config.width, config.code_width)
        self.queries = nn.Parameter(torch.empty(objects, config.code_width))
        nn.init.xavier_uniform_(self.queries)
        self.attention = _Attention(config.code_width, config.heads)

    def forward(self, tokens: Tensor, presence: Tensor) -> Tensor:
        """`(batch, part, inputs)` and `(batch, part)` to `(batch, object, code_width)`."""
        tokens, bias = self.read(tokens, presence), self.read.bias_of(presence)
        return self.attention.pool(self.queries, tokens, self.widen, bias)
