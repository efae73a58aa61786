"""How unlike the training data an input is.

It adds two cues, each in standard deviations of the validation examples: the Mahalanobis distance
of the last capsules' poses from the nearest class of the training data (Lee et al. 2018), and how
low the top score is. The error of the decoder's reconstruction made it worse, and is not used.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from capskit.objectives.scored import Scored

_MOST_FEATURES = 1024
_SHRINKAGE, _SHRINKAGE_IF_FEW = 0.01, 0.1  # the second grows with the features for each example
_CUE_WEIGHTS = 1.0, 0.5
_FAMILIAR_SHARE = 0.99


def features_of(scores: Tensor, pose: Tensor | None) -> Tensor:
    """`(batch, features)`: the poses or, without any, the scores. Of too many, the strongest."""
    features = scores if pose is None else pose.flatten(1)
    if features.shape[1] <= _MOST_FEATURES:
        return features
    if pose is None:
        return scores.topk(_MOST_FEATURES).values
    return pose[torch.arange(len(pose)), scores.argmax(1)]


def fit(training: Scored, validation: Scored, by_class: bool) -> dict[str, Tensor]:
    """Both have what `features_of` gives. Unless `by_class`, only the distance counts."""
    assert training.features is not None
    assert validation.features is not None
    features, classes = training.features.double(), training.scores.argmax(1) * by_class
    found, member_of = classes.unique(return_inverse=True)
    centres = torch.stack([features[classes == each].mean(0) for each in found])
    residues, (count, width) = features - centres[member_of], features.shape
    covariance = residues.T @ residues / count
    floor = (_SHRINKAGE + _SHRINKAGE_IF_FEW * width / count) * covariance.diag().mean() + 1e-12
    variances, axes = torch.linalg.eigh(covariance)
    whitening = axes / (variances.clamp_min(0) + floor).sqrt()
    fitted = {"whitening": whitening.float(), "centres": (centres @ whitening).float()}

    cues = _cues(fitted, validation.features, validation.scores)
    spread, mean = torch.std_mean(cues, 0, correction=0)
    weights = torch.tensor(_CUE_WEIGHTS) * torch.tensor([1, by_class])
    fitted |= {"cue_means": mean, "cue_weights": weights / spread.clamp_min(1e-3)}
    usual = novelty_of(fitted, validation.features, validation.scores)
    return fitted | {"novelty_limit": usual.quantile(_FAMILIAR_SHARE, interpolation="higher")}


def novelty_of(fitted: Mapping[str, Tensor], features: Tensor, scores: Tensor) -> Tensor:
    """`(batch,)`, about 0 for a usual input."""
    return (_cues(fitted, features, scores) - fitted["cue_means"]) @ fitted["cue_weights"]


def _cues(fitted: Mapping[str, Tensor], features: Tensor, scores: Tensor) -> Tensor:
    whitened = features.cpu().double() @ fitted["whitening"].double()
    distance = torch.cdist(whitened, fitted["centres"].double()).amin(1).float()
    return torch.stack([distance, 1 - scores.cpu().amax(1)], 1)
