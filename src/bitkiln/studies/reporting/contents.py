"""What the report on each kind of result says. The answer comes first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from bitkiln.data import Layout
from bitkiln.errors import InputError
from bitkiln.graph.program import Program
from bitkiln.hardware.diagram import timing_figure
from bitkiln.hardware.plan import Plan, plan
from bitkiln.hardware.resources import RESOURCE_NAMES
from bitkiln.hardware.spec import HardwareSpec
from bitkiln.studies import arrival, tables
from bitkiln.studies.designing import Design
from bitkiln.studies.reporting import hardware_figures, training_figures
from bitkiln.studies.reporting.page import Page, Section
from bitkiln.studies.reporting.training_figures import Series
from bitkiln.studies.searching import Search
from bitkiln.studies.sweep_results import Configuration, Sweep
from bitkiln.studies.wording import Units, count, number
from bitkiln.training.results import Run, StageResult
from bitkiln.training.stages import stages

_MOST_ROWS = 60
_MOST_LINES = 12
_SPREAD = "Lines are medians over the seeds, and bands run between the quartiles."


def of_run(run: Run) -> Page:
    experiment = run.experiment
    units = Units(run.model.task == "classification" and experiment.model.kind != "rbm")
    metric = _curve_metric(run.stages[-1])
    programs = _programs(run)
    plans = _plans(programs, experiment.hardware)
    sections = []
    for stage in run.stages:
        own = units if stage is run.stages[-1] else Units(False)
        series = [Series(stage.name, [stage.curve], _period(plans.get(stage.name)))]
        draw = partial(training_figures.learning_curves, series, _curve_metric(stage), own)
        seen = [(s.name, s.low, s.high, s.format) for s in stage.signals]
        parts = [Section("curves", "Learning curve", stage.diagnosis, draw)]
        parts += [_ranges(seen, "Values are taken before overflow handling.")] * bool(seen)
        sections += _of_stage(parts, stage.name, len(run.stages))
    sections += _circuits(programs, plans, {})
    sections.append(Section("experiment", "Experiment", listing=experiment.to_toml(defaults=False)))
    headline = f"{metric.replace('_', ' ').capitalize()} {units.error(run.metrics.get(metric))}"
    facts = {"steps": f"{run.steps:,}", "status": run.status, **_hardware_facts(plans)}
    return Page("Run", experiment.name, headline, f"{headline}. {run.diagnosis}", sections, facts)


def _programs(run: Run) -> dict[str, Program]:
    """A rule of the user's is not run again: its stored graph is the whole step."""
    experiment, model = run.experiment, run.model
    if experiment.model.rule:
        return {run.stages[-1].name: model.program}
    rows = run.stages[-1].steps_per_epoch * (experiment.train.batch or 1)
    rows = max(rows, experiment.pretrain.batch or 0)
    layout = Layout(model.features, len(model.label_names), model.task, rows)
    return {stage.name: stage.program for stage in stages(experiment, layout)}


def of_sweep(sweep: Sweep) -> Page:
    summary, units = sweep.summary(), sweep.units
    shown = [each for each in sweep.configurations if sweep.errors(each.key)][:_MOST_ROWS]
    own = {each.key for each in shown}
    twins = {each.baseline: each for each in shown[::-1] if each.baseline not in own}
    twins = {key: each for key, each in reversed(twins.items()) if sweep.errors(key)}

    def twin_name(key: str | None) -> str:
        """Only the axes that set this twin apart."""
        labels = [each.labels for each in shown if each.baseline == key]
        fixed = [a for a in sweep.axes if len({each[a] for each in labels}) == 1 and len(twins) > 1]
        return ", ".join(
            ["float", *(_label(a, labels[0][a]) for a in fixed if "numerics" not in a)]
        )

    errors = [(_name(each, sweep), [*sweep.errors(each.key).values()], False) for each in shown]
    errors += [(twin_name(key), [*sweep.errors(key).values()], True) for key in twins]
    sections = list(_comparison(sweep))
    if shown:
        text = "A dot for each seed, a band between the quartiles, and a line at the median."
        draw = partial(training_figures.distributions, errors, sweep.metric, units)
        text += _left_out(len(shown), len(sweep.configurations), "the first")
        sections.append(Section("errors", "Errors", text, draw, [tables.configurations(sweep)]))
        lines = shown[:: -(-len(shown) // _MOST_LINES)]
        runs = [(_name(e, sweep), e.key, e.figures.get("seconds_per_step"), False) for e in lines]
        runs += [("float", key, None, True) for key in twins if key and len(twins) == 1]
        series = [Series(name, _curves(sweep.stages(key)), *rest) for name, key, *rest in runs]  # type: ignore[arg-type]
        metric = _curve_metric(next(iter(sweep.stages(lines[0].key).values()))[-1])
        draw = partial(training_figures.learning_curves, series, metric, units)
        text = _SPREAD + _left_out(len(lines), len(sweep.configurations), "an even sample of")
        sections.append(Section("curves", "Learning curves", text, draw))
    sections.append(Section("experiment", "Experiment", listing=sweep.experiment))
    facts = {"configurations": f"{len(sweep.configurations):,}", "seeds": f"{len(sweep.seeds):,}"}
    facts |= {key: f"{summary[key]:,}" for key in ("runs", "diverged", "failed")}
    warnings = [f"Crashed. {crash}" for crash in sweep.crashes[:10]]
    if missing := len(sweep.configurations) * len(sweep.seeds) - summary["runs"]:
        warnings.append(f"Unfinished: {count(missing, 'run')} to go. Run the sweep again.")
    headline = sweep.answer.partition(". ")[0].removesuffix(".")
    return Page("Sweep", sweep.name, headline, sweep.answer, sections, facts, warnings)


def _comparison(sweep: Sweep) -> Iterator[Section]:
    if sweep.comparison is None:
        return
    frames = sweep.comparison.partition_by("rates", maintain_order=True)
    for frame, table in reversed(list(zip(frames, tables.comparisons(sweep), strict=True))):
        tuned = frame["rates"][0] != "equal"
        axes = [axis for axis in sweep.axes if not (tuned and axis == arrival.RATE)]
        parts = frame.partition_by(axes, as_dict=True)
        order = (tuple(each.labels[axis] for axis in axes) for each in sweep.configurations)
        shown = [labels for labels in dict.fromkeys(order) if labels in parts][:_MOST_LINES]
        groups = {", ".join(map(_label, axes, labels)): parts[labels] for labels in shown}
        text = (
            f"Speed-ups are against {sweep.compare} = {frame[sweep.compare or ''][0]}, with 95% "
            "intervals. A run that never arrives counts as infinitely slow."
        ) + _left_out(len(shown), len(parts), "the first")
        name, draw = "arrival" + "-tuned" * tuned, partial(training_figures.arrivals, groups)
        yield Section(name, table.title, text, draw, details=[table._replace(title="The figures")])


def of_search(search: Search, counted: Mapping[str, Mapping[str, float]] | None = None) -> Page:
    units, content, programs = search.units, search.content, search.programs
    plans = _plans(programs, search.experiment.hardware)
    text = (
        f"{count(len(content['trials']), 'candidate')} in {count(content['runs'], 'run')}, each "
        "paired by seed with a float run. A pass needs room for its standard error. Triangles "
        "are failures above the top of the plot."
    )
    front = partial(training_figures.cost_front, search)
    sections = [
        Section("front", "Error against cost", text, front, details=[tables.trials(search)])
    ]
    text = (
        "The ranges are those of the float runs. A format may be cut short where that does no harm."
    )
    sections.append(replace(_ranges(content["ranges"], text), details=[tables.formats(search)]))
    kinds = {"fixed": "chosen formats", "float": "float"}
    if search.errors("fixed"):
        errors = [(name, search.errors(kind), kind == "float") for kind, name in kinds.items()]
        draw = partial(training_figures.distributions, errors, content["final"]["metric"], units)
        text = "Fresh seeds, trained on all the training rows. No choice depends on these runs."
        sections.append(Section("errors", "Test error", text, draw))
    fixed, floating = (search.stages(kind) for kind in kinds)
    last = next(iter(fixed.values()))[-1]
    series = [
        Series(kinds["fixed"], _curves(fixed), _period(plans.get(last.name))),
        Series(kinds["float"], _curves(floating), reference=True),
    ]
    draw = partial(training_figures.learning_curves, series, _curve_metric(last), units)
    sections.append(Section("curves", "Learning curves", _SPREAD, draw))
    sections += _circuits(programs, plans, counted or {})
    listing = search.experiment.to_toml(defaults=False)
    sections.append(
        Section("experiment", "Experiment", "Ready for train and build.", listing=listing)
    )
    facts = {"widest weight": count(search.weight_bits, "bit")}
    if search.errors("fixed"):
        caption = f"test error; float has {units.error(search.float_test_error)}"
        facts[caption] = units.error(search.test_error)
    given = content["given_cost"]
    facts[search.cost_unit + f", from {number(given)}" * bool(given)] = number(
        search.winner["cost"]
    )
    facts |= _hardware_facts(plans)
    return Page("Search", search.experiment.name, search.headline, search.answer, sections, facts)


def of_design(design: Design) -> Page:
    counted = {name: each.get("resources") for name, each in design.build["stages"].items()}
    page = of_search(design.search, counted)
    if not design.identical:
        return replace(page, kind="Design", headline=design.proof)
    return replace(page, kind="Design", answer=f"{page.answer} {design.proof}")


def _plans(programs: Mapping[str, Program], spec: HardwareSpec) -> dict[str, Plan | str]:
    """For each fixed-point stage, its trainer or why it has none."""
    found: dict[str, Plan | str] = {}
    for name, program in programs.items():
        try:
            if not program.float_format:
                found[name] = plan(program, spec)
        except InputError as refusal:
            found[name] = str(refusal)
    return found


def _period(planned: Plan | str | None) -> float | None:
    return planned.seconds_per_step if isinstance(planned, Plan) else None


def _hardware_facts(plans: Mapping[str, Plan | str]) -> dict[str, str]:
    built = [planned for planned in plans.values() if isinstance(planned, Plan)]
    if not built:
        return {}
    slowest = max(built, key=lambda planned: planned.cycles_per_step)
    cost, rate = slowest.resources, f"{1 / slowest.seconds_per_step:,.0f}"
    return {
        f"steps a second at a target of {slowest.clock_mhz:g} MHz": rate,
        f"{cost.bram36:g} RAMs, about {round(cost.lut, -3):,} LUTs": f"{cost.dsp:,} DSPs",
    }


def _circuits(
    programs: Mapping[str, Program],
    plans: Mapping[str, Plan | str],
    counted: Mapping[str, Mapping[str, float]],
) -> Iterator[Section]:
    for program in [each for each in programs.values() if hardware_figures.sigmoids(each)][:1]:
        text = "The first layer's, with its input and output rounded as in training."
        yield Section("sigmoid", "Sigmoid", text, partial(hardware_figures.sigmoid_error, program))
    for name, planned in plans.items():
        parts = [Section("hardware", "Hardware", f"There is no trainer. {planned}")]
        if isinstance(planned, Plan):
            text = "DSPs and RAMs are counted from the plan; LUTs and flip-flops are estimates."
            if amounts := counted.get(name):
                names = RESOURCE_NAMES.items()
                text += f" Yosys counts {', '.join(f'{amounts[k]:,.10g} {n}' for k, n in names)}."
            draw = partial(hardware_figures.resources, planned, amounts)
            parts = [
                Section("timing", "One training step", "", partial(timing_figure, planned)),
                Section("resources", "Resources", text, draw),
            ]
        yield from _of_stage(parts, name, len(plans))


def _of_stage(sections: Iterable[Section], stage: str, of: int) -> list[Section]:
    if of == 1:
        return list(sections)
    return [replace(s, name=f"{stage}-{s.name}", title=f"{s.title}: {stage}") for s in sections]


def _ranges(signals: Sequence[tuple[str, float, float, str]], text: str) -> Section:
    draw = partial(hardware_figures.ranges, signals[:200])
    return Section("ranges", "Ranges and formats", text, draw)


def _curves(runs: Mapping[int, Sequence[StageResult]]) -> list[arrival.Curve]:
    return [results[-1].curve for results in runs.values()]


def _curve_metric(stage: StageResult) -> str:
    splits, kinds = ("test", "validation", "train"), ("error", "reconstruction_error")
    return next(name for s in splits for k in kinds if (name := f"{s}_{k}") in stage.curve[0])


def _name(configuration: Configuration, sweep: Sweep) -> str:
    return ", ".join(_label(*pair) for pair in configuration.labels.items()) or sweep.name


def _label(axis: str, label: object) -> str:
    """A word explains itself; a number needs its key."""
    return label[-40:] if isinstance(label, str) else f"{axis.rpartition('.')[2]} {label}"


def _left_out(shown: int, of: int, which: str) -> str:
    return f" The figure shows {which} {shown} of {of:,} configurations." * (shown < of)
