"""A pretrained text encoder, as a map from subwords to their features."""

import json
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.data.text import RESERVED
from capskit.models.backbones import hub

_LONGEST = 512  # tokens, for an encoder that states no limit


class TextBackbone(nn.Module):
    def __init__(self, architecture: str) -> None:
        super().__init__()
        self.facts = json.loads(architecture)
        self.network = hub.built(self.facts["network"])

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        """`(batch, steps)` to `(batch, steps, width)`. Words are numbered after the reserved ones.

        Real steps come first in a row. Those beyond the encoder's limit get zeros.
        """
        facts, steps = self.facts, words.shape[1]
        tokens = (words - len(RESERVED)).where(words >= len(RESERVED), facts["unknown"])
        first, last = facts["before"], facts["after"]
        tokens = F.pad(tokens[:, : facts["longest"]], (len(first), len(last)))
        places = torch.arange(tokens.shape[1], device=words.device)
        ends = mask[:, : facts["longest"]].sum(1, keepdim=True) + len(first)
        for offset, token in enumerate(first):
            tokens = tokens.where(places != offset, token)
        for offset, token in enumerate(last):
            tokens = tokens.where(places != ends + offset, token)
        real = places < ends + len(last)
        features = self.network(
            input_ids=tokens.where(real, facts["padding"]), attention_mask=real.long()
        ).last_hidden_state
        features = features[:, len(first) : len(first) + facts["longest"]]
        return F.pad(features, (0, 0, 0, steps))[:, :steps]


def facts_of(name: str) -> dict[str, Any]:
    """The network's config, and the special tokens with which it wants a text."""
    network, tokeniser = hub.config_of(name), _tokeniser(name)
    if network.get("is_encoder_decoder"):
        raise ValueError("it has a decoder too")
    encoded = tokeniser("a", return_special_tokens_mask=True)
    tokens, special = encoded["input_ids"], encoded["special_tokens_mask"]
    before, after = special.index(0), special[::-1].index(0)
    # RoBERTa and its like keep two positions back.
    positions = network.get("max_position_embeddings", _LONGEST) - 2
    return {
        "network": network,
        "before": tokens[:before],
        "after": tokens[len(tokens) - after :],
        "unknown": tokeniser.unk_token_id or 0,
        "padding": tokeniser.pad_token_id or 0,
        "longest": min(positions, tokeniser.model_max_length) - before - after,
    }


def tokeniser_of(name: str) -> str:
    """As JSON, for the checkpoint."""
    with hub.loading(name):
        return _tokeniser(name).backend_tokenizer.to_str()


def _tokeniser(name: str) -> Any:
    return hub.library().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
