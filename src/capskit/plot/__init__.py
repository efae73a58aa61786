"""The report's figures, for Matplotlib. None of them touches pyplot or its global state.

`run` is a run's folder, its checkpoint or a model. The examples are those that the run kept or,
with `data`, some from its test split. They hold each class in turn; `example` counts from 0.
`data` may also be whatever `predict` takes, such as a picture's file or a sentence.
"""

from matplotlib.figure import Figure

from capskit.core.errors import CapskitError
from capskit.data.sources import Data
from capskit.reporting.figures import charts, explanations
from capskit.reporting.figures.galleries import gallery
from capskit.reporting.findings import activity, classes, decoding, parts, routes
from capskit.reporting.report_data import ReportData
from capskit.runs.storage.checkpoint import Run

__all__ = [
    "capsule_activity",
    "clusters",
    "confusion_matrix",
    "fast_and_slow",
    "learning_curves",
    "mistakes",
    "objects",
    "parse_tree",
    "part_by_part",
    "pose_sweep",
    "prior_samples",
    "recall_and_precision",
    "reconstructions",
    "routing",
    "templates",
]


def learning_curves(run: Run) -> Figure:
    """The loss and the validation figures, by epoch."""
    records = ReportData.read(run).records
    if not (names := charts.curve_names(records)):
        raise CapskitError("No progress is recorded. Give the folder of a run.")
    return charts.curves(records, names)


def confusion_matrix(run: Run, data: Data = None) -> Figure:
    """How often each class is taken for each other; of many classes, the worst."""
    return charts.confusion(classes.confusion(ReportData.read(run, data)))


def recall_and_precision(run: Run, data: Data = None) -> Figure:
    """By class; of many classes, the worst."""
    return charts.by_class(classes.class_figures(ReportData.read(run, data)))


def mistakes(run: Run, data: Data = None) -> Figure:
    """The most confident ones."""
    return gallery(classes.mistakes(ReportData.read(run, data)))


def reconstructions(run: Run, data: Data = None) -> Figure:
    """Inputs, each redrawn from its true and from its predicted class."""
    return gallery(decoding.reconstructions(ReportData.read(run, data)))


def pose_sweep(run: Run, data: Data = None, *, example: int = 0) -> Figure:
    """An example redrawn while each dimension of its winning capsule moves."""
    return gallery(decoding.pose_sweep(_having(run, data, example), example), titles_beside=True)


def routing(run: Run, data: Data = None, *, example: int = 0, layer: int = -1) -> Figure:
    """Which places feed each parent of a routed layer, with a row for each iteration."""
    report_data = _having(run, data, example)
    layers = routes.explain(report_data, example).layers
    if not -len(layers) <= layer < len(layers):
        raise CapskitError(f"layer must be from 0 to {len(layers) - 1}, got {layer}.")
    return explanations.iterations(report_data.tile(example), layers[layer])


def parse_tree(run: Run, data: Data = None, *, example: int = 0) -> Figure:
    """The winning capsule, the children that send it most, and theirs."""
    report_data = _having(run, data, example)
    if (root := routes.explain(report_data, example).tree) is None:
        raise CapskitError(
            "A parse tree needs two routed layers or more, as matrix-small has; this model has one."
        )
    return explanations.tree(report_data.tile(example), root)


def capsule_activity(run: Run, data: Data = None) -> Figure:
    """Each capsule type's mean and peak activation, by layer."""
    if not (layers := activity.activity(ReportData.read(run, data))):
        raise CapskitError("This model has no routing.")
    return charts.activations(layers)


def templates(run: Run, data: Data = None) -> Figure:
    """The picture that each part has learned."""
    return gallery(parts.templates(ReportData.read(run, data)))


def part_by_part(run: Run, data: Data = None, *, threshold: float = 0.5) -> Figure:
    """Images built up from the parts whose presence reaches `threshold`."""
    return gallery(parts.part_by_part(ReportData.read(run, data), threshold=threshold))


def objects(run: Run, data: Data = None) -> Figure:
    """Parts or points, in the colour of the object that claims each."""
    return gallery(parts.objects(ReportData.read(run, data)))


def clusters(run: Run, data: Data = None) -> Figure:
    """Members of each cluster, with its commonest class if `data` has labels."""
    return gallery(parts.clusters(ReportData.read(run, data)))


def prior_samples(run: Run, data: Data = None) -> Figure:
    """Images that a `parts` model draws from its prior."""
    return gallery(parts.prior_samples(ReportData.read(run, data)))


def fast_and_slow(run: Run, data: Data = None) -> Figure:
    """The examples that fast inference explains worst, beside what slow inference makes of them."""
    return gallery(parts.fast_and_slow(ReportData.read(run, data)))


def _having(run: Run, data: Data, example: int) -> ReportData:
    report_data = ReportData.read(run, data)
    if not 0 <= example < (count := len(report_data.sample.examples)):
        raise CapskitError(f"example must be from 0 to {count - 1}, got {example}.")
    return report_data
