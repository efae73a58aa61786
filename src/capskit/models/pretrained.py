"""Capsules on a pretrained vision network from Hugging Face."""

import contextlib
import dataclasses
import importlib
import inspect
import json
import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.errors import CapskitError, require_extra
from capskit.core.settings import require_counts, require_range
from capskit.core.task import Augmentation, Batch, Task
from capskit.models.base import Output, Stage
from capskit.models.capsule_classifier import CapsuleClassifier, CapsuleConfig
from capskit.models.recipe import Recipe
from capskit.nn import PrimaryCapsules

log = logging.getLogger(__name__)

_SIDES = (224, 192, 160, 128, 96, 64, 32)
_FEATURE_SHARE = 0.75  # of a time budget, for passing every image through a frozen network
_TUNING_PASSES = 10  # forward passes that three epochs cost, where the network learns


@dataclass(frozen=True)
class PretrainedConfig(CapsuleConfig):
    backbone: str = ""  # a name on the Hugging Face hub, or a folder
    frozen: bool = True
    backbone_rate: float = 0.02  # a factor on its learning rate, unless it is frozen
    backbone_side: int = 0  # 0 for the largest that fits the budget
    grid: int = 2  # its feature map is pooled to this side
    dropout: float = 0.7
    architecture: str = ""  # filled in as JSON, so that a run needs no download

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(grid=self.grid)
        require_range(self, ("backbone_rate", "backbone_side"), 0, math.inf)
        require_range(self, ("dropout",), 0, 0.95)


class Backbone(nn.Module):
    """Images in [0, 1] to a feature map. Transformers' tokens are laid out on their grid."""

    def __init__(self, architecture: str) -> None:
        super().__init__()
        self.facts, library = json.loads(architecture), _transformers()
        config = library.CONFIG_MAPPING[self.facts["network"]["model_type"]]
        # A checkpoint may come from anyone, so its config must not name code to fetch.
        stated = {key: value for key, value in self.facts["network"].items() if key[0] != "_"}
        network = library.AutoModel.from_config(
            config.from_dict(stated), trust_remote_code=False, attn_implementation="eager"
        )
        self.network = getattr(network, "vision_model", network).float()
        accepted = inspect.signature(self.network.forward).parameters
        self.options = {name: True for name in ["interpolate_pos_encoding"] if name in accepted}

    def forward(self, images: Tensor, side: int, grid: int = 1) -> Tensor:
        """`(batch, 1 or 3, H, W)` to `(batch, width, grid, grid)`."""
        mean, std = (images.new_tensor(self.facts[key]).view(-1, 1, 1) for key in ("mean", "std"))
        images = F.interpolate(images, (side, side), mode="bicubic", antialias=True)
        images = ((images - mean) / std).contiguous(memory_format=torch.channels_last)
        output = self.network(pixel_values=images, output_hidden_states=True, **self.options)
        last = output.last_hidden_state
        if last.ndim == 4:
            # The last stage is fitted to the old classes; the one before carries over better.
            finer = [
                each
                for each in output.hidden_states or ()
                if each.ndim == 4 and each.shape[2:] > last.shape[2:]
            ]
            maps = [*finer[-1:], last]
        else:
            count = math.isqrt(last.shape[1])  # any others come first, and sum up the image
            patches = last[:, -(count**2) :].mT.unflatten(2, (count, count))
            maps = [patches if count**2 == last.shape[1] else patches + last[:, 0, :, None, None]]
        return torch.cat([F.adaptive_avg_pool2d(each, grid) for each in maps], 1)


class Pretrained(CapsuleClassifier):
    default_config = PretrainedConfig(primary_types=16, primary_dim=16, decoder=False)
    recipe = Recipe(lr=0.002, weight_decay=0.05, augmentation=Augmentation(shift=0.07, flip=True))
    takes, largest_side = ("image",), 224
    config: PretrainedConfig

    @classmethod
    def resolve(cls, config: PretrainedConfig, task: Task, seconds_each: float) -> PretrainedConfig:
        if not config.backbone:
            raise CapskitError("This model needs a --backbone, such as microsoft/resnet-50.")
        if task.input_shape[0] not in (1, 3):
            raise CapskitError(f"A backbone takes 1 or 3 channels, not {task.input_shape[0]}.")
        with _loading(config.backbone):
            facts = _facts(config.backbone)
            backbone = Backbone(json.dumps(facts)).eval()
            allowed = seconds_each * (_FEATURE_SHARE if config.frozen else 1 / _TUNING_PASSES)
            side = config.backbone_side or _largest_side(backbone, allowed)
            with torch.no_grad():
                facts["width"] = backbone(torch.zeros(1, 3, side, side), side).shape[1]
        log.info("%s sees the images at %dx%d.", config.backbone, side, side)
        return dataclasses.replace(config, backbone_side=side, architecture=json.dumps(facts))

    def __init__(self, config: PretrainedConfig, task: Task) -> None:
        super().__init__(config, task)
        self.backbone = Backbone(config.architecture).requires_grad_(not config.frozen)
        width = self.backbone.facts["width"]
        self.stem = nn.Sequential(nn.BatchNorm2d(width, affine=False), nn.Dropout(config.dropout))
        self.primary = PrimaryCapsules(
            width, config.primary_types, config.primary_dim, kernel_size=1, batch_norm=True
        )
        self.add_head(config.grid**2)
        if config.frozen and config.decoder:
            raise CapskitError("Cached features leave no image to redraw; set frozen=false too.")

    def initialise(self, batches: Iterable[Batch]) -> None:
        with _loading(self.config.backbone):
            loaded, report = _transformers().AutoModel.from_pretrained(
                self.config.backbone,
                trust_remote_code=False,
                attn_implementation="eager",
                use_safetensors=True,
                output_loading_info=True,
            )
            # A classifier's files may lack the pooler, whose output is not used.
            if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
                raise ValueError(f"its files lack {missing[0]}")
            weights = getattr(loaded, "vision_model", loaded).state_dict()
            self.backbone.network.load_state_dict(weights)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.config.frozen)
        return self

    def features(self, x: Tensor) -> Tensor:
        return self.backbone(self.prepare(x), self.config.backbone_side, self.config.grid)

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]; `target` as `margin_loss` takes it."""
        return self.classify(self.stem(self.features(x)), target, x)

    def stages(self, recipe: Recipe) -> list[Stage]:
        if not self.config.frozen:
            return super().stages(recipe)

        def head(features: Tensor, target: Tensor | None) -> Output:
            return self.classify(self.stem(features), target)

        learning = [each for each in self.parameters() if each.requires_grad]
        return [
            Stage(
                lambda batch: cast(Tensor, head(*batch).loss),
                lambda: recipe.optimiser_for(learning),
                features=self.features,
                head=head,
            )
        ]

    def rates(self) -> dict[Tensor, float]:
        return dict.fromkeys(self.backbone.parameters(), self.config.backbone_rate)


def _transformers() -> Any:
    require_extra("backbones", "A backbone", "transformers")
    return importlib.import_module("transformers")


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    reports = _transformers().logging
    level, bars = reports.get_verbosity(), reports.is_progress_bar_enabled()
    reports.set_verbosity_error()  # it would list the weights of the classifier, which we drop
    reports.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub, its clients and the architectures raise all kinds
        reason = str(error).strip().partition("\n")[0]
        raise CapskitError(
            f"Cannot use {name!r} as a backbone ({reason}). Give a vision model that transformers "
            "knows, with safetensors weights, by its name or its folder."
        ) from error
    finally:
        reports.set_verbosity(level)
        if bars:
            reports.enable_progress_bar()


def _facts(name: str) -> dict[str, Any]:
    """The network's config, and how it wants its pixels. Without a word on that, as ImageNet's."""
    library, pixels = _transformers(), {}
    network = library.AutoConfig.from_pretrained(name, trust_remote_code=False).to_dict()
    with contextlib.suppress(OSError):
        pixels = library.ImageProcessingMixin.get_image_processor_dict(name)[0]
    mean = pixels.get("image_mean") or [0.485, 0.456, 0.406]
    std = pixels.get("image_std") or [0.229, 0.224, 0.225]
    if not pixels.get("do_normalize", True):
        mean, std = [0] * 3, [1] * 3
    unneeded = ("id2label", "label2id", "_name_or_path")
    return {
        "network": {k: v for k, v in network.items() if k not in unneeded},
        "mean": mean,
        "std": std,
    }


@torch.no_grad()
def _largest_side(backbone: Backbone, seconds_each: float) -> int:
    """That at which an image takes no longer. One size is timed, and the rest scaled by area."""
    if math.isinf(seconds_each):
        return _SIDES[0]
    images, side, times = torch.zeros(8, 3, 8, 8), _SIDES[-3], []
    for _ in range(3):
        began = perf_counter()
        backbone(images, side)
        times.append((perf_counter() - began) / len(images))
    fitting = (each for each in _SIDES if min(times) * (each / side) ** 2 <= seconds_each)
    return next(fitting, _SIDES[-1])
