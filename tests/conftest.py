from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def real_data():
    """The folder of third-party files, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the third-party data files are absent")
    return SHARED_DATA
