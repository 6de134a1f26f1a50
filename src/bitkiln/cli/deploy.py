"""The verbs `build` and `verify`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from bitkiln.cli.shared import ExperimentName, Json, Out, Settings, print_json, say, shown

if TYPE_CHECKING:
    from bitkiln.deploy import Verification

To = Annotated[Literal["verilog", "hls"], Parameter(help="Verilog, or C++ for Vitis HLS.")]


def build(
    experiment: ExperimentName,
    /,
    *,
    settings: Settings = None,
    out: Out = None,
    to: To = "verilog",
    synth: Annotated[bool, Parameter(help="Count the Verilog's resources with Yosys.")] = False,
    as_json: Json = False,
) -> None:
    """Write the trainer, with a test bench and golden vectors."""
    from bitkiln import deploy

    built = deploy.build(experiment, overrides=settings, out=out, to=to, synth=synth, status=say)
    if as_json:
        print_json(built.summary())
        return
    for name, figures in built.stages.items():
        print(f"{name}:")
        _print_figures(figures)
    if to == "hls":
        print("Synthesis with Vitis is untested, so there are no cycle or resource figures.")
    print(f"Wrote {len(built.files)} files to {built.folder}")


def verify(
    experiment: ExperimentName,
    /,
    *,
    settings: Settings = None,
    out: Annotated[
        Path | None,
        Parameter(help="A folder from `build`, to check as it is, or a new one to build into."),
    ] = None,
    to: To = "verilog",
    steps: Annotated[
        int | None, Parameter(help="Training steps: by default 20, or fewer for a large model.")
    ] = None,
    simulator: Annotated[
        str | None, Parameter(help="For Verilog: cxxrtl (the default) or verilator.")
    ] = None,
    headers: Annotated[Path | None, Parameter(help="For HLS: the folder of ap_fixed.h.")] = None,
    as_json: Json = False,
) -> int:
    """Simulate what `build` writes, and compare every bit with the model."""
    from bitkiln import deploy

    checked = deploy.verify(
        experiment,
        overrides=settings,
        out=out,
        to=to,
        steps=steps,
        simulator=simulator,
        headers=headers,
        status=say,
    )
    if as_json:
        print_json(checked.summary())
    else:
        _print_verification(checked)
    return 0 if checked.identical else 1


def _print_verification(checked: "Verification") -> None:
    print(f"Checked the files in {checked.folder or 'a temporary build'}")
    if checked.edited:
        print(f"Changed since the build: {', '.join(checked.edited)}")
    steps = f"{checked.steps:,} step{'s' * (checked.steps > 1)}"
    agreed = f"identical to the model after {steps}: all state, overflow counts and predictions."
    for name, stage in checked.stages.items():
        print(f"{name}: {f'FAILED. {stage.problem}' if stage.problem else agreed}")
        _print_figures(stage.figures)


def _print_figures(figures: Mapping[str, Any]) -> None:
    for key, value in figures.items():
        print(f"  {key.replace('_', ' ')}: {shown(value)}")
