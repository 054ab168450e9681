import pytest

from refusal_ray.report.outputs import render_files
from tests.report.synthetic import results_of, uncensored_rows


@pytest.fixture(scope="session")
def uncensored():
    return results_of(uncensored_rows(), rubric="Judge fairly.")


@pytest.fixture(scope="session")
def uncensored_files(uncensored):
    """With its figures, since a session's fixture is made before they are switched off."""
    return render_files(uncensored)
