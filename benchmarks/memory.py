"""Peak memory and time of `bitkiln train` on many rows of 64 columns, for one epoch.

The bound is three times the raw array plus 300 MB. The peer only loads the same file, with NumPy
or Polars. Each job runs in a process of its own. Needs Linux or macOS, and 2 GB of disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

WRITE = """
import sys, numpy as np, polars as pl
path, rows, dtype = sys.argv[1], int(sys.argv[2]), sys.argv[3]
x = (128 + 20 * np.random.default_rng(0).standard_normal((rows, 64), "f4")).astype(dtype)
x += 1e-9 if dtype == "float64" else 0  # so that float32 could not hold it
label = x[:, :5].argmax(axis=1)
if path.endswith(".npz"):
    np.savez(path, x=x, label=label)
else:
    frame = pl.DataFrame(x).with_columns(label=label)
    frame.write_csv(path) if path.endswith(".csv") else frame.write_parquet(path)
"""
PEERS = {
    "npz": "import sys, numpy; numpy.load(sys.argv[1])['x']",
    "csv": "import sys, polars; polars.read_csv(sys.argv[1]).to_numpy()",
    "parquet": "import sys, polars; polars.read_parquet(sys.argv[1]).to_numpy()",
}
BYTES = {"float64": 8, "float32": 4, "uint8": 1}


def measure(folder: str, *arguments: object) -> tuple[float, float]:
    """Processor seconds and peak resident megabytes of one Python process."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[250_000, 1_000_000])
    parser.add_argument("--dtypes", nargs="+", choices=BYTES, default=list(BYTES))
    parser.add_argument("--files", nargs="+", choices=PEERS, default=["npz", "csv"])
    parser.add_argument("--formats", nargs="+", default=["Q6.13", "float64"])
    options = parser.parse_args()
    print("file    raw           rows  format   seconds  us/row  peak MB  bound MB  peak/peer")
    cases = [(f, d, r) for f in options.files for d in options.dtypes for r in options.rows]
    for kind, dtype, rows in cases:
        with tempfile.TemporaryDirectory() as folder:
            measure(folder, "-c", WRITE, f"rows.{kind}", rows, dtype)
            _, peer = measure(folder, "-c", PEERS[kind], f"rows.{kind}")
            bound = 3 * rows * 64 * BYTES[dtype] / 1e6 + 300
            for name in options.formats:
                Path(folder, "large.toml").write_text(
                    f'data = {{ source = "rows.{kind}", label = "label" }}\n'
                    f'train.epochs = 1\nnumerics.default = "{name}"\n'
                )
                seconds, peak = measure(folder, "-m", "bitkiln", "train", "large.toml")
                print(
                    f"{kind:8}{dtype:8}{rows:>10,}  {name:8}{seconds:8.1f}"
                    f"{seconds / rows * 1e6:8.1f}"
                    f"{peak:9.0f}{bound:10.0f}{peak / peer:11.2f}{'  OVER' * (peak > bound)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
