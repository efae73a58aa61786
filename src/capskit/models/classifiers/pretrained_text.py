"""The capsules of `sequence` on a pretrained text encoder from Hugging Face."""

import dataclasses
import json

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.settings import NonNegative, checked
from capskit.core.task import Task
from capskit.data.text import RESERVED
from capskit.models.backbones import hub
from capskit.models.backbones.text import TextBackbone, facts_of
from capskit.models.classifiers.pretrained import OnBackbone
from capskit.models.classifiers.sequence import SequenceModel
from capskit.models.classifiers.sequence_settings import SequenceConfig
from capskit.models.recipe import DefaultBudget, Recipe


@checked
class PretrainedTextConfig(SequenceConfig):
    backbone: str = ""  # a name on the Hugging Face hub, or a folder
    frozen: bool = False
    backbone_rate: NonNegative = 0.04  # a factor on its learning rate, unless it is frozen
    architecture: str = ""  # filled in as JSON, so that a run needs no download


class PretrainedText(OnBackbone, SequenceModel):
    default_config = PretrainedTextConfig(channels=(128,), word_dropout=0, dropout=0.1)
    recipe = Recipe(lr=0.003, batch_size=32, weight_decay=0.05, clip=1)
    presets, controls, takes = {}, (), ("text",)
    default_budget = DefaultBudget(5, least_steps=300, teraflops=4)
    config: PretrainedTextConfig

    @classmethod
    def resolve(
        cls, config: PretrainedTextConfig, task: Task, seconds_each: float
    ) -> PretrainedTextConfig:
        if not config.backbone:
            raise CapskitError(
                f"This model needs a {option('backbone')}, such as "
                "sentence-transformers/all-MiniLM-L6-v2."
            )
        with hub.loading(config.backbone):
            facts = facts_of(config.backbone)
            backbone = TextBackbone(json.dumps(facts)).eval()
            words = torch.full((1, 3), len(RESERVED))
            width = hub.repeatable(lambda: backbone(words, words > 0)).shape[2]
        return dataclasses.replace(config, embedding=width, architecture=json.dumps(facts))

    def _add_embedding(self) -> int:
        self.backbone = TextBackbone(self.config.architecture)
        self.backbone.requires_grad_(not self.config.frozen)
        # Few subwords occur in training, and their table is most of a small encoder's weights.
        self.backbone.network.get_input_embeddings().requires_grad_(False)
        return self.config.embedding

    def _vectors(self, words: Tensor, mask: Tensor) -> Tensor:
        return self.backbone(words, mask)
