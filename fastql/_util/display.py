"""Showing an object as a summary and the first lines of a table, in text and in a notebook."""

from html import escape
from typing import Any

LINES = 8

Preview = tuple[dict[str, list[Any]], str]  # the table's columns, and what it leaves out


def _cells(columns: dict[str, list[Any]]) -> list[list[str]]:
    def text(x: Any) -> str:
        shown = f"{x:.6g}" if isinstance(x, float) else " ".join(str(x).split())
        return shown if len(shown) <= 40 else shown[:37] + "..."

    return [[name, *map(text, column)] for name, column in columns.items()]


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
