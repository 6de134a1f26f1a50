"""The page that sets the results of the DBN paper's studies beside its own figures.

Jiang, Hu, Luján and Dou, "Accuracy evaluation of deep belief networks with fixed-point
arithmetic", Computer Modelling & New Technologies 18(6), 2014.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from bitkiln.papers import dbn_figures as figures
from bitkiln.papers.dbn_figures import Lines, Point
from bitkiln.papers.multipliers import mac_costs
from bitkiln.studies import statistics
from bitkiln.studies.reporting.page import Page, Section
from bitkiln.studies.sweep_results import Sweep
from bitkiln.studies.tables import Table
from bitkiln.studies.wording import with_interval

# Table 2: DSP48E slices on a Virtex-5, by the operands' widths.
DSPS = {(18, 18): 1, (18, 25): 1, (19, 19): 3, (19, 25): 3, (19, 30): 2, (25, 25): 2}
_FORMAT = "numerics.default"
_LINE_NAMES = {
    "dbn-widths": "oDN, two RBMs",
    "dbn-denoising": "dDN, two RBMs",
    "dbn-unpretrained": "no pretraining",
    "dbn-layers": "{noise}, one RBM",
    "dbn-sigmoids": "{noise}, {sigmoid}",
    "dbn-mixed": "{noise}, pla1, Q8.17 weights",
}
_COMPARISONS = {
    "widths": ("Formats (Figures 1 and 2)", "dbn-widths", "dbn-denoising", "dbn-unpretrained"),
    "layers": ("One RBM and two (Figure 3)", "dbn-layers", "dbn-widths"),
    "units": ("Sigmoids and mixed widths (Figures 6 to 8)", "dbn-sigmoids", "dbn-mixed"),
}


def page(sweeps: Mapping[str, Sweep]) -> Page | None:
    """For whichever of the paper's studies are given. None if they measured no test error."""
    lines = {
        study: _lines(sweep, _LINE_NAMES[study])
        for study, sweep in sweeps.items()
        if study in _LINE_NAMES and sweep.metric == "test_error" and not sweep.crashes
    }
    if not any(lines.values()):
        return None
    sections = []
    for name, (title, *studies) in _COMPARISONS.items():
        shown = {label: line for study in studies for label, line in lines.get(study, {}).items()}
        if shown and (name != "layers" or "dbn-layers" in lines):
            draw, table = partial(figures.by_format, shown), _table(shown)
            sections.append(Section(name, title, "", draw, [table]))
    if "dbn-sigmoids" in lines:
        title = "The piecewise sigmoids (Figures 4 and 5)"
        sections.append(Section("sigmoids", title, "", figures.sigmoids))
    if "dbn-mixed" in lines:
        sections.append(_multipliers())
    answer = (
        "Errors are means over n seeds, with 95% intervals. The frozen error is that of a softmax "
        "on the pretrained features, before they are fine-tuned."
    )
    return Page("Reproduction", "dbn", "Beside the DBN paper", answer, sections)


def _lines(sweep: Sweep, name: str) -> Lines:
    """Nothing for a study with axes that its lines cannot tell apart."""
    if set(sweep.axes) - {"noise", _FORMAT, "numerics.sigmoid"}:
        return {}
    lines: Lines = {}
    for each in sweep.configurations:
        sigmoid = each.labels.get("numerics.sigmoid", "exact")
        label = name.format(noise=each.labels.get("noise", "oDN"), sigmoid=sigmoid)
        line = lines.setdefault(label, {})
        line[str(each.labels.get(_FORMAT, figures.FLOAT))] = _point(sweep, each.key)
        if each.baseline and sigmoid == "exact":
            line[figures.FLOAT] = _point(sweep, each.baseline)
    return lines


def _point(sweep: Sweep, key: str) -> Point:
    epochs = [
        float(np.mean([rbm.kept_step / rbm.steps_per_epoch for rbm in stages[:-1]]))
        for stages in sweep.stages(key).values()
    ]
    tuned, frozen = (
        [100 * error for error in sweep.errors(key, metric).values()]
        for metric in ("test_error", "frozen_test_error")
    )
    return Point(tuned, frozen, epochs)


def _table(lines: Lines) -> Table:
    def rows() -> Iterator[list[str]]:
        for label, line in lines.items():
            for name in sorted(line, key=figures.width_order):
                measures = map(_mean, line[name], (".2f", ".2f", ".0f"))
                yield [label, name, str(len(line[name].tuned)), *measures]

    return Table("", ["network", "format", "n", *figures.MEASURES], list(rows()), 2)


def _mean(values: Iterable[float], spec: str) -> str:
    return with_interval(*statistics.mean(list(values)), spec)


def _multipliers() -> Section:
    widths = [(9, 9), (16, 16), *DSPS, (32, 32)]
    old, new = (mac_costs(widths, family) for family in ("xc5v", "xcup"))
    rows = [
        [f"{a}×{b}", *map(str, (DSPS.get((a, b), "–"), v5.dsp, v5.lut, v5.ff, us.dsp, us.lut))]
        for (a, b), v5, us in zip(widths, old, new, strict=True)
    ]
    header = ["operands", "the paper's DSPs", "Virtex-5 DSPs", "LUTs", "flip-flops"]
    table = Table("", [*header, "UltraScale+ DSPs", "LUTs"], rows, 1)
    text = "Yosys's counts, with an accumulator of 48 bits or the product's width."
    return Section("multipliers", "One multiply-accumulate (Table 2)", text, tables=[table])
