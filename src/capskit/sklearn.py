"""Estimators for scikit-learn: `cross_val_score`, `Pipeline`, `GridSearchCV` and the rest."""

import os
import tempfile
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas
import torch
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from capskit.core.errors import CapskitError
from capskit.data.readers.in_memory import is_frame
from capskit.data.readers.reading import Kind, Names, Size, TaskName
from capskit.routing import Routing
from capskit.runs.predict import predict
from capskit.runs.storage.checkpoint import Run, load
from capskit.runs.train import train

__all__ = ["CapsuleClassifier", "CapsuleRegressor"]

_NO_NUMBERS = (str, os.PathLike, np.ndarray)  # texts, paths, and signals of several lengths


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
        ignore: Names = (),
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
        self.group_column, self.group_pattern, self.ignore = group_column, group_pattern, ignore
        self.set, self.seed = set, seed
        self.device, self.precision, self.backend = device, precision, backend

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _fit(self, X: Any, y: NDArray[Any], task: TaskName) -> Self:
        options = self.get_params(deep=False)
        if self.kind is None and _is_matrix(X):
            options |= {"kind": "table", "input_column": "*" if is_frame(X) else None}
        with tempfile.TemporaryDirectory() as run:
            options.setdefault("progress", lambda _: None)  # estimators are quiet in notebooks too
            self.validation_ = train((X, y), out=run, task=task, **options)
            self.model_ = load(run)
        return self

    def _answers(self, X: Any, probabilities: bool = False) -> list[dict[str, Any]]:
        check_is_fitted(self)
        X = self._readable(X, reset=False)
        options: dict[str, Any] = {"device": self.device, "backend": self.backend}
        if self.model_.input.kind == "text" and np.ndim(X) == 1:
            return predict(self.model_, text=list(X), probabilities=probabilities, **options)
        return predict(self.model_, X, probabilities=probabilities, **options)

    def _readable(self, X: Any, reset: bool) -> Any:
        """A matrix or a frame is checked as scikit-learn does. Other inputs are left to capskit."""
        if is_frame(X):
            X = validate_data(self, X, skip_check_array=True) if reset else X
            return X.reset_index(drop=True)
        if torch.is_tensor(X) or not (hasattr(X, "__array__") or issparse(X) or _is_matrix(X)):
            return X
        X = X.toarray() if issparse(X) else np.asarray(X)
        has_words = X.dtype.kind in "OU" and any(isinstance(it, _NO_NUMBERS) for it in X.flat)
        if X.ndim == 2 and has_words:
            return self._readable(pandas.DataFrame(X).infer_objects(), reset)
        if X.ndim > 2 or has_words:
            return X.tolist() if X.ndim == 1 else X
        checks = {"ensure_all_finite": "allow-nan", "ensure_min_samples": 2 if reset else 1}
        is_free = self.kind == "signal" and not reset  # signals may have any length
        return (
            check_array(X, **checks) if is_free else validate_data(self, X, reset=reset, **checks)
        )

    def _targets(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise CapskitError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return check_array(y, input_name="y", ensure_2d=False, dtype=None)


class CapsuleClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Takes the options of `capskit.train`, and any inputs that it takes beside their labels.

    After `fit`, `model_` is the trained model, and `validation_` is its held-out result.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """`y` has a label for each example or, for several labels, a row of zeros and ones."""
        X, y = self._readable(X, reset=True), self._targets(y)
        check_classification_targets(y)
        self._flagged = y.ndim == 2 and y.shape[1] > 1
        if self._flagged:
            self.classes_ = np.arange(y.shape[1])
            return self._fit(X, y, "classification")
        self.classes_, numbers = np.unique(y.ravel(), return_inverse=True)
        if len(self.classes_) < 2:
            raise CapskitError("The labels are all of one class, and there must be at least two.")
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
        X, y = self._readable(X, reset=True), self._targets(y)
        self._target_shape = y.shape[1:]
        return self._fit(X, y, "regression")

    def predict(self, X: Any) -> NDArray[Any]:
        return np.array([each["value"] for each in self._answers(X)]).reshape(
            -1, *self._target_shape
        )


def _is_matrix(X: Any) -> bool:
    """Whether it is rows of equally many numbers."""
    if is_frame(X):
        return all(each.kind in "biuf" for each in X.dtypes)
    if isinstance(X, list):
        return len({np.shape(row) for row in X}) == 1 and np.ndim(X[0]) == 1
    return np.ndim(X) == 2
