import pytest

from refusal_ray.notes import collecting


@pytest.fixture
def notes():
    """The notes on the input files that a test has read so far."""
    with collecting() as found:
        yield found
