"""The default for tables: every column gives child capsules, which vote for the same parents."""

import itertools
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError
from capskit.core.settings import NonNegative, checked
from capskit.core.task import Batch, InputKind
from capskit.data.examples import Examples
from capskit.data.text import UNKNOWN_WORD
from capskit.models.base import Control
from capskit.models.classifiers.sequence import SequenceModel
from capskit.models.classifiers.sequence_settings import SequenceConfig
from capskit.models.classifiers.step_layers import StepConvolution, mean_and_spread
from capskit.models.recipe import DefaultBudget, Recipe

_LINEAR_RANGE = 3  # in standard deviations; numbers beyond it count by their logarithm
# A small table is best explained nearly linearly. So the weights start small and decay strongly,
# in inverse proportion to the number of rows, and what the columns say together is learned slowly.
_FIRST_SPREAD, _MOST_DECAY, _DECAY_OF_ONE_ROW = 0.03, 4.0, 2000
_CONTEXT_SHARE = 0.3
_MANY_ROWS = 2000  # from which a wider network pays for texts


@checked
class TableConfig(SequenceConfig):
    interaction: NonNegative = 8.0  # how readily columns learn to act together; 0 for not at all


class TableModel(SequenceModel):
    """`input_shape` is `(1, width)`: a row's numbers, and then its categories and its words.

    A number or a category gives one capsule, and a text one for each word. Each capsule of a
    number or a category also hears of the rest of them, so that columns can act together.
    """

    default_config = TableConfig(channels=(32,), dropout=0.4)
    recipe = Recipe(lr=0.005, batch_size=64, weight_decay=_MOST_DECAY)
    takes: ClassVar[tuple[InputKind, ...]] = ("table", "signal")
    framed = False
    default_budget = DefaultBudget(20, least_steps=300, teraflops=3)
    controls = (Control("table", {"head": "pooled"}, alike=True),)

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        settings: dict[str, object] = {
            "weight_decay": min(_MOST_DECAY, _DECAY_OF_ONE_ROW / len(training)),
            "batch_size": min(cls.recipe.batch_size, max(16, len(training) // 5)),
        }
        if training.numeric:  # dropout would shrink the answers towards their mean
            settings |= {"dropout": 0.1, "interaction": 1}
        if len(training) >= _MANY_ROWS and training.schema.column_tokens:
            settings["channels"] = (128, 128)
        return settings

    def encode(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, ...]:
        return self.forward(x).encoded

    def example_inputs(self, batch: int, steps: int) -> dict[str, Tensor]:
        numbers = torch.randn(batch, self.numbers) * self.spread + self.mean
        places = self.categories + steps * self.texts
        words = torch.randint(max(1, self.task.words), (batch, places))
        return {"x": torch.cat([numbers, words.float()], 1)[:, None]}

    def initialise(self, batches: Iterable[Batch]) -> None:
        rows = [x[..., : self.numbers] for x, _ in batches]
        if rows and self.numbers and self.config.scale_signals:
            self.mean, self.spread = (each.float() for each in mean_and_spread(rows))

    def _add_encoder(self) -> int:
        config, task = self.config, self.task
        if len(task.input_shape) != 2 or task.input_shape[0] != 1:
            raise CapskitError(
                "This model takes rows of features, (1, width). Signals need `sequence`."
            )
        self.numbers, self.categories, self.texts = task.columns or (task.input_shape[1], 0, 0)
        width, columns = config.channels[-1], self.numbers + self.categories
        self.register_buffer("mean", torch.zeros(self.numbers))
        self.register_buffer("spread", torch.ones(self.numbers))
        self.slopes = nn.Parameter(_FIRST_SPREAD * torch.randn(self.numbers, width))
        self.offsets = nn.Parameter(0.1 * torch.randn(columns + self.texts, width))
        first, second = nn.Linear(width, 2 * width), nn.Linear(2 * width, width, bias=False)
        nn.init.normal_(first.weight, std=2 / width**0.5)
        nn.init.zeros_(second.weight)
        self.context = nn.Sequential(first, nn.ReLU(), second)
        self.embed = nn.Embedding(max(1, task.words), width, padding_idx=0)
        self.embed.weight.data *= _FIRST_SPREAD
        sizes = [width, *config.channels] if self.texts else []
        self.encoder = nn.ModuleList(
            StepConvolution(inputs, outputs, config.window, 1)
            for inputs, outputs in itertools.pairwise(sizes)
        )
        return width

    def _children(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """One for each place of the rows."""
        columns = self.numbers + self.categories
        fits = x.shape[-1] > columns if self.texts else x.shape[-1] == columns
        if x.shape[1:-1] != (1,) or not fits:
            expected = "width" if self.texts else columns
            raise CapskitError(f"Expected floats (batch, 1, {expected}), but got {tuple(x.shape)}.")
        scaled = (x[:, 0, : self.numbers] - self.mean) / self.spread / _LINEAR_RANGE
        numbers = _LINEAR_RANGE * scaled.asinh()[..., None] * self.slopes
        categories = self.embed(x[:, 0, self.numbers : columns].long())
        own = self.drop(torch.cat([numbers, categories], 1))
        together = self.config.interaction * own.sum(1) / max(1, columns) ** 0.5
        children = own + self.offsets[:columns] + _CONTEXT_SHARE * self.context(together)[:, None]
        real = torch.ones_like(children[..., 0], dtype=torch.bool)
        if not self.texts:
            return children, real
        words, are_real = self._words(x[:, 0, columns:].long())
        return torch.cat([children, words], 1), torch.cat([real, are_real], 1)

    def _words(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """From the texts' words in turn, `(batch, words)`. Each text is encoded by itself."""
        count = words.shape[1]
        padded = nn.functional.pad(words, (0, self.texts - 1))
        places = torch.arange(0, count, self.texts, device=words.device)
        by_text = torch.stack([padded[:, places + at] for at in range(self.texts)], 1).flatten(0, 1)
        mask = by_text > 0
        if self.training:
            kept = torch.rand_like(by_text, dtype=torch.float) >= self.config.word_dropout
            by_text = by_text.where(kept, UNKNOWN_WORD)
        offsets = self.offsets[-self.texts :].repeat(words.shape[0], 1)[:, None]
        steps = (self.drop(self.embed(by_text)) + offsets) * mask[..., None]
        for layer in self.encoder:
            steps, mask = layer(steps, mask)
        in_turn = steps.unflatten(0, (-1, self.texts)).transpose(1, 2).flatten(1, 2)
        return in_turn[:, :count], words > 0
