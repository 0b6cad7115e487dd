"""The page's building blocks. Text from outside enters through `text` alone."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from ..checks import printable
from .charts import Chart

_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c2330;background:#fff;max-width:1040px;
 margin:0 auto;padding:24px 20px 64px;overflow-wrap:anywhere}
h1{font-size:26px;margin:0 0 4px}
h2{font-size:19px;margin:36px 0 8px;padding-top:16px;border-top:1px solid #e4e7ec}
p{margin:8px 0;max-width:78ch}
small,.tiles span{color:#596273}
code{background:#f2f4f7;padding:1px 4px;border-radius:3px}
.note{background:#fff7e6;border-left:4px solid #d98a00;padding:8px 12px;max-width:none}
.fault{background:#fdecea;border-color:#c4281c}
.tiles,.grid,.pair{display:grid;gap:12px 24px;margin:16px 0;align-items:start}
.tiles{grid-template-columns:repeat(auto-fit,minmax(190px,1fr));gap:12px;align-items:stretch}
.tiles div{background:#f2f4f7;border-radius:6px;padding:10px 14px}
.tiles b{display:block;font-size:28px}
.pair{grid-template-columns:repeat(auto-fit,minmax(min(400px,100%),1fr))}
.grid{grid-template-columns:repeat(auto-fill,minmax(280px,1fr));align-items:end}
figure{margin:0;break-inside:avoid}
figcaption{font-size:13px;font-weight:600}
figcaption small{font-weight:400;font-size:inherit;display:block}
svg{display:block;width:100%;max-width:520px;overflow:visible}
.scroll{overflow-x:auto}
table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums;font-size:14px}
th,td{padding:4px 10px;border-bottom:1px solid #e4e7ec;text-align:right;overflow-wrap:normal}
th{color:#596273;font-weight:600;vertical-align:bottom}
th:first-child,td:first-child{text-align:left;padding-left:0;overflow-wrap:anywhere;min-width:9em}
summary{cursor:pointer;color:#1666c5}
"""


def text(value: object) -> str:
    """Markup that shows `value` as it is, and cannot reorder the words around it."""
    return f"<bdi>{html.escape(printable(str(value)))}</bdi>"


def paragraph(*sentences: str) -> str:
    return f"<p>{' '.join(filter(None, sentences))}</p>"


def note(markup: str, is_fault: bool = False) -> str:
    return f'<p class="note{" fault" * is_fault}">{markup}</p>'


def group(kind: str, *children: str) -> str:
    return f'<div class="{kind}">' + "\n".join(children) + "</div>"


def figure(caption: str, chart: Chart) -> str:
    return f"<figure><figcaption>{caption}</figcaption>{chart.svg()}</figure>"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(f"<th>{cell}</th>" for cell in head)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return group("scroll", "<table>", *(f"<tr>{line}</tr>" for line in lines), "</table>")


def document(title: str, blocks: Iterable[str]) -> str:
    # The policy and the empty icon keep a browser from making any request for this page.
    head = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width,initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n"
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{_STYLE}</style></head>'
    )
    return "\n".join([head, f"<body><h1>{title}</h1>", *blocks, "</body></html>\n"])
