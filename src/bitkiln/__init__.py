"""Bit-exact fixed-point training, and FPGA trainers proved identical to it.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "arithmetic.formats": ["Fixed", "parse_format"],
    "data": ["from_arrays"],
    "deploy": ["build", "verify"],
    "errors": ["InputError"],
    "exchange.estimators": ["FixedPointClassifier", "FixedPointRBM", "FixedPointRegressor"],
    "exchange.exporting": ["export"],
    "exchange.predicting": ["predict"],
    "graph.tracing": ["Step", "Tensor", "where"],
    "papers.reproducing": ["reproduce"],
    "rules.layers": ["Dense", "Descent", "activate", "dense", "output_error", "softmax", "through"],
    "studies.designing": ["design"],
    "studies.reporting": ["report"],
    "studies.searching": ["load_search", "search"],
    "studies.sweep_results": ["load_sweep"],
    "studies.sweeping": ["sweep"],
    "training.experiment": ["Experiment", "examples", "load_experiment"],
    "training.folder": ["load_run"],
    "training.inspection": ["inspect"],
    "training.results": ["Run"],
    "training.run": ["train"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bitkiln' has no attribute {name!r}")
    return getattr(import_module(f"bitkiln.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
