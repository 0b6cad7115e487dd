"""Each test file imports this first, and so is skipped. A conftest would fail when run alone."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")
pytest.importorskip("PIL")
