"""The models that `compare` sets against each other."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from capskit.core import settings
from capskit.core.errors import CapskitError
from capskit.models import registry
from capskit.routing import AttentionRouting, EMRouting, KMeansRouting
from capskit.routing import registry as routings
from capskit.runs.training.request import apply_settings

_SAME_STEM = ("compact", "sequence")
# These differ from UniformRouting in more than their couplings.
_SWITCHED_OFF: dict[type, dict[str, object]] = {
    AttentionRouting: {"sharpness": 0},
    EMRouting: {"iterations": 1},
    KMeansRouting: {"iterations": 1},
}


class Contestant(NamedTuple):
    name: str  # also of its runs' folders
    title: str  # in a sentence
    model: str
    settings: dict[str, object]


def contestants(
    model: str, asked: Sequence[str], options: Mapping[str, object]
) -> list[Contestant]:
    """The routings that were `asked` for, or else the model's own; uniform routing; and the CNN.

    Each gets those of `options` that it has.
    """
    kind = registry.model_named(model)
    typed = options
    options = registry.with_preset(model, options)
    if not hasattr(kind.default_config, "routing") or model == "pretrained":
        raise CapskitError(
            f"compare needs a capsule classifier, which {model} is not: compact, capsnet, matrix, "
            "matrix-small or sequence."
        )
    if asked and "routing" in typed:
        raise CapskitError("routing is given twice, as its own option and with --set.")
    if options.get("head") == "pooled":
        raise CapskitError(
            "With head=pooled there are no capsules to compare; that is the control."
        )
    own = str(options.pop("routing", routings.name_of(kind.default_config.routing)))
    names, found = list(dict.fromkeys([*(asked or [own]), "uniform"])), []
    off = _SWITCHED_OFF.get(type(routings.routing_named(names[0])))
    for name in names:
        fixed = {"routing": names[0], **off} if name == "uniform" and off else {"routing": name}
        found.append(Contestant(name, f"{name} routing", model, _fitting(model, options, fixed)))
    if model == "sequence":
        cnn = _fitting(model, typed, {"head": "pooled", "encoder": "convolutions"})
    else:
        recipe = {key: options[key] for key in options.keys() & settings.flatten(kind.recipe)}
        cnn = _fitting("cnn", options if model in _SAME_STEM else recipe, {})
    found.append(Contestant("cnn", "the CNN", "sequence" if model == "sequence" else "cnn", cnn))
    settings.require_known(
        options, [*_names(model, {}), *(k for c in found for k in c.settings)], model
    )
    return found


def _names(model: str, fixed: Mapping[str, object]) -> list[str]:
    kind = registry.model_named(model)
    config = registry.configure(kind.default_config, fixed)
    return [*registry.setting_names(config), *settings.flatten(kind.recipe)]


def _fitting(
    model: str, options: Mapping[str, object], fixed: Mapping[str, object]
) -> dict[str, object]:
    kind, known = registry.model_named(model), _names(model, fixed)
    chosen = {key: value for key, value in options.items() if key in known} | dict(fixed)
    apply_settings(model, kind.default_config, kind.recipe, chosen)  # refuses before any run
    return chosen
