"""Find a C++ compiler and the vendor's `ap_fixed` headers."""

import os
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from bitkiln.errors import InputError

_VITIS_VARIABLES = ("XILINX_HLS", "XILINX_VITIS")
_HEADERS = ("ap_fixed.h", "hls_stream.h")


def find_headers(named: Path | None = None) -> Path:
    """The folder that the user names, else that of a Vitis install, else hls4ml's copy."""
    if named is not None:
        if not _has_headers(named):
            raise InputError(f"{named} does not hold {' and '.join(_HEADERS)}. Check --headers.")
        return named.resolve()
    places = [Path(os.environ[name], "include") for name in _VITIS_VARIABLES if name in os.environ]
    if (package := find_spec("hls4ml")) and package.origin:  # importing it takes seconds
        places.append(Path(package.origin).parent / "templates/vivado/ap_types")
    for place in filter(_has_headers, places):
        return place.resolve()
    raise InputError(
        "The ap_fixed headers were not found. Run `pip install 'bitkiln[hls]'`, source the "
        "settings script of Vitis, or name their folder with --headers."
    )


def _has_headers(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _HEADERS)


def find_compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if program := shutil.which(command[0]):
            return [program, *command[1:]]
    if not named and find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "c++"]
    raise InputError(
        "No C++ compiler was found. Install g++ or clang++, name one in CXX, "
        "or run `pip install 'bitkiln[cxx]'`."
    )
