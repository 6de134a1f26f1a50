"""Turn an experiment into its stages: one program each, with every default filled in."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from bitkiln.arithmetic import random
from bitkiln.arithmetic.formats import Float
from bitkiln.data import Layout
from bitkiln.data.limits import MAX_CELLS
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import Program, bind
from bitkiln.graph.tracing import Rule, Step, trace
from bitkiln.rules.mlp import loss_gradients, mlp
from bitkiln.rules.rbm import rbm
from bitkiln.schema import explain
from bitkiln.training.encoding import Codes
from bitkiln.training.experiment import Experiment
from bitkiln.training.own_rule import own_rule
from bitkiln.training.specs import MAX_EPOCHS, MAX_STEPS, TrainSpec

MAX_STATE_ELEMENTS = 1 << 28
MAX_STEP_ELEMENTS = 1 << 30
_PREDICTION_BATCH = 100
_FEED_ELEMENTS = 1 << 21
_SHUFFLED_ROWS = 1 << 16
# Hinton and Salakhutdinov's recipe, whose batch sizes and epochs the DBN paper shares.
_RBM_DEFAULTS = {"batch": 100, "epochs": 50, "learning_rate": 0.1, "weight_cost": 0.0002}
_RBM_MOMENTUM = {"momentum": 0.9, "initial_momentum": 0.5}

StageKind = Literal["rbm", "mlp", "cg"]


@dataclass(frozen=True, eq=False)
class Stage:
    """An RBM, an MLP trained by its rule, or an MLP fine-tuned by conjugate gradient."""

    name: str
    kind: StageKind
    rule: Rule
    numerics: Numerics
    settings: TrainSpec
    layout: Layout
    seed: int
    built_in: bool = True

    @property
    def batch(self) -> int:
        assert self.settings.batch is not None
        return self.settings.batch

    @property
    def steps_per_epoch(self) -> int:
        """Rows that do not fill a batch sit an epoch out."""
        return self.layout.train_rows // self.batch

    @property
    def steps(self) -> int:
        return self.settings.steps or (self.settings.epochs or 0) * self.steps_per_epoch

    @property
    def epochs(self) -> int:
        """Those that are begun, and at least one."""
        return max(-(-self.steps // self.steps_per_epoch), 1)

    @cached_property
    def program(self) -> Program:
        return self.bound(self.rule, self.batch)

    @cached_property
    def predictor(self) -> Program:
        """The program to predict with. A built-in rule treats rows alike, so any batch will do."""
        return self.bound(self.rule, _PREDICTION_BATCH) if self.built_in else self.program

    def bound(self, rule: Rule, batch: int, features: int | None = None) -> Program:
        step = Step(
            batch=batch,
            features=features or self.layout.features,
            outputs=self.layout.outputs,
            regression=self.layout.task == "regression",
            learning_rate=self.settings.learning_rates(self.epochs),
            momentum=self.settings.momenta(self.epochs),
        )
        return bind(trace(rule, step), self.numerics)

    def feeds(self, data: Mapping[str, Codes], start: int, stop: int) -> Iterator[Feed]:
        """The steps from `start` up to `stop`. A feed ends where a coefficient changes."""
        arrays = {name: codes for name, codes in data.items() if isinstance(codes, np.ndarray)}
        while start < stop:
            following = bisect_right(self._changes, start)
            rows = self.batches(start, min([stop, *self._changes[following : following + 1]]))
            if len(arrays) < len(data):  # too large to keep encoded
                rows = rows[: max(_FEED_ELEMENTS // (self.batch * self.layout.features), 1)]
                picked = {name: codes[rows.ravel()] for name, codes in data.items()}
                feed = Feed(picked, np.arange(rows.size).reshape(rows.shape))
            else:
                feed = Feed(arrays, rows)
            coefficients = self.program.coefficients(start // self.steps_per_epoch)
            yield replace(feed, coefficients=coefficients, seed=self.seed, first_step=start)
            start += len(rows)

    def batches(self, start: int, stop: int) -> NDArray[Any]:
        """The rows of each step from `start` on. There may be fewer steps than up to `stop`."""
        # Small epochs are shuffled many at a time, or that would take longer than their steps.
        together = min(max(_SHUFFLED_ROWS // self.layout.train_rows, 1), self.epochs)
        block, first = divmod(start, together * self.steps_per_epoch)
        if block not in self._shuffles:
            epochs = range(block * together, (block + 1) * together)
            orders = random.permutation(self.seed, "shuffle", epochs, self.layout.train_rows)
            self._shuffles.clear()
            used = orders[:, : self.steps_per_epoch * self.batch]
            self._shuffles[block] = used.reshape(-1, self.batch)
        return self._shuffles[block][first : first + stop - start]

    @cached_property
    def _shuffles(self) -> dict[int, NDArray[Any]]:
        return {}

    @cached_property
    def _changes(self) -> list[int]:
        """The steps at which some coefficient gets a new value."""
        schedules = (node.schedule for node in self.program.graph.all(nodes.Coefficient))
        epochs = {int(n) + 1 for values in schedules for n in np.flatnonzero(np.diff(values))}
        return sorted(epoch * self.steps_per_epoch for epoch in epochs)


def resolved(experiment: Experiment, layout: Layout) -> Experiment:
    """The experiment with the defaults that depend on its model and data written out."""
    model = experiment.model
    rbm_defaults = _RBM_DEFAULTS | ({"learning_rate": 0.001} if model.visible == "gaussian" else {})
    tables: dict[str, Any] = {"model": model.model_copy(update={"hidden": model.widths})}
    if model.kind == "rbm":
        tables["train"] = _filled(experiment.train, layout, rbm_defaults, _RBM_MOMENTUM)
    else:
        fixed_point = not _is_float(experiment.train.numerics.get("default", "float64"))
        method = "cg" if model.kind == "dbn" and not fixed_point else "sgd"
        defaults = {"batch": 10, "epochs": 50, **_safe_descent(experiment, layout)}
        if (experiment.train.method or method) == "cg":
            defaults |= {"batch": 1000, "epochs": 30}
        tables["train"] = _filled(experiment.train, layout, defaults | {"method": method})
    if model.kind == "dbn":
        stopping = rbm_defaults | {"early_stop": True}
        tables["pretrain"] = _filled(experiment.pretrain, layout, stopping, _RBM_MOMENTUM)
    return experiment.model_copy(update=tables)


def stages(experiment: Experiment, layout: Layout) -> list[Stage]:
    """The stages in order. Each is traced here, so every error shows before any training."""
    experiment = resolved(experiment, layout)
    model = experiment.model
    found: list[Stage] = []
    if model.kind != "rbm" and layout.task == "unlabelled":
        raise InputError(
            f"The {model.kind.upper()} needs labels. "
            'Set data.label, or model.kind = "rbm" to learn without.'
        )

    def add(name: str, kind: StageKind, rule: Rule, table: str, features: int) -> None:
        settings: TrainSpec = getattr(experiment, table)
        # Stacked RBMs share their signals' names, so their seeds keep their streams apart.
        seed = (experiment.seed + len(found) * 0x9E3779B9) % (1 << 32)
        shape = Layout(features, layout.outputs, layout.task, layout.train_rows)
        numerics = _stage_numerics(experiment, table, kind)
        rule = own_rule(model) if model.rule else rule
        found.append(Stage(name, kind, rule, numerics, settings, shape, seed, not model.rule))
        _check(found[-1], table)

    if model.kind != "mlp":
        table = "pretrain" if model.kind == "dbn" else "train"
        cost = getattr(experiment, table).weight_cost
        for n, width in enumerate(model.widths):
            # Above the first layer the visible units are probabilities.
            units = model if n == 0 else model.model_copy(update={"visible": "binary"})
            rule = partial(rbm, hidden=width, settings=units, weight_cost=cost)
            name = f"rbm{n + 1}" if model.kind == "dbn" else "rbm"
            add(name, "rbm", rule, table, (layout.features, *model.widths)[n])
    if model.kind != "rbm":
        name = "finetune" if model.kind == "dbn" else "mlp"
        if experiment.train.method == "cg":
            rule = partial(loss_gradients, hidden=model.widths, settings=model)
            add(name, "cg", rule, "train", layout.features)
        else:
            cost = experiment.train.weight_cost or 0.0
            rule = partial(mlp, hidden=model.widths, settings=model, weight_cost=cost)
            add(name, "mlp", rule, "train", layout.features)
    return found


def _safe_descent(experiment: Experiment, layout: Layout) -> dict[str, float]:
    model, train = experiment.model, experiment.train
    if layout.task == "regression":  # squared error has no saturating softmax to hold it back
        last = (layout.features, *model.widths)[-1]
        rate = min(1 / (last + 1), 0.05)
        sigmoids = model.widths and model.activation == "sigmoid" and not model.rule
        if sigmoids and last <= 64 and train.learning_rate is None and train.momentum is None:
            # At that rate alone, they hardly get past a straight line.
            return {"learning_rate": 0.03, "momentum": 0.9}
    else:
        rate = 0.05 if model.activation == "relu" else 0.3
    return {"learning_rate": rate * (1 - (train.momentum or 0))}


def _filled(
    spec: TrainSpec,
    layout: Layout,
    defaults: Mapping[str, Any],
    momentum: Mapping[str, float] | None = None,
) -> TrainSpec:
    values = {"method": "sgd", "momentum": 0.0, "weight_cost": 0.0, "early_stop": False, **defaults}
    values["batch"] = min(defaults["batch"], layout.train_rows)
    if spec.steps is not None:
        del values["epochs"]
    if spec.momentum is None:
        values |= momentum or {}
    return spec.model_copy(update={k: v for k, v in values.items() if getattr(spec, k) is None})


def _is_float(name: Any) -> bool:
    return str(name).strip().lower().startswith("float")


def _stage_numerics(experiment: Experiment, table: str, kind: StageKind) -> Numerics:
    own, shared = getattr(experiment, table).numerics, experiment.numerics
    inherited = shared.model_dump()
    if kind == "cg" and experiment.model.kind == "dbn":
        floats = isinstance(shared.default_format, Float)
        inherited = {"default": shared.default} if floats else {}
    elif "default" in own:  # a stage with its own default starts its formats afresh
        inherited = shared.model_dump(exclude=set(shared.formats))
    try:
        return Numerics.model_validate(inherited | own)
    except ValidationError as error:
        raise InputError(f"In [{table}.numerics]: {explain(error, Numerics)}") from None


def _check(stage: Stage, table: str) -> None:
    settings, rows = stage.settings, stage.layout.train_rows
    if stage.batch > rows:
        raise InputError(f"{table}.batch is {stage.batch}, but there are {rows} training rows.")
    if stage.steps > min(MAX_STEPS, MAX_EPOCHS * stage.steps_per_epoch):
        raise InputError(f"{table} is over {MAX_STEPS:,} steps or {MAX_EPOCHS:,} epochs long.")
    if settings.method == "cg" and (stage.kind != "cg" or not stage.built_in):
        raise InputError(f'{table}.method = "cg" is for the built-in MLP and DBN fine-tuning only.')
    if settings.early_stop and stage.kind != "rbm":
        raise InputError(f"{table}.early_stop watches a reconstruction, so it is for RBMs only.")
    if stage.kind == "cg" and not stage.program.float_format:
        raise InputError('Conjugate gradient runs in float. For fixed point, set method = "sgd".')
    if not stage.built_in and settings.weight_cost and stage.kind != "rbm":
        raise InputError(f"A rule of your own does not see {table}.weight_cost. Use model.options.")
    graph = stage.program.graph
    elements = sum(math.prod(state.shape) for state in graph.all(nodes.State))
    if elements > MAX_STATE_ELEMENTS:
        raise InputError(
            f"The model keeps {elements:,} values; the limit is {MAX_STATE_ELEMENTS:,}. "
            "Use fewer or narrower layers."
        )
    elements = sum(math.prod(node.shape) for node in graph.all(nodes.Named))
    if elements > MAX_STEP_ELEMENTS:
        raise InputError(
            f"A step works on {elements:,} values; the limit is {MAX_STEP_ELEMENTS:,}. "
            "Use a smaller batch, or fewer or narrower layers."
        )
    inputs = {node.name: rows * node.shape[1] for node in graph.all(nodes.Input)}
    if (elements := max(inputs.values(), default=0)) > MAX_CELLS:
        raise InputError(
            f"The training data of {stage.name} would hold {elements:,} values; the limit is "
            f"{MAX_CELLS:,}. Lower data.rows, or use narrower layers or fewer classes."
        )
    wanted = {"prediction": stage.layout.outputs}
    if stage.kind == "rbm":
        wanted = {"reconstruction": stage.layout.features}
    for name, width in wanted.items():
        if name not in graph.outputs or graph.outputs[name].shape[1] != width:
            raise InputError(f'The rule must call step.output("{name}", ...) with {width} columns.')
    if not graph.updates:
        raise InputError("The rule updates no state, so it cannot learn. Call weight.update(...).")
    if "x" not in inputs:
        raise InputError("The rule never reads step.x, so it cannot learn from the data.")
