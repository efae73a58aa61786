"""Estimators for scikit-learn: `cross_val_score`, `Pipeline`, `GridSearchCV` and the rest."""

import tempfile
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from capskit.core.errors import CapskitError
from capskit.data.readers.reading import Kind, Size, TaskName
from capskit.routing import Routing
from capskit.runs.predict import predict
from capskit.runs.storage.checkpoint import Run, load
from capskit.runs.train import train

__all__ = ["CapsuleClassifier", "CapsuleRegressor"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        *,
        model: str | None = None,
        routing: str | Routing | None = None,
        epochs: int | None = None,
        minutes: float | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        backbone: str | None = None,
        balance: bool = False,
        shots: int | None = None,
        group_column: str | None = None,
        group_pattern: str | None = None,
        kind: Kind | None = None,
        size: Size | None = None,
        set: Mapping[str, object] | None = None,
        seed: int | None = None,
        device: str = "auto",
        precision: str | None = None,
        backend: str | None = None,
        init: Run | None = None,
    ) -> None:
        self.model, self.routing, self.backbone, self.init = model, routing, backbone, init
        self.epochs, self.minutes, self.batch_size, self.lr = epochs, minutes, batch_size, lr
        self.balance, self.shots, self.kind, self.size = balance, shots, kind, size
        self.group_column, self.group_pattern = group_column, group_pattern
        self.set, self.seed = set, seed
        self.device, self.precision, self.backend = device, precision, backend

    def _fit(self, X: Any, y: NDArray[Any], task: TaskName) -> Self:
        with tempfile.TemporaryDirectory() as run:
            options = self.get_params(deep=False)
            self.validation_ = train((_readable(X), y), out=run, task=task, **options)
            self.model_ = load(run)
        if getattr(X, "ndim", 0) == 2:
            self.n_features_in_ = X.shape[1]
        return self

    def _answers(self, X: Any, probabilities: bool = False) -> list[dict[str, Any]]:
        check_is_fitted(self)
        if isinstance(X := _readable(X), np.ndarray) and X.ndim == 2 and not self.kind:
            expected = getattr(self, "n_features_in_", X.shape[1])
            if X.shape[1] != expected:
                raise CapskitError(
                    f"The estimator was fitted on {expected} columns, but got {X.shape[1]}. For "
                    "signals of any length, give kind='signal'."
                )
        options: dict[str, Any] = {"device": self.device, "backend": self.backend}
        if self.model_.input.kind == "text" and np.ndim(X) == 1:
            return predict(self.model_, text=list(X), probabilities=probabilities, **options)
        return predict(self.model_, X, probabilities=probabilities, **options)


class CapsuleClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Takes the options of `capskit.train`, and any inputs that it takes beside their labels.

    After `fit`, `model_` is the trained model, and `validation_` is its held-out result.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """`y` has a label for each example or, for several labels, a row of zeros and ones."""
        check_classification_targets(y := np.asarray(y))
        self._flagged = y.ndim == 2 and y.shape[1] > 1
        if self._flagged:
            self.classes_ = np.arange(y.shape[1])
            return self._fit(X, y, "classification")
        self.classes_, numbers = np.unique(y.ravel(), return_inverse=True)
        return self._fit(X, numbers, "classification")

    def predict(self, X: Any) -> NDArray[Any]:
        labels = [each["label"] for each in self._answers(X)]
        if not self._flagged:
            return self.classes_[np.array(labels, int)]
        return np.array([np.isin(self.classes_, np.array(each, int)) for each in labels], int)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Calibrated, in the order of `classes_`."""
        answers = self._answers(X, probabilities=True)
        names = list(map(str, range(len(self.classes_))))
        return np.array([[each["probabilities"].get(it, 0.0) for it in names] for each in answers])


class CapsuleRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """As `CapsuleClassifier`, for a number or a row of numbers for each example."""

    def fit(self, X: Any, y: Any) -> Self:
        self._target_shape = np.shape(y)[1:]
        return self._fit(X, np.asarray(y), "regression")

    def predict(self, X: Any) -> NDArray[Any]:
        return np.array([each["value"] for each in self._answers(X)]).reshape(
            -1, *self._target_shape
        )


def _readable(X: Any) -> Any:
    """Transformers in a pipeline may give sparse matrices, and pandas has series."""
    if hasattr(X, "toarray"):
        return X.toarray()
    return X.tolist() if getattr(X, "ndim", 0) == 1 and not torch.is_tensor(X) else X
