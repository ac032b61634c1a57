"""Where the data of a text table starts, and whether a row of names lies above it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from statistics import mode
from typing import NamedTuple

from fgdsl.data.readers.cells import is_number, number
from fgdsl.data.readers.content import fault

LABEL_WORDS = frozenset({"", "id", "index", "key", "label", "name", "node", "sample", "vertex"})
END_WORDS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("row", "col"),
    ("row", "column"),
)
_HEADER_WORDS = LABEL_WORDS.union(
    *END_WORDS,
    ("category", "class", "cluster", "community", "group", "state", "type", "value", "weight"),
    ("destination", "origin", "user", "item", "i", "j", "u", "v"),
)
_MOST_TITLE_ROWS = 10


class Row(NamedTuple):
    line: int
    cells: list[str]


def words(name: str) -> list[str]:
    """`FromNodeId`, `from_node_id` and `From node ID 1` all give from, node, id."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def find_header(
    rows: Sequence[Row], text: str, file: str, expected: Collection[str]
) -> tuple[Row | None, int]:
    """The header, if any, and the position of the first row of data among these first rows.

    `expected` holds the column names, or numbers, that the user asked for.
    """
    width = mode(len(row.cells) for row in reversed(rows))
    start = 0
    while start < min(len(rows) - 1, _MOST_TITLE_ROWS) and _is_title(rows[start:], width):
        start += 1
    first, *body = rows[start:]
    verdict = len(first.cells) == width and _is_header(first, body, text, expected)
    if verdict is None:
        raise fault(
            file,
            first.line,
            f"cannot tell whether `{', '.join(first.cells)}` is a header or data",
            "if it is a header, start the line with `# `; if it is data, add a header above it, "
            "such as `source,target` or `node,value`",
        )
    if verdict:
        return first, start + 1
    # Above a column of names, a row of another shape is more likely damaged data than a title.
    return None, start if is_number(first.cells[0]) else 0


def _is_title(rows: Sequence[Row], width: int) -> bool:
    cells, below = rows[0].cells, rows[1].cells
    if is_number(cells[0]):
        return False
    if len(cells) != width or (width > 1 and not any(cells[1:])):
        return True
    # A title of as many words as there are columns shows only by the header under it.
    if any(map(is_number, cells)) or not all(map(_is_word, below)):
        return False
    rest = [cell for row in rows[2:] for cell in row.cells]
    if rest and not any(map(_is_word, rest)):
        return True
    return all(len(cell) > 1 and is_header_word(cell) and cell not in rest for cell in below)


def _is_header(first: Row, body: list[Row], text: str, expected: Collection[str]) -> bool | None:
    """Whether the first row names the columns; None if nothing tells."""
    cells = first.cells
    columns = [[row.cells[k] for row in body if k < len(row.cells)] for k in range(len(cells))]
    if len(cells) > 1 and not cells[0] and all(cells[1:]) and body and all(columns[0]):
        return True  # pandas and R leave the corner above the row labels empty
    names = [cell for cell in cells if _is_word(cell)]
    if not names:
        return bool(body) and _is_numbering(cells, columns)
    if len(names) < len(cells) and _is_quoted(first, text) and body:
        return not _is_quoted(body[0], text) or any(map(is_header_word, names))
    above_numbers = any(
        _is_word(cell) and not any(map(_is_word, column)) and any(map(is_number, column))
        for cell, column in zip(cells, columns, strict=True)
    )
    asked = {word.lower() for word in expected}
    familiar = [name for name in names if name.lower() in asked or is_header_word(name)]
    if any(map(is_number, cells)):
        return above_numbers and (bool(familiar) or _is_numbering(cells, columns))
    if any(_recurs(name, text) for name in names[:4]):  # Names of nodes and classes come again.
        return above_numbers
    if above_numbers or familiar:
        return True
    return None if body and not any(map(str.isdigit, expected)) else False


def _is_word(cell: str) -> bool:
    return number(cell.replace(",", ".")) is None


def is_header_word(name: str) -> bool:
    """`target` and `user_id` are; `node7` and `v2` are as likely to be the names of nodes."""
    parts = words(name)
    if any(map(str.isdigit, name)):
        return bool(re.fullmatch(r"(node|vertex|id)[ _]?[12]", name.lower()))
    return bool(parts) and (parts[0] in _HEADER_WORDS or parts[-1] in _HEADER_WORDS)


def _is_numbering(cells: list[str], columns: list[list[str]]) -> bool:
    """Whether numbers in the first row are names: distinct integers above columns of decimals."""
    numbered = [k for k, cell in enumerate(cells) if is_number(cell)]
    return len({cells[k] for k in numbered}) == len(numbered) > 1 and all(
        cells[k].isdigit() and columns[k] and all(re.search("[.,]", cell) for cell in columns[k])
        for k in numbered
    )


def _is_quoted(row: Row, text: str) -> bool:
    """Whether the row puts a number in quotes."""
    line = text.split("\n", row.line)[row.line - 1]
    return any(f'"{cell}"' in line for cell in row.cells if is_number(cell))


def _recurs(name: str, text: str) -> bool:
    """Whether the name is a whole cell twice, outside comments."""
    pattern = re.escape(name) + r"(?=[\s,;|\"]|\Z)"
    count = 0
    for match in re.finditer(pattern, text):
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        count += not before.startswith(("#", "%")) and before[-1:] in ' \t,;|"'
        if count == 2:
            return True
    return False
