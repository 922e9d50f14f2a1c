"""Showing an object as a summary and the first lines of a table, in text and in a notebook."""

from html import escape
from typing import Any

LINES = 8

Preview = tuple[dict[str, list[Any]], str]  # the table's columns, and what it leaves out


def _text(x: Any) -> str:
    if type(x) is tuple:
        return f"({', '.join(map(_text, x))})"
    return f"{x:.6g}" if isinstance(x, float) else " ".join(str(x).split())


def _cells(columns: dict[str, list[Any]]) -> list[list[str]]:
    texts = [[name, *map(_text, column)] for name, column in columns.items()]
    return [[x if len(x) <= 40 else x[:37] + "..." for x in column] for column in texts]


def as_text(summary: str, preview: Preview) -> str:
    padded = [[x.rjust(max(map(len, column))) for x in column] for column in _cells(preview[0])]
    lines = ["  " + "  ".join(line) for line in zip(*padded, strict=True)]
    return "\n".join([summary, *lines, *[f"  ({preview[1]})"] * bool(preview[1])])


def as_html(summary: str, preview: Preview) -> str:
    lines = [
        "<tr>" + "".join(f"<{tag}>{escape(x)}</{tag}>" for x in line) + "</tr>"
        for k, line in enumerate(zip(*_cells(preview[0]), strict=True))
        for tag in ["td" if k else "th"]
    ]
    return f"<code>{escape(summary)}</code><table>{''.join(lines)}</table>{escape(preview[1])}"
