"""Where in an input the evidence for a model's answer lies, found by hiding one piece at a time.

This is occlusion (Zeiler and Fergus 2014). It asks only for scores, so it serves every model.
"""

import itertools
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from capskit.core.errors import printable
from capskit.models.base import Model

if TYPE_CHECKING:  # Matplotlib is slow to import
    from matplotlib.figure import Figure

_LONGEST_TITLE = 70


@torch.no_grad()
def evidence_in(model: Model, x: Tensor) -> Tensor:
    """For one input without padding, how much support the answer loses when each place is hidden.

    The result is `(*size)` for an image, a volume or a framed signal; `(steps,)` for a text or a
    signal; and `(features,)` for a row of features.
    """
    spans, device = model.input.pieces_of(x), next(model.parameters()).device
    size, whole = [each[-1].stop for each in spans], model(x[None].to(device)).scores[0]
    falls, counts = torch.zeros(size), torch.zeros(size)
    windows = itertools.product(*spans)
    while some := list(itertools.islice(windows, model.objective.batch_size)):
        masks = torch.zeros(len(some), *size, dtype=torch.bool)
        for mask, window in zip(masks, some, strict=True):
            mask[window] = True
        scores = model(model.input.hidden(x, masks).to(device)).scores
        falls -= (masks.movedim(0, -1) * model.objective.support(scores, whole).cpu()).sum(-1)
        counts += masks.sum(0)
    return falls / counts


def figure_of(model: Model, x: Tensor, evidence: Tensor, title: str = "") -> "Figure":
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = FigureCanvasAgg(Figure((7.6, 3.2), dpi=100)).figure
    model.input.draw_evidence(figure, x, evidence)
    figure.axes[0].set_title(printable(title[:_LONGEST_TITLE]), loc="left", parse_math=False)
    return figure
