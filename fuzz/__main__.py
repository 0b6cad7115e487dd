"""Runs one target under Atheris. Start it through `fuzz/run`, which adds the sanitizers."""

from __future__ import annotations

import sys

import atheris  # type: ignore[import-not-found, import-untyped, unused-ignore]

_DEFAULTS = ("-max_len=256", "-len_control=0", "-timeout=60", "-print_final_stats=1")


def main() -> None:
    target = sys.argv[1] if len(sys.argv) > 1 else None
    if target not in ("loader", "rows"):
        sys.exit("usage: fuzz/run loader|rows [libFuzzer options]")
    # Rows are guided by the kernels' coverage alone, which is several times faster.
    with atheris.instrument_imports(include=["actioncodec2" if target == "loader" else "fuzz"]):
        from . import loader, rows, subjects
    for index in range(len(subjects.SPACES)):
        for backend in ("native", "numpy") if target == "rows" else ("native",):
            subjects.fitted(index, backend)
    check = loader.check if target == "loader" else rows.check

    def one_input(data: bytes) -> None:
        check(data)

    atheris.Setup([sys.argv[0], *_DEFAULTS, *sys.argv[2:]], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
