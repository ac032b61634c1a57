"""Tables and edge lists as text, separated by commas, semicolons, tabs, bars or spaces."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from fgdsl.data.readers.cells import FORMULA, is_number, is_text, objects
from fgdsl.data.readers.content import Source, Table, fault
from fgdsl.data.readers.counted import gset_network, is_gset
from fgdsl.data.readers.header import Row, find_header, is_header_word
from fgdsl.errors import DataError, count

_SEPARATORS = "\t;|, "  # in order of precedence: a comma may be a decimal mark, a space anything
_NO_SEPARATOR = "\x1f"  # for a single column
_SAMPLE_ROWS = 100
_BULK_CHARACTERS = 1 << 20  # below this, importing pandas takes longer than reading without it
_COMMENT = ("#", "%", "sep=")
_SPACED_NUMBERS = re.compile(r"-?[\d.]+(\s+-?[\d.]+)+")
_DECIMAL_COMMA = re.compile(r"[-+−]?\d+,\d+(e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_ATTRIBUTE_DICT = re.compile(r" \{('.*)?\}$", re.M)  # as networkx.write_edgelist adds


def read_delimited(text: str, file: str, expected: Collection[str] = ()) -> Source:
    """A table, given the column names that the user `expected`; a Gset file gives a network."""
    if _ATTRIBUTE_DICT.search(text, 0, 1000):
        text = _ATTRIBUTE_DICT.sub("", text)
    sheet = _Sheet(text, file, _separator(text))
    sample = list(islice(sheet.rows(), _SAMPLE_ROWS))
    if not sample:
        raise DataError(f"{file}: the file holds no data")
    if sheet.separator == "," and len(sample[0].cells) == 1 and sample[0].cells[0] in expected:
        sheet = _Sheet(text, file, _NO_SEPARATOR)  # One named column: its commas are decimal.
        sample = list(islice(sheet.rows(), _SAMPLE_ROWS))
    if is_gset(sample):
        return Source(file, gset_network(sample[0], sheet.table(sample[1], None), file))

    header, start = find_header(sample, text, file, expected)
    notes = [
        f"{file}: line {row.line} is skipped as a title" for row in sample[: start - bool(header)]
    ]
    if header and start == len(sample):
        return Source(file, Table([objects([]) for _ in header.cells], header.cells), notes=notes)
    return Source(file, sheet.table(sample[start], header), notes=notes)


def _separator(text: str) -> str:
    """The mark that splits most rows into the same number of cells."""
    lines = (line for _, line in _lines(text) if not line.lstrip().startswith(_COMMENT))
    sample = list(islice(filter(str.strip, lines), _SAMPLE_ROWS))
    sample = sample[min(5, len(sample) // 2) :]  # past any title

    def agreement(separator: str) -> int:
        try:
            rows = [next(_reader([line], separator, strict=False)) for line in sample]
        except csv.Error:
            return 0
        if any(_SPACED_NUMBERS.fullmatch(row[0]) for row in rows) and separator != ";":
            return 0
        agreeing = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        return agreeing if 2 * agreeing >= len(rows) + (separator == " ") else 0

    return max(_NO_SEPARATOR + _SEPARATORS, key=agreement) if sample else _NO_SEPARATOR


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return enumerate((match[0] for match in re.finditer(".*\n|.+", text)), 1)


def _reader(lines: Iterator[str] | list[str], separator: str, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


@dataclass
class _Sheet:
    text: str
    file: str
    separator: str
    comments: list[tuple[int, str]] = field(default_factory=list)

    def rows(self) -> Iterator[Row]:
        """The rows that hold something, with their cells trimmed."""
        pending: list[int] = []

        def content() -> Iterator[str]:
            for number, line in _lines(self.text):
                if not pending and line.lstrip().startswith(_COMMENT):
                    self.comments.append((number, line.strip()))
                elif pending or not line.isspace():
                    pending.append(number)
                    yield re.sub(r'" +(?=[,;|\t]|$)', '"', line) if '" ' in line else line

        try:
            for cells in _reader(content(), self.separator, strict=True):
                is_quoted_gap = self.separator == _NO_SEPARATOR and cells == [""]
                cells = [cell.strip() for cell in cells]
                if self.separator == "\t" and _SPACED_NUMBERS.fullmatch(",".join(cells)):
                    cells = cells[0].split()  # a row typed by hand into a file with tabs
                if any(cells) or is_quoted_gap:
                    yield Row(pending[0], cells)
                pending.clear()
        except csv.Error as error:
            message = f"a quoted cell does not end as it should ({error})"
            raise fault(self.file, pending[0], message) from None

    def table(self, first: Row, header: Row | None) -> Table:
        """The table whose data starts at the row `first`."""
        width = len((header or first).cells)
        columns = self._bulk(first, width) if len(self.text) > _BULK_CHARACTERS else None
        lines = None
        if columns is None:
            rows = [row for row in self.rows() if row.line >= first.line]
            self._check_shape(rows, header or first)
            columns = [objects(row.cells[k] for row in rows) for k in range(width)]
            lines = np.array([row.line for row in rows])
        self._check_comments(columns, header)
        columns = self._decimal_points([_unguarded(column) for column in columns])
        names = header.cells if header else [""] * width
        # Spreadsheets pad a table with empty columns on either side.
        used = [k for k in range(width) if names[k] or not is_text(columns[k]) or any(columns[k])]
        kept = slice(used[0], used[-1] + 1) if used else slice(1)
        titles = list(_unguarded(objects(names[kept]))) if header else None
        decimal = None if header else self._as_one_number(first)
        return Table(columns[kept], titles, lines=lines, decimal=decimal)

    def _as_one_number(self, first: Row) -> str | None:
        """The first row as written, if the top rows are all like `12,5`."""
        lines = (line.strip() for number, line in _lines(self.text) if number >= first.line)
        rows = (line for line in lines if line and not line.startswith(_COMMENT))
        top = list(islice(rows, _SAMPLE_ROWS))
        may_be = self.separator == "," and all(map(_DECIMAL_COMMA.fullmatch, top))
        return top[0] if may_be else None

    def _bulk(self, first: Row, width: int) -> list[np.ndarray] | None:
        """The columns by pandas; None for an irregular file, which is then read row by row."""
        import pandas as pd

        body = self.text.split("\n", first.line - 1)[-1].encode()
        if width == 1 and b"\n\n" in body.rstrip():
            return None
        if any(mark in body and re.search(rb"(?m)^[ \t]*" + mark, body) for mark in (b"#", b"%")):
            return None
        keeps_text = _has_padded_integer(body) or (self.separator != "," and b"," in body)
        try:
            with warnings.catch_warnings(action="error"):  # such as a column of mixed types
                frame = pd.read_csv(
                    io.BytesIO(body),
                    sep=r"\s+" if self.separator == " " else self.separator,
                    header=None,
                    na_filter=False,
                    skipinitialspace=True,
                    dtype=object if keeps_text else None,
                )
        except (ValueError, OverflowError, Warning):
            return None
        columns = [frame[name].to_numpy() for name in frame]
        columns = [objects(str(x).strip() for x in c) if is_text(c) else c for c in columns]
        has_short_row = is_text(columns[-1]) and not all(columns[-1])
        return None if len(columns) != width or has_short_row else columns

    def _check_shape(self, rows: list[Row], model: Row) -> None:
        width = len(model.cells)
        for line, cells in rows:
            if len(cells) < width or any(cells[width:]):
                message = f"{count(len(cells), 'cell')}, where line {model.line} has {width}"
                hint = "put quotes round a name that holds a separator"
                if self.separator == "," and _DECIMAL_COMMA.fullmatch(",".join(model.cells)):
                    hint = "if the commas are decimal marks, write points instead"
                raise fault(self.file, line, message, hint)
        if width == 1:
            taken = {row.line for row in rows} | {line for line, _ in self.comments}
            blank = [line for line in range(rows[0].line, rows[-1].line) if line not in taken]
            double_spaced = len(rows) > 2 and blank == [row.line + 1 for row in rows[:-1]]
            if blank and not double_spaced:
                message = "an empty line in a single column may or may not be a missing value"
                raise fault(self.file, blank[0], message, "write `nan` there, or remove the line")

    def _check_comments(self, columns: Sequence[np.ndarray], header: Row | None) -> None:
        """Refuse to drop a row that starts with a name like `#python`."""
        if not is_text(columns[0]) or all(map(is_number, columns[0][:_SAMPLE_ROWS])):
            return
        for number, line in self.comments:
            if re.match(r"[#%]\w", line) and number > (header.line if header else 0):
                cells = next(_reader([line], self.separator, strict=False))
                if len(cells) == len(columns) and not is_header_word(cells[0][1:]):
                    message = f"`{cells[0]}` may start a comment or be a name"
                    hint = f"put a name in quotes, or a space after the `{line[0]}` of a comment"
                    raise fault(self.file, number, message, hint)

    def _decimal_points(self, columns: list[np.ndarray]) -> list[np.ndarray]:
        """Turn 0,5 into 0.5. What may be a thousands mark stays, and is refused as a number."""
        texts = [column for column in columns if is_text(column)]
        commas = [c for text in texts if "," in "".join(text) for c in text]
        commas = list(filter(_DECIMAL_COMMA.fullmatch, commas))
        if not commas or (self.separator != ";" and all(map(_THOUSANDS.fullmatch, commas))):
            return columns

        def respelled(cell: str) -> str:
            if "." in cell and _THOUSANDS.fullmatch(cell):
                raise DataError(
                    f"{self.file}: beside `{commas[0]}`, the point in `{cell}` may mark thousands",
                    hint="use one decimal mark throughout, and no thousands marks",
                )
            return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell

        return [objects(map(respelled, c)) if is_text(c) else c for c in columns]


def _unguarded(column: np.ndarray) -> np.ndarray:
    """The cells without the apostrophe that stops a spreadsheet from running them."""
    if not is_text(column) or "'" not in "".join(column):
        return column
    return objects(c[1:] if c.startswith("'") and FORMULA.match(c) else c for c in column)


def _has_padded_integer(body: bytes, block: int = 1 << 18) -> bool:
    """Whether some cell starts like 007, a name that pandas would take for the number 7."""
    codes = np.frombuffer(body, np.uint8)
    for start in range(0, len(codes), block):  # Blocks that fit the cache go several times faster.
        part = codes[start : start + block + 2]
        before, here, after = part[:-2], part[1:-1], part[2:]
        starts_cell = (before <= ord('"')) | (before == ord(",")) | (before == ord(";"))
        starts_cell |= before == ord("|")
        if np.any(starts_cell & (here == ord("0")) & (after - np.uint8(ord("0")) < 10)):
            return True
    return re.match(rb"0\d", body) is not None
