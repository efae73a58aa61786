"""Muon (Jordan et al. 2024) for the filters of hidden layers, and AdamW for all else."""

import torch
from torch import Tensor, nn

from capskit.models.adamw import AdamW

_MOMENTUM = 0.9
_FULL_STEPS = 250
# Each pass of this odd polynomial moves every singular value towards 1 (Newton-Schulz).
_COEFFICIENTS, _PASSES = (3.4445, -4.775, 2.0315), 3


def hidden_filters(model: nn.Module) -> set[Tensor]:
    """The weights of the layers without a bias. In our models, batch norm follows those."""
    kinds = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
    layers = [each for each in model.modules() if isinstance(each, kinds)]
    return {each.weight for each in layers if each.bias is None}


class Muon(AdamW):
    """In a group that is marked `orthogonal`, a step is as long in every direction that it takes.

    Those weights keep their norm, since batch norm undoes it, and `lr` is relative to that norm.
    After some steps their rate falls as the root of the step, or a long run would stay noisy.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in (each for each in self.param_groups if each.get("orthogonal")):
            for weight in (each for each in group["params"] if each.grad is not None):
                if not (state := self.state[weight]):
                    state.update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
                velocity = state["velocity"].mul_(_MOMENTUM).add_(weight.grad)
                direction = _orthogonalised(weight.grad.add(velocity, alpha=_MOMENTUM).flatten(1))
                norm = weight.norm()
                rate = group["lr"] * (_FULL_STEPS / state["step"].add_(1)).clamp(max=1).sqrt()
                weight.sub_(direction.view(weight.shape) * (rate * norm / len(weight) ** 0.5))
                weight.mul_(norm / weight.norm().clamp_min(1e-12))
                weight.grad = None  # so that AdamW passes over it
        super().step()


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    linear, cubic, quintic = _COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_PASSES):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, factor, matrix, beta=linear)
    return matrix
