import pickle

import numpy as np
import pandas as pd
import pytest
from samples import TINY, TINY_SEQUENCE, draw_bars, reviews
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from capskit import CapskitError
from capskit.sklearn import CapsuleClassifier, CapsuleRegressor


def test_a_pipeline_is_cross_validated():
    pipeline = make_pipeline(StandardScaler(), CapsuleClassifier(epochs=25))
    assert cross_val_score(pipeline, *load_iris(return_X_y=True), cv=2).mean() > 0.85


def test_a_grid_search_finds_the_rate_that_learns():
    x, y = draw_bars(90, 0)
    search = GridSearchCV(CapsuleClassifier(epochs=10, set=TINY), {"lr": [1e-9, 0.01]}, cv=2)
    best = pickle.loads(pickle.dumps(search.fit(x, y).best_estimator_))
    assert (best.lr, best.classes_.tolist()) == (0.01, [3, 5, 10])
    assert best.classes_[best.predict_proba(x).argmax(1)].tolist() == best.predict(x).tolist()
    assert best.score(x, y) > 0.9


def test_texts_in_a_series_and_several_labels():
    texts, labels = map(pd.Series, reviews(60))
    estimator = CapsuleClassifier(epochs=10, set=TINY_SEQUENCE)
    with pytest.raises(NotFittedError):
        estimator.predict(texts)
    assert estimator.fit(texts, labels).score(texts, labels) == 1
    flags = np.stack([labels == "good", labels == "good", labels == "bad"], 1).astype(int)
    assert estimator.fit(texts, flags).predict(texts).tolist() == flags.tolist()


@pytest.mark.parametrize("shape", [(), (1,), (2,)])
def test_a_regressor_answers_in_the_shape_of_its_targets(shape):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(150, 3)), columns=["mass", "speed", "angle"])
    y = x.to_numpy() @ rng.normal(size=(3, *shape))
    estimator = CapsuleRegressor(epochs=15).fit(x, y)
    assert estimator.predict(x).shape == y.shape
    assert estimator.score(x, y) > 0.9


def test_other_columns_and_continuous_classes_are_refused():
    x, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match=r"X has 3 features.* expecting 4"):
        CapsuleClassifier(epochs=1).fit(x, y).predict(x[:, :3])
    with pytest.raises(ValueError, match="continuous"):
        CapsuleClassifier(epochs=1).fit(x, x[:, 0])
    with pytest.raises(CapskitError, match="Subtract a constant"):
        CapsuleRegressor(epochs=1).fit(x, 1.7e9 + 10 * x[:, 0])


def test_a_column_of_groups_is_no_input():
    x, y = load_iris(return_X_y=True, as_frame=True)
    estimator = CapsuleClassifier(epochs=1, group_column="plot")
    x = x.assign(plot=np.arange(150) % 30)
    assert len(estimator.fit(x, y).predict(x)) == 150
    assert "plot" not in estimator.model_.input.schema.table.columns


def expected_failures(estimator):
    reason = "float32 sums round otherwise in a batch of another size, by more than 1e-7"
    return {"check_methods_subset_invariance": reason}


@parametrize_with_checks(
    [CapsuleClassifier(epochs=10), CapsuleRegressor(epochs=10)],
    expected_failed_checks=expected_failures,
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_a_matrix_is_always_features():
    walks = np.random.default_rng(0).normal(size=(40, 30)).cumsum(1)
    for x in (walks, walks.astype(object), pd.DataFrame(walks).add_prefix("t")):
        assert CapsuleClassifier(epochs=1).fit(x, [0, 1] * 20).model_.task.input_shape == (1, 30)
