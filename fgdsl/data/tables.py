"""Which columns of a table are labels, end points and values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fgdsl.data.entries import Entries, Target, dense, from_names, listed_axis, unique_names
from fgdsl.data.joining import find
from fgdsl.data.readers import Source, Table
from fgdsl.data.readers.cells import as_labels, as_numbers, is_text, is_whole, number, objects
from fgdsl.data.readers.header import END_WORDS, LABEL_WORDS, words
from fgdsl.errors import count, listing

_SURE_LABEL_WORDS = ("id", "node", "vertex", "name")  # `label` may as well be a class


def chosen(source: Source) -> list[int]:
    """The columns that the key picks, or else all of them."""
    table = _table(source)
    if source.key:
        return source.pick(table.titles, "column")
    return list(range(table.keys, len(table.columns)))


def stack(table: Table, columns: Sequence[int]) -> np.ndarray:
    """The columns side by side, as numbers where they are."""
    parts = [table.columns[k] for k in columns]
    parts = [part if (numbers := as_numbers(part)) is None else numbers for part in parts]
    return np.column_stack(parts) if parts else np.empty((table.height, 0))


def vector(source: Source, target: Target, has_graph: bool) -> Entries:
    table, columns = _table(source), chosen(source)
    if table.height == 1 and len(columns) > 2 and not table.names:
        return dense(replace(source, content=np.empty(0)), stack(table, columns)[0])
    if not source.key and target.name in table.titles[table.keys :]:
        columns = [table.titles.index(target.name, table.keys)]
    is_pair = len(table.columns) == len(columns) == 2 and not source.key
    label = _label_column(table, target, columns if len(columns) == 1 else [], has_graph)
    label = 0 if label is None and is_pair else label
    value = _only(source, target, [k for k in columns if k != label])
    return _labelled(source, table.columns[value], label)


def matrix(source: Source, target: Target) -> Entries:
    """A row for each first index, and a column for each second."""
    table, columns = _table(source), chosen(source)
    is_listed = source.key is not None and not source.key.startswith("-")
    label = _label_column(table, target, columns if is_listed else [], has_graph=False)
    columns = [k for k in columns if k != label]
    entries = _labelled(source, stack(table, columns), label)
    if not table.names:
        return entries
    header = Source(f"the header of {source.origin}", np.empty(0))
    rows, across = entries.axes[0], listed_axis(header, objects(table.names[k] for k in columns))
    if rows.labels is None and target.sizes[0] == target.sizes[1] and rows.size == across.size:
        rows = across
    return replace(entries, axes=[rows, across])


def adjacency(source: Source, target: Target) -> Entries | None:
    """The table as a matrix, if it is that rather than a list of edges."""
    table = _table(source)
    if target.arity != 2 or source.key or marked_ends(source, target) is not None:
        return None
    label = _label_column(table, target, [], has_graph=False) if table.names else None
    columns = [k for k in range(len(table.columns)) if k != label]
    is_square = len(columns) == table.height
    if len(columns) < 3 or (not is_square and target.sizes[0] == target.sizes[1]):
        return None
    top = as_numbers(np.column_stack([table.columns[k][:100] for k in columns]))
    if top is None:
        return None
    rows = np.arange(table.height) if label is None else table.columns[label]
    is_matrix = np.isin(top, (0, 1)).all() or (
        is_square
        and (
            {table.titles[k] for k in columns} == set(map(str, rows))
            if table.names
            else np.array_equal(top[:, :100], top[:, :100].T) or not top.diagonal().any()
        )
    )
    return matrix(source, target) if is_matrix else None


def edge_list(source: Source, target: Target) -> Entries:
    table = _table(source)
    ends = None if source.key else marked_ends(source, target)
    if ends is None:
        columns = chosen(source) if source.key else _possible_ends(table, chosen(source), target)
        if len(columns) < target.arity or (source.key and len(columns) > target.arity):
            raise source.error(
                f"{target} needs {target.arity} columns of nodes, not {len(columns)}"
            )
        if not table.names and len(columns) > target.arity + 2:
            hint = "pick the columns of nodes with `FILE:1,2`, or save a matrix as .npy or .mtx"
            raise source.error(f"{len(columns)} unnamed columns may be a list or a matrix", hint)
        ends = [table.columns[k] for k in columns[: target.arity]]
    entries = from_names(source, ends, target)
    for axis, end in zip(entries.axes, ends, strict=True):
        assert axis.labels is not None
        if axis.labels.dtype.kind != "i":
            numbers = as_numbers(end)
            if numbers is not None and not is_whole(numbers[np.abs(numbers) < 2**53]):
                hint = "pick the columns of nodes with `FILE:a,b`"
                raise source.error(f"fractions do not name nodes: {listing(end)}", hint)
    _refuse_size_line(entries)
    return entries


def keyed_rows(source: Source, target: Target) -> Entries:
    """Rows of indices and then a value."""
    table = _table(source)
    columns, ends = chosen(source), marked_ends(source, target)
    if ends is None:
        free = [k for k in range(len(table.columns)) if len(columns) > 1 or k not in columns]
        ends = [table.columns[k] for k in _possible_ends(table, free, target)[: target.arity]]
    if len(ends) < target.arity:
        raise source.error(f"{target} needs {target.arity} columns of indices and one of values")
    columns = [k for k in columns if not any(table.columns[k] is end for end in ends)]
    return from_names(source, ends, target, table.columns[_only(source, target, columns)])


def edge_values(source: Source, target: Target, graph: Source | None) -> Entries:
    """A lone column, or a column of the graph's own file, follows the graph's rows."""
    table, columns = _table(source), chosen(source)
    is_narrow = len(table.columns) <= target.arity and marked_ends(source, target) is None
    if graph and graph.key and graph.origin == source.origin:
        columns = [k for k in columns if source.key or k not in chosen(graph)]
    elif not is_narrow:
        return keyed_rows(source, target)
    elif not source.key:
        columns = _unnumbered(table, columns, needed=1)
    values = table.columns[_only(source, target, columns)]
    own, theirs = _frame_index(source), _frame_index(graph) if graph else None
    if own is not None and theirs is not None and not np.array_equal(own, theirs):
        places = find(as_labels(theirs), unique_names(source, own))
        if places.min(initial=0) < 0:
            raise source.error(f"its index lacks `{theirs[places.argmin()]}`, a row of the graph")
        values = values[places]
    return dense(source, values)


def marked_ends(source: Source, target: Target) -> list[np.ndarray] | None:
    """The columns that the table itself marks as indices, by its keys or its header."""
    table = _table(source)
    if table.keys == target.arity:
        return list(table.columns[: table.keys])
    keys = table.columns[0]
    if table.keys == 1 and all(isinstance(k, tuple) and len(k) == target.arity for k in keys):
        return [objects(key[place] for key in keys) for place in range(target.arity)]
    titles = [title.lower() for title in table.names or ()]
    stems = [next(iter(words(title)), "") for title in table.names or ()]
    for ends, known in [
        ([index.lower() for index in target.indices], titles),
        *((ends, known) for known in (titles, stems) for ends in END_WORDS),
    ]:
        if len(ends) == target.arity and all(known.count(end) == 1 for end in ends):
            return [table.columns[known.index(end)] for end in ends]
    return None


def _table(source: Source) -> Table:
    assert isinstance(source.content, Table)
    return source.content


def _frame_index(source: Source) -> np.ndarray | None:
    if not isinstance(table := source.content, Table):
        return None
    return table.columns[0] if table.keys == 1 else table.row_numbers


def _unnumbered(table: Table, columns: list[int], needed: int) -> list[int]:
    """The columns without a leading one that only numbers the rows."""
    is_numbered = table.names and table.names[0].lower() in ("", "id", "index", "edge")
    return [k for k in columns if k] if is_numbered and len(columns) > needed else columns


def _possible_ends(table: Table, columns: list[int], target: Target) -> list[int]:
    titles = [title.lower() for title in table.titles]
    columns = [k for k in columns if titles[k] not in ("weight", "value")]
    return _unnumbered(table, columns, target.arity)


def _only(source: Source, target: Target, columns: list[int]) -> int:
    titles = _table(source).titles
    named = [k for k in columns if titles[k] == target.name]
    if len(named or columns) != 1:
        raise source.error(
            f"{target} takes one column of values, but there are {len(columns)}",
            f"pick one with `FILE:KEY`; the columns are {listing(titles)}",
        )
    return (named or columns)[0]


def _label_column(table: Table, target: Target, taken: list[int], has_graph: bool) -> int | None:
    if table.keys or len(table.columns) == 1:
        return 0 if table.keys else None
    titles = [title.lower() for title in table.names or ()]
    for word in (target.indices[0].lower(), *_SURE_LABEL_WORDS):
        if word in titles and titles.index(word) not in taken and target.arity == 1:
            return titles.index(word)
    if 0 in taken:
        return None
    first = table.columns[0]
    if table.names:
        parts = words(table.names[0])
        if titles[0] in (*LABEL_WORDS, target.indices[0].lower()) or parts[-1:] == ["id"]:
            return 0
    # A stray word among numbers is a fault to report, not a sign of labels.
    is_named = is_text(first) and 2 * sum(number(cell) is None for cell in first) > len(first)
    is_numbered = has_graph and as_labels(first).dtype.kind == "i"
    return 0 if (is_named or is_numbered) and len(set(first.tolist())) == len(first) else None


def _labelled(source: Source, values: np.ndarray, label: int | None) -> Entries:
    table = _table(source)
    labels = table.row_numbers if label is None else table.columns[label]
    if labels is None or (label is None and np.array_equal(labels, np.arange(len(labels)))):
        return dense(source, values)
    return dense(source, values, [listed_axis(source, labels)])


def _refuse_size_line(entries: Entries) -> None:
    """A first line `nodes edges` above pairs looks just like one more edge."""
    table, labels = _table(entries.source), entries.axes[0].labels
    assert labels is not None
    if table.names or len(table.columns) != 2 or table.keys or table.height < 4:
        return
    nodes, edges = (number(column[0]) for column in table.columns)
    if (
        edges == table.height - 1
        and labels.dtype.kind == "i"
        and nodes == labels[labels != edges].max(initial=edges if nodes == edges else 0)
    ):
        raise entries.source.error(
            f"this may be an edge, or say that {count(table.height - 1, 'edge')} follow",
            "if it is a count, start the line with `# `; if it is an edge, add a header above",
            row=0,
        )
