"""The default model beside a linear one and boosted trees: python benchmarks/tables.py FILE...

Each CSV file has the column `target`, which is a number to predict if it has over 20 values. The
figures are the accuracy or R squared in percent, as the mean of four folds.
"""

import logging
import sys
import tempfile
import warnings

import numpy as np
import pandas
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import capskit


def of_control(control, training, test):
    """It gets the numbers and the categories, but no texts."""
    inputs = training.drop(columns="target")
    numbers = list(inputs.select_dtypes("number"))
    categories = [name for name in inputs if name not in numbers and inputs[name].nunique() < 60]
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
    )
    pipeline = make_pipeline(columns, control).fit(inputs, training["target"])
    return pipeline.score(test.drop(columns="target"), test["target"])


def of_capskit(task, training, test):
    with tempfile.TemporaryDirectory() as run:
        result = capskit.train(training, test=test, label_column="target", task=task, out=run)
    return result["metrics"]["r2"] if task == "regression" else result["accuracy"]


logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
print("table, rows, capskit, linear, boosted trees")
for path in sys.argv[1:]:
    table = pandas.read_csv(path)
    task, controls = (
        "classification",
        [LogisticRegression(max_iter=1000), GradientBoostingClassifier(random_state=0)],
    )
    if table["target"].nunique() > 20:
        task, controls = "regression", [Ridge(), GradientBoostingRegressor(random_state=0)]
    scores = []
    for rest, own in KFold(4, shuffle=True, random_state=0).split(table):
        parts = table.iloc[rest], table.iloc[own]
        scores.append([of_capskit(task, *parts), *(of_control(each, *parts) for each in controls)])
    print(
        path,
        len(table),
        *(f"{100 * each:.1f}" for each in np.mean(scores, 0)),
        sep=", ",
        flush=True,
    )
