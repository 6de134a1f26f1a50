"""The command line. Each verb is a thin layer over the Python function of the same name."""

import errno
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from bitkiln import __version__
from bitkiln.cli import deploy, exchange, papers, studies, train
from bitkiln.errors import InputError

_VERBS: tuple[Callable[..., int | None], ...] = (
    studies.design,
    train.train,
    train.inspect,
    exchange.predict,
    exchange.export,
    train.examples,
    studies.sweep,
    studies.search,
    studies.report,
    deploy.build,
    deploy.verify,
    papers.reproduce,
)

app = App(
    name="bitkiln",
    help="Bit-exact fixed-point training, and FPGA trainers proved identical to it.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
for position, verb in enumerate(_VERBS):
    app.command(verb, sort_key=position)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exit with 0 when done, 1 when a check failed, 2 on bad input and 130 on Ctrl-C."""
    try:
        verb, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        sys.exit(verb(*bound.args, **bound.kwargs) or 0)
    except (InputError, CycloptsError) as error:
        _fail(str(error), 2)
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        advice = " Free some space, then run it again." if error.errno == errno.ENOSPC else ""
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}.{advice}", 2)
    except MemoryError:
        _fail("Out of memory. Use a smaller model, batch or data set.", 2)
    except KeyboardInterrupt as interrupt:
        print("Interrupted.", *interrupt.args, file=sys.stderr)
        sys.exit(130)


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
