"""Pretrained networks from Hugging Face: finding, building and filling them."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError, require_extra


def library() -> Any:
    require_extra("backbones", "A backbone", "transformers")
    return importlib.import_module("transformers")


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    reports = library().logging
    level, bars = reports.get_verbosity(), reports.is_progress_bar_enabled()
    reports.set_verbosity_error()  # it would list the weights of the classifier, which we drop
    reports.disable_progress_bar()
    try:
        yield
    except ImportError as error:
        reason = " ".join(str(error).split())
        raise CapskitError(f"The backbone {name!r} needs another package. {reason}") from error
    except Exception as error:  # the hub, its clients and the architectures raise all kinds
        reason = str(error).strip().partition("\n")[0]
        raise CapskitError(
            f"Cannot use {name!r} as a backbone ({reason}). Give a vision model or a text encoder "
            "that transformers knows, with safetensors weights, by its name or its folder."
        ) from error
    finally:
        reports.set_verbosity(level)
        if bars:
            reports.enable_progress_bar()


def config_of(name: str) -> dict[str, Any]:
    config = library().AutoConfig.from_pretrained(name, trust_remote_code=False).to_dict()
    unneeded = ("id2label", "label2id", "_name_or_path")
    return {key: value for key, value in config.items() if key not in unneeded}


def reads_text(name: str) -> bool:
    with loading(name):
        config = config_of(name)
    return "vocab_size" in config and "vision_config" not in config and "image_size" not in config


def parsed(config: dict[str, Any]) -> Any:
    # A checkpoint may come from anyone, so its config must not name code to fetch.
    stated = {key: value for key, value in config.items() if key[0] != "_"}
    return library().CONFIG_MAPPING[config["model_type"]].from_dict(stated)


def built(config: dict[str, Any]) -> Any:
    """With random weights."""
    network = library().AutoModel.from_config(
        parsed(config), trust_remote_code=False, attn_implementation="eager"
    )
    return getattr(network, "vision_model", network).float()


def load_weights(network: nn.Module, name: str) -> None:
    loaded, report = library().AutoModel.from_pretrained(
        name,
        trust_remote_code=False,
        attn_implementation="eager",
        use_safetensors=True,
        output_loading_info=True,
    )
    # A classifier's files may lack the pooler, whose output is not used.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its files lack {missing[0]}")
    network.load_state_dict(getattr(loaded, "vision_model", loaded).state_dict())


@torch.no_grad()
def repeatable(features: Callable[[], Tensor]) -> Tensor:
    """Gives the features of a network in eval mode, unless they differ from pass to pass."""
    if not torch.allclose(first := features(), features(), rtol=1e-4, atol=1e-5, equal_nan=True):
        raise ValueError("its features for one input differ from pass to pass")
    return first
