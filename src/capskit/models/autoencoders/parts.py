"""A generative model of images as parts, with fast and slow inference.

With a pixel noise of only 0.01, one more part can raise the log likelihood by thousands, and a
Normal prior that outweighed that would draw only empty images. So the prior of the logits is wide,
and has a factor that almost rules out images with more than `most_parts` visible parts. The encoder
gives all parts' logits one mean and spread over images, or the same parts would always win.
"""

import math
import statistics
from collections.abc import Iterable
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from capskit.core import settings
from capskit.core.capsules import Capsules
from capskit.core.errors import require_extra
from capskit.core.settings import Count, CountOrZero, NonNegative, Share, checked
from capskit.core.task import Batch, Task
from capskit.kernels.rendering.reference import Background, Scene
from capskit.models.autoencoders.base import Drawing, GenerativeModel, Slow
from capskit.models.autoencoders.layers import rendering
from capskit.models.autoencoders.layers.affine import gentle, to_pose
from capskit.models.autoencoders.layers.part_encoder import EncoderConfig, PartEncoder
from capskit.models.autoencoders.slow_inference import descend
from capskit.models.base import Output, Sides
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn.row_norm import RowNorm

_Std = Annotated[float, Field(ge=1e-4)]

_SETTLED = 0.5  # the share of a run by which the likelihood has narrowed
_LOGIT_SPREAD = 8.0  # of the guide's presence logits over images, so that few are near 0
_FAINTEST = -3.0  # the logit from which a part counts as visible: a presence of 5%


@checked
class PartsConfig:
    encoder: EncoderConfig = EncoderConfig((32, 64, 64, 64), (2, 2, 1, 1))
    parts: Count = 16
    template_side: Annotated[int, Field(ge=2, le=64)] = 11
    template_rate: NonNegative = 10.0  # a factor on the learning rate of the templates
    first_pixel_std: _Std = 0.1
    pixel_std: _Std = 0.01
    most_parts: Annotated[float, Field(ge=1)] = 10.0  # the prior allows hardly any more visible
    presence_std: _Std = 6.0  # of the prior of a presence logit
    presence_noise: NonNegative = 1.0  # the guide's least std for it, which favours 0 and 1
    slow_steps: Annotated[int, Field(ge=1, le=10_000)] = 100
    slow_rate: NonNegative = 0.1
    slow_share: Share = 0.1  # of the training images, the worst so many count as badly explained
    teach_every: CountOrZero = 0  # steps of training; 0 for never
    teach_steps: Count = 10
    teach_weight: NonNegative = 0.1


class Parts(GenerativeModel):
    """Its latents are `(batch, part, 7)`: six for the pose, and the logit of the presence."""

    default_config = PartsConfig()
    recipe = Recipe(lr=0.006, batch_size=64, max_validation=1000)
    learns = "structure"
    fit_examples, fitted = 2000, ("bad_error",)
    default_budget = DefaultBudget(300, most_steps=5000)
    sides = Sides(16, 28, 32)
    bad_error: Tensor  # above it, an image is badly explained
    steps: Tensor

    def __init__(self, config: PartsConfig, task: Task) -> None:
        super().__init__(config, task)
        require_extra("pyro", "The parts model", "pyro")
        channels, (height, width) = task.input_shape[0], self.working_size
        shape = channels, height, width
        self.encoder = PartEncoder(config.encoder, shape, config.parts, 14)
        first = rendering.first_templates(config.parts, channels, config.template_side)
        self.template_logits = nn.Parameter(first + rendering.first_stroke(config.template_side))
        self.encoder.scatter()
        # All parts' logits get one mean and spread, or some would always be present and some never.
        self.balance = RowNorm(config.parts, eps=4e-4, affine=False)
        self.mean_logit = nn.Parameter(torch.tensor(self._presence_mean() / _LOGIT_SPREAD))
        self.register_buffer("bad_error", torch.tensor(-1.0))
        self.register_buffer("steps", torch.tensor(0))
        self.set_progress(1)

    @property
    def score_names(self) -> tuple[str, ...]:
        return tuple(f"part{index}" for index in range(self.config.parts))

    @property
    def unfinished(self) -> bool:
        return bool(self.bad_error < 0)

    @property
    def templates(self) -> Tensor:
        """`(part, channel, side, side)` in [0, 1]."""
        return self.template_logits.sigmoid()

    def set_progress(self, progress: float) -> None:
        self.unsettled = max(0, 1 - progress / _SETTLED)

    def rates(self) -> dict[Tensor, float]:
        return dict.fromkeys([self.template_logits, self.mean_logit], self.config.template_rate)

    def scene(self, latents: Tensor, present_only: bool = False) -> Scene:
        pose, presence = _capsules(latents).pose, latents[..., 6].sigmoid()
        presence = presence * (presence > 0.5) if present_only else presence
        colours = presence.new_ones(*presence.shape, self.task.input_shape[0])
        return rendering.scene_of(self.templates, pose, presence, colours)

    def render(self, latents: Tensor, present_only: bool = False) -> Tensor:
        """Images; with `present_only`, of just the parts whose presence is above 0.5."""
        return rendering.stack(self.scene(latents, present_only), self.working_size).clamp(max=1)

    def model(self, images: Tensor | None = None, count: int = 1) -> Tensor:
        """The Pyro model, which gives the mean image.

        Its sites are `pose`, `presence` and `image`, and the factor `crowding`.
        """
        self._register()
        return self._generate(None if images is None else self.prepare(images), count)

    def guide(self, images: Tensor, count: int = 1) -> None:
        """The Pyro guide: one pass of the encoder."""
        self._register()
        self._propose(*self._posterior(self.prepare(images)))

    @torch.no_grad()
    def sample(self, count: int) -> Tensor:
        """Images drawn from the prior, without the pixel noise."""
        settings.require_counts(count=count)
        latents = self.template_logits.new_empty(count, self.config.parts, 7)
        waiting = torch.arange(count, device=latents.device)
        while len(waiting):  # the factor is at most 1, so it is a chance of acceptance
            drawn = torch.randn_like(latents[waiting])
            drawn[..., 6] = self._presence_mean() + self.config.presence_std * drawn[..., 6]
            latents[waiting], chance = drawn, self._crowding(drawn[..., 6]).exp()
            waiting = waiting[torch.rand_like(chance) > chance]
        return self.render(latents)

    @torch.no_grad()
    def infer(self, images: Tensor, slow: Slow = "auto") -> Tensor:
        """Latents. Slow inference runs "always", "never", or for badly explained images."""
        slow, images = settings.convert("slow", slow, Slow), self.prepare(images)
        latents = self._posterior(images)[0]
        limit = {"always": -math.inf, "auto": float(self.bad_error), "never": math.inf}[slow]
        chosen = _error(self.render(latents), images) > limit
        if chosen.any():
            latents[chosen] = self._refine(images[chosen], latents[chosen], self.config.slow_steps)
        return latents

    @torch.no_grad()
    def reconstruct(
        self, images: Tensor, slow: Slow = "auto", present_only: bool = False
    ) -> Tensor:
        return self.render(self.infer(images, slow), present_only)

    def rank_templates(self, images: Tensor) -> Tensor:
        """The templates' indices, from the most present in `images` to the least."""
        return self.infer(images, "never")[..., 6].sigmoid().mean(0).argsort(descending=True)

    def forward(self, x: Tensor, target: Tensor | None = None, slow: Slow = "never") -> Output:
        """Images `(batch, *input_shape)` in [0, 1]; `slow` as for `infer`. `target` is not read.

        The scores are the parts' presences. The loss is in units of an image's squared error: in
        training the negative ELBO, and in eval mode the negative log joint at the guide's means.
        """
        images = self.prepare(x)
        if slow != "never":
            return self._output(self.infer(x, slow), images)
        mean, std = self._posterior(images)
        if not self.training or not len(x):  # Pyro has no empty plates
            return self._output(mean, images)
        loss = self._elbo_loss(images, mean, std)
        self.steps += 1
        if self.config.teach_every and self.steps % self.config.teach_every == 0:
            loss = loss + self.config.teach_weight * self._teach(images, mean)
        parts = _capsules(mean)
        return Output(parts.activation, parts.pose, loss=loss, parts=parts)

    def encode(self, x: Tensor) -> tuple[Tensor, ...]:
        parts = _capsules(self._posterior(self.prepare(x))[0])
        return parts.activation, parts.pose

    def explain(self, x: Tensor) -> Output:
        return self(x, slow="auto")

    def preprocess(self, *inputs: Any, text: str | Iterable[str] = ()) -> dict[str, Any]:
        return {**super().preprocess(*inputs, text=text), "slow": "auto"}

    def drawing(self, x: Tensor) -> Drawing:
        black = Background(torch.zeros(x.shape[1]), torch.zeros(()))
        return Drawing(self.prepare(x), self.scene(self.infer(x, "never")), "sum", black, None)

    def template_pictures(self) -> Tensor:
        return self.templates

    def measure(self, x: Tensor, output: Output) -> dict[str, Tensor]:
        images = self.prepare(x)
        latents = self._posterior(images)[0]
        return {
            "squared_error": _error(self.render(latents), images),
            "squared_error_of_present_parts": _error(self.render(latents, True), images),
            "parts_present": (output.scores > 0.5).sum(1),
        }

    @torch.no_grad()
    def finish(self, batches: Iterable[Batch]) -> None:
        errors = [_error(self.reconstruct(x, "never"), self.prepare(x)) for x, _ in batches]
        self.bad_error.copy_(torch.cat(errors).quantile(1 - self.config.slow_share))

    def _register(self) -> None:
        import pyro

        # Pyro's store is global, and would go on training the first model that took a name.
        pyro.module(f"parts{id(self.template_logits)}", self)

    def _pixel_std(self) -> float:
        config, left = self.config, self.unsettled * self.training
        return config.pixel_std * (config.first_pixel_std / config.pixel_std) ** left

    def _presence_mean(self) -> float:
        """The prior's, at which most of its draws keep to `most_parts`."""
        config = self.config
        visible = 0.8 * min(1, config.most_parts / config.parts)
        spread = math.hypot(config.presence_std, 1.8)  # a sigmoid is about as soft as the latter
        return statistics.NormalDist(_FAINTEST, spread).inv_cdf(visible)

    def _crowding(self, logits: Tensor) -> Tensor:
        """`(batch,)`: the log of the prior's factor against too many parts.

        Beside so sharp a likelihood, a part is worth thousands of nats. A Normal prior that asked
        that price would draw only empty images; this limit is as sharp, and leaves the rest free.
        """
        excess = ((logits - _FAINTEST).sigmoid().sum(1) - self.config.most_parts).relu()
        return -0.5 * (excess / self._pixel_std()).square()

    def _posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw_std = self.encoder(images).chunk(2, 2)
        least = F.pad(mean.new_full((1,), self.config.presence_noise), (6, 0)) + 1e-4
        logits = _LOGIT_SPREAD * (self.balance(mean[..., 6]) + self.mean_logit)
        return torch.cat([mean[..., :6], logits[..., None]], 2), F.softplus(raw_std - 3) + least

    def _generate(self, images: Tensor | None, count: int) -> Tensor:
        import pyro
        from pyro.distributions import Normal

        zeros = self.template_logits.new_zeros(self.config.parts, 6)
        with pyro.plate("images", count if images is None else len(images)):
            pose = pyro.sample("pose", Normal(zeros, 1).to_event(2))
            prior = Normal(zeros[:, :1] + self._presence_mean(), self.config.presence_std)
            logits = pyro.sample("presence", prior.to_event(2))
            pyro.factor("crowding", self._crowding(logits[..., 0]))
            mean = self.render(torch.cat([pose, logits], 2))
            pixels = Normal(mean, self._pixel_std(), validate_args=False)
            pyro.sample("image", pixels.to_event(3), obs=images)
        return mean

    def _propose(self, mean: Tensor, std: Tensor) -> None:
        import pyro
        from pyro.distributions import Normal

        with pyro.plate("images", len(mean)):
            for name, part in (("pose", slice(6)), ("presence", slice(6, 7))):
                proposal = Normal(mean[..., part], std[..., part], validate_args=False)
                pyro.sample(name, proposal.to_event(2))

    def _elbo_loss(self, images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        from pyro.infer import Trace_ELBO

        # Not `model` and `guide`, which would put the weights in Pyro's global store.
        sides = (lambda: self._generate(images, 1)), (lambda: self._propose(mean, std))
        loss = Trace_ELBO(max_plate_nesting=1).differentiable_loss(*sides)
        return loss * (2 * self._pixel_std() ** 2 / len(images))

    def _energy(self, latents: Tensor, drawn: Tensor, images: Tensor) -> Tensor:
        """`(batch,)`: the negative log joint, less constants, in units of squared error."""
        presence = (latents[..., 6] - self._presence_mean()) / self.config.presence_std
        prior = latents[..., :6].square().sum((1, 2)) + presence.square().sum(1)
        prior = prior - 2 * self._crowding(latents[..., 6])
        return (drawn - images).square().sum((1, 2, 3)) + self._pixel_std() ** 2 * prior

    def _output(self, latents: Tensor, images: Tensor) -> Output:
        parts, drawn = _capsules(latents), self.render(latents)
        loss = self._energy(latents, drawn, images).mean()
        return Output(parts.activation, parts.pose, drawn, loss, parts)

    def _refine(self, images: Tensor, start: Tensor, steps: int) -> Tensor:
        def energy(latents: Tensor) -> tuple[Tensor, Tensor]:
            drawn = self.render(latents)
            return self._energy(latents, drawn, images), _error(drawn, images)

        return descend(energy, start, steps, self.config.slow_rate)

    def _teach(self, images: Tensor, mean: Tensor) -> Tensor:
        """The encoder's squared distance to the refined latents of the batch's worst quarter."""
        with torch.no_grad():
            worst = _error(self.render(mean), images).topk(math.ceil(len(images) / 4)).indices
        refined = self._refine(images[worst], mean[worst], self.config.teach_steps)
        squares = (mean[worst] - refined).square()
        # The pose of a part that is absent is arbitrary.
        poses = refined[..., 6].sigmoid() * squares[..., :6].sum(2)
        return (poses + squares[..., 6]).sum(1).mean()


def _capsules(latents: Tensor) -> Capsules:
    return Capsules(to_pose(gentle(latents[..., :6])), latents[..., 6].sigmoid())


def _error(drawn: Tensor, images: Tensor) -> Tensor:
    return (drawn - images).square().mean((1, 2, 3))
