"""Records what the installed release promises, for the tests in tests/release to check.

    python -m scripts.pin_release tests/fixtures/release_N

It needs the `test` and `model` extras, and uses only the library's public names. In each module,
`pin_*` makes a record, and `describe_*` is what the tests run on the present library to compare
with it. So a description may gain entries, but those that it has must keep their meaning.
"""

from typing import Any

Record = dict[str, Any]
