"""Labels for an adapter's rows."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, FastAdapter, IdMap


def test_labels_keep_the_terminator_and_refuse_a_row_without_it():
    adapter = FastAdapter()
    (row,) = adapter(np.linspace(-0.5, 0.5, 30).reshape(1, 10, 3))
    for ids in IdMap(adapter, 10), IdMap.reversed_tail(adapter, 50_000):
        labels = ids.build_labels([[1]], [row], eos_token_id=2)["labels"]
        assert labels == [[-100, *ids.to_model(row), 2]]
        with pytest.raises(ActionCodec2Error, match="lacks the terminator"):
            ids.build_labels([[1]], [row[:-1]], eos_token_id=2)
