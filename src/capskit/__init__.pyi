from . import nn as nn
from . import plot as plot
from . import routing as routing
from .core.capsules import Capsules as Capsules
from .core.errors import CapskitError as CapskitError
from .core.task import Task as Task
from .experiments.bench.bench import bench as bench
from .experiments.compare.compare import compare as compare
from .experiments.info import info as info
from .experiments.papers.reproduce import reproduce as reproduce
from .kernels.dispatch import backend as backend
from .models.base import Model as Model
from .models.base import Output as Output
from .models.base import Stage as Stage
from .models.recipe import Recipe as Recipe
from .models.registry import create_model as create_model
from .models.registry import register_model as register_model
from .reporting.page.report import report as report
from .routing.registry import register_routing as register_routing
from .runs.detect import detect as detect
from .runs.evaluate import evaluate as evaluate
from .runs.export import export as export
from .runs.predict import predict as predict
from .runs.storage.checkpoint import load as load
from .runs.storage.checkpoint import save as save
from .runs.train import train as train

__version__: str
