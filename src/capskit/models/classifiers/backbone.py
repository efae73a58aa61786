"""A pretrained vision network from Hugging Face, as a map from images to features."""

import contextlib
import importlib
import inspect
import json
import math
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.errors import CapskitError, require_extra

_SIDES = (224, 192, 160, 128, 96, 64, 32)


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

    def load_pretrained(self, name: str) -> None:
        loaded, report = _transformers().AutoModel.from_pretrained(
            name,
            trust_remote_code=False,
            attn_implementation="eager",
            use_safetensors=True,
            output_loading_info=True,
        )
        # A classifier's files may lack the pooler, whose output is not used.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise ValueError(f"its files lack {missing[0]}")
        weights = getattr(loaded, "vision_model", loaded).state_dict()
        self.network.load_state_dict(weights)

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


def _transformers() -> Any:
    require_extra("backbones", "A backbone", "transformers")
    return importlib.import_module("transformers")


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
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


def facts_of(name: str) -> dict[str, Any]:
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
def largest_side_within(backbone: Backbone, seconds_each: float) -> int:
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
