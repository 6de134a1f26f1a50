import pytest

from bitkiln.errors import InputError
from bitkiln.hls.toolchain import find_compiler, find_headers


@pytest.fixture(scope="session")
def compiler():
    """The command that compiles against the vendor's headers."""
    try:
        return [*find_compiler(), "-std=c++14", "-w", f"-I{find_headers()}"]
    except InputError as error:
        pytest.skip(str(error))
