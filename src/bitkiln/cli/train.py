"""The verbs `train`, `inspect` and `examples`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from bitkiln.cli.shared import (
    ExperimentName,
    Json,
    Out,
    Settings,
    print_json,
    print_table,
    progress_bars,
    resumable,
    shown,
)
from bitkiln.errors import InputError, suggestion

if TYPE_CHECKING:
    from bitkiln.training.inspection import Inspection
    from bitkiln.training.results import Run


def train(
    experiment: ExperimentName,
    /,
    *,
    settings: Settings = None,
    out: Out = None,
    engine: Annotated[
        Literal["native", "reference"], Parameter(help="Both give the same bits in fixed point.")
    ] = "native",
    threads: Annotated[int, Parameter(help="Threads for the native engine.")] = 1,
    resume: Annotated[bool, Parameter(help="Continue from the last checkpoint.")] = False,
    as_json: Json = False,
) -> None:
    """Train once, and store the run."""
    from bitkiln.training.run import complete, default_folder, prepare, run_key

    trainer = prepare(experiment, settings, engine=engine, threads=threads)
    if out is None:
        key = run_key(trainer.experiment, trainer.dataset, trainer.start)
        out = default_folder(trainer.experiment, key[:8])
    with resumable("Add --resume to continue."), progress_bars() as progress:
        run = complete(trainer, out, resume, progress)
    if as_json:
        print_json(run.summary())
    else:
        _print_run(run)


def inspect(
    experiment: ExperimentName,
    /,
    *,
    settings: Settings = None,
    out: Annotated[str | None, Parameter(show=False)] = None,
    as_json: Json = False,
) -> None:
    """Show signals, formats, memory and the hardware schedule, without training."""
    from bitkiln.training import inspection

    found = inspection.inspect(experiment, overrides=settings)
    if as_json:
        print_json(found.summary())
    else:
        _print_inspection(found)


def examples(
    name: Annotated[str | None, Parameter(help="The example to print.")] = None,
    /,
    *,
    as_json: Json = False,
) -> None:
    """List the shipped experiments, or print one to start from."""
    from bitkiln.training import experiment

    texts = experiment.examples()
    if name is not None and name not in texts:
        raise InputError(f"There is no example {name!r}. {suggestion(name, texts)}")
    titles = {key: text.partition("\n")[0].removeprefix("# ") for key, text in texts.items()}
    if as_json:
        print_json({"name": name, "text": texts[name]} if name else {"examples": titles})
    elif name:
        print(texts[name], end="")
    else:
        print_table(("example", "what it trains"), titles.items(), 2)


def _print_run(run: "Run") -> None:
    from bitkiln.arithmetic.formats import parse_format

    for stage in run.stages:
        print(f"{stage.name}: {stage.steps:,} steps in {stage.train_seconds:.3g} s")
        for name in dict.fromkeys(signal.format for signal in stage.signals):
            print(f"Format {parse_format(name).describe()}")
        rows = [
            (
                s.name,
                s.format,
                f"{s.low:.4g}",
                f"{s.high:.4g}",
                f"{s.overflows:,}",
                f"{s.vanished:.1%}",
            )
            for s in stage.signals
        ]
        if rows:
            print_table(("signal", "format", "low", "high", "overflows", "rounded to 0"), rows, 2)
        print(stage.diagnosis, end="\n\n")
    for key in ("validation_error", "test_error", "test_rmse", "reconstruction_error"):
        if key in run.metrics:
            share = run.model.task == "classification" and key != "reconstruction_error"
            label = key.replace("_", " ").capitalize().replace("rmse", "RMSE")
            print(f"{label}: {run.metrics[key]:{'.2%' if share else '.4g'}}")
    print(f"Stored in {run.folder}")


def _print_inspection(found: "Inspection") -> None:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:.6g}"

    for stage in found.stages:
        print(
            f"{stage.name}: {stage.parameters:,} parameters, {stage.stored_bits:,} stored bits, "
            f"{stage.macs_per_step:,} multiply-accumulates a step, {stage.steps:,} steps\n"
        )
        rows = [
            (
                s.name,
                s.role,
                s.format,
                "×".join(map(str, s.shape)),
                s.bits,
                s.used_bits,
                *map(number, (s.min, s.max, s.step)),
            )
            for s in found.signals
            if s.stage == stage.name
        ]
        header = ("signal", "role", "format", "shape", "bits", "used", "min", "max", "step")
        print_table(header, rows, 3)
        if coefficients := [c for c in found.coefficients if c.stage == stage.name]:
            print()
            values = [
                (c.name, *(" to ".join(map(number, ends)) for ends in (c.requested, c.realised)))
                for c in coefficients
            ]
            print_table(("coefficient", "requested", "realised"), values, 1)
        print()
        _print_hardware(stage.hardware)
        print()


def _print_hardware(plan: dict[str, Any] | str) -> None:
    """Figures first, then whatever has rows as a table."""
    if isinstance(plan, str):
        print(f"No hardware: {plan}")
        return

    tables = []
    for key, value in plan.items():
        label = key.replace("_", " ")
        if isinstance(value, dict) and all(isinstance(row, dict) for row in value.values()):
            value = [{label: name, **row} for name, row in value.items()]
        if isinstance(value, list) and all(isinstance(row, dict) for row in value):
            tables.append(value)
        else:
            print(f"{label}: {shown(value)}")
    for rows in filter(None, tables):
        print()
        header = [key.replace("_", " ") for key in rows[0]]
        print_table(header, ([shown(cell) for cell in row.values()] for row in rows), 1)
