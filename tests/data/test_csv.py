"""A CSV file reads the same however it was saved, or its fault is named."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error, load_episodes

pytestmark = pytest.mark.filterwarnings("error::actioncodec2.ActionCodec2Warning")

HEADER = "episode,time,x,y\n"
EXPECTED = [[[-0.25 * t - e, 1200.5 + t] for t in range(8)] for e in range(2)]
LINES = [
    f"{e},{t / 20:.2f},{x},{y}\n"
    for e, rows in enumerate(EXPECTED)
    for t, (x, y) in enumerate(rows)
]
BODY = "".join(LINES)
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "a.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [episode.actions.tolist() for episode in load_episodes(path, **options)]

    return read


SAME = {
    "semicolons and decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace(";120", ";1.20"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "comma and space": CLEAN.replace(",", ", ").replace("\n", ",\n"),
    "quotes after spaces": '"' + CLEAN.replace(",", '"; "').replace("\n", '"\n"')[:-1],
    "a name twice": "reward,reward," + HEADER + "".join(f"0,1,{line}" for line in LINES),
    "units": HEADER + "-,s,-,-\n" + BODY,
    "reversed": HEADER + "".join(LINES[7::-1] + LINES[8:]),
    "text": "episode,time,x,y,note\n" + BODY.replace("\n", ",ok\n"),
    "a state": "episode,time,x,y,state\n" + BODY.replace("\n", ",1\n"),
    "spaces": CLEAN.replace(",", "  "),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "titles": ("sep=,\nEssai n\u00b0 3,,,\nRate,20\n\n" + CLEAN).encode("cp1252"),
    "blank rows and cells": CLEAN.replace("\n", ",\n,,,\n\n"),
    "header case": "Episode ID, Time (s), X, Y\n" + BODY,
    "savetxt": "# " + CLEAN,
    "fence": f"```csv\n{CLEAN}```\n",
    "row numbers": "," + HEADER + "".join(f"{i},{line}" for i, line in enumerate(LINES)),
    "header again": HEADER + "".join(LINES[:8]) + HEADER + "".join(LINES[8:]),
    "typography": CLEAN.replace("-", "\u2212").replace("1200.5", "\uff11200\uff0e5"),
    "dates": CLEAN.replace(",0.", ",2024-01-01T00:00:00.0"),
    "named actions": "episode,time,action_x,action_y,state_z\n" + BODY.replace("\n", ",1\n"),
}


@pytest.mark.parametrize("name", SAME)
def test_reads_like_the_clean_file(read, name):
    assert read(SAME[name]) == EXPECTED


def test_names_and_rate(read, tmp_path):
    assert read(CLEAN) == EXPECTED
    source = load_episodes(tmp_path)
    assert (source.names, source.fps) == (("x", "y"), 20)
    assert read(CLEAN, column=["Y", "x"]) == np.flip(EXPECTED, 2).tolist()
    assert read("action_10,action_9\n1,2\n") == [[[2, 1]]]
    assert read("0,1\n0.5,1.5\n") == [[[0.5, 1.5]]]
    assert read("1,2\n3,4\n") == [[[1, 2], [3, 4]]]
    assert read("x,y\n0,1\n3,4\n") == read(",0,1\n0,0,1\n1,3,4\n") == [[[0, 1], [3, 4]]]


FAULTS = {
    "Line 2 .* 'NaN' under 'y'": CLEAN.replace("1200.5", "NaN"),
    "Line 3 .* nothing under 'y'": CLEAN.replace("1201.5", ""),
    "Line 3 .* '1.201' under 'y'": EUROPEAN.replace("1201,5", "1.201"),
    "Line 3 .* 5 cells": CLEAN.replace("1201.5", "1201,5"),
    "7 cells in line 2, and fewer names": CLEAN.replace(".", ","),
    "Line 18 .* summary": CLEAN + "Total,1,2,3\n",
    "stray quote before line 5": 'action,note\n1,a\n2,"b\n3,c\n4,d\n',
    "two columns named 'x'": "episode,time,x,x\n" + BODY,
    "'1,234'": "x;y\n1,234;5\n2,345;6\n",
    "decimal one|fewer names": EUROPEAN.replace(";", " "),
    "2 cells in line 2, and fewer names": "x\n1,5\n2,5\n",
    "'3,05'": "3,25\n3,05\n",
    "'-0,75'": "1,25, 2,5\n-0,75, 2,5\n",
    r"'\[0.5' under 'column_0'": "[0.5, 1.5, 2.5]\n[0.6, 1.6, 2.6]\n",
    "commas between cells": "0.5,1.5,2.5;\n0.6,1.6,2.6;\n",
    "'frame' 0 twice": "frame,x\n0,1\n1,2\n0,3\n",
    "scattered": "episode,x\n0,1\n1,2\n0,3\n",
    "'j3' holds nothing": "j1,j2,j3\n1,2,\n3,4,\n",
    "no rows of numbers": HEADER,
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(read, message):
    with pytest.raises(ActionCodec2Error, match=message):
        read(FAULTS[message])


@pytest.mark.parametrize("end", ["\n", ",\n"])
def test_three_decimals_before_a_comma_are_no_thousands(read, end):
    text = end.join(["a, b, c", "3.125, 2.789, 32.746", "3.146, 2.792, 32.754", ""])
    assert read(text) == [[[3.125, 2.789, 32.746], [3.146, 2.792, 32.754]]]


def test_commas_with_no_header_are_judged_by_the_values(read):
    waves = 300 + 90 * np.sin(np.arange(40)[:, None] / [9, 13])
    pixels = waves.astype(int).tolist()
    assert read("".join(f"{x},{y}\n" for x, y in pixels)) == [pixels]
    with pytest.raises(ActionCodec2Error, match="whether that mark is a decimal one"):
        read("".join(f"{x:.1f}\n" for x in waves[:, 0]).replace(".", ","))
    assert read('"0,5","1,25"\n"0,75","1,5"\n') == [[[0.5, 1.25], [0.75, 1.5]]]


def test_episodes_run_across_batches(read):
    rows = "".join(f"{row // 3000},{row}\n" for row in range(9000))
    assert read("episode,x\n" + rows) == np.arange(9000).reshape(3, -1, 1).tolist()
