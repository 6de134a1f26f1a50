"""The verbs `predict` and `export`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bitkiln.cli.shared import Json, print_json

RunFolder = Annotated[Path, Parameter(help="The folder that `train` stored.")]


def predict(
    run: RunFolder,
    data: Annotated[Path, Parameter(help="A table or array file of raw rows.")],
    /,
    *,
    output: Annotated[
        str | None, Parameter(help="Another output of the rule, such as an RBM's reconstruction.")
    ] = None,
    out: Annotated[Path | None, Parameter(help="A CSV file. By default, standard output.")] = None,
    as_json: Json = False,
) -> None:
    """Run a trained model on new rows."""
    from bitkiln.exchange import predicting

    prediction = predicting.predict(run, data, output=output, out=out)
    if as_json:
        print_json(prediction.summary())
    elif out is None:
        sys.stdout.buffer.write(prediction.to_csv())
        sys.stdout.flush()
    else:
        print(f"Wrote {len(prediction):,} rows to {out}")


def export(
    run: RunFolder,
    /,
    *,
    to: Annotated[
        list[str] | None,
        Parameter(
            help="safetensors (the default), npz, mem, coe, mif, c, onnx or onnx-float. "
            "May be repeated.",
            json_list=False,
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Parameter(help="A folder, or a file such as model.onnx. By default RUN/export."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a run's weights or model for other tools."""
    from bitkiln.exchange import exporting

    written = exporting.export(run, to=to, out=out)
    if as_json:
        print_json(written.summary())
        return
    for path in written.files:
        print(f"Wrote {path}")
    if written.left_out:
        print(f"In floating point, so without a memory image: {', '.join(written.left_out)}")
