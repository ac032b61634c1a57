"""Turn a failed parse into a message that names the likely slip."""

from __future__ import annotations

import re

import lark

from fgdsl.errors import ModelError, Span, suggest

BRACKETS = {"(": ")", "[": "]", "{": "}"}

STATEMENTS = {
    "param": "param p = 0.5",
    "learn": "learn p: prob = 0.5",
    "let": "let z = 2 * p",
    "var": "var x[i in N] ~ Bernoulli(p)` or `var x[i in N] in {0, 1}",
    "data": "data w[i in N]` or `data w[i in N] ~ Normal(0, 1)",
    "observe": "observe y[i in N] ~ Normal(x[i], 1)` or `observe y = sum(x)",
    "graph": "graph G[i < j in N] ~ Bernoulli(c / N)",
    "factor": "factor f[(i, j) in G] = exp(x[i] * x[j])",
}

_FOREIGN_CHARACTERS = {
    "^": "write `**` for a power",
    "&": "write `and`",
    "|": "write `or`; a conditional law takes its parents as arguments",
    "!": "write `not`",
    "?": "write `a if condition else b`",
    ";": "put one statement on each line, with no `;`",
    "\\": "a line continues inside brackets, with no `\\`",
    "−": "this is a typographic minus; write `-`",
    "×": "write `*`",
    ".": "there are no attributes: write `exp(x)`, not `np.exp(x)`",
    **dict.fromkeys("\"'", "close the text on the same line"),
    **dict.fromkeys("“”‘’", 'write text between plain quotes, as in "rain"'),
}


def explain_mistake(error: lark.UnexpectedInput, file: str, source: str) -> ModelError:
    if not isinstance(error, lark.UnexpectedToken):
        start = error.pos_in_stream or 0
        return ModelError(
            f"unexpected character {source[start]!r}",
            Span(file, source, start, start + 1),
            _FOREIGN_CHARACTERS.get(source[start]),
        )
    token = error.token
    at_end = token.type == "$END"
    start = (token.end_pos if at_end else token.start_pos) or 0
    span = Span(file, source, start, start + max(1, len(token)))
    first, unclosed = _open_statement(source[:start])
    if unclosed is not None and (at_end or _starts_statement(span, unclosed)):
        bracket = source[unclosed]
        return ModelError(
            f"this `{bracket}` is never closed",
            Span(file, source, unclosed, unclosed + 1),
            f"add the matching `{BRACKETS[bracket]}`",
        )
    if "PARAM" in error.expected:
        return ModelError(
            f"a statement cannot start with `{token}`",
            span,
            ("a comment starts with `#`" if token in ("//", "/", "%") else None)
            or suggest(token, STATEMENTS)
            or f"start it with one of: {', '.join(STATEMENTS)}",
        )
    if at_end or token.type == "_NEWLINE":
        return ModelError("the statement ends too early", span, _hint(error, source, first, None))
    return ModelError(f"unexpected `{token}`", span, _hint(error, source, first, unclosed))


def _hint(error: lark.UnexpectedToken, source: str, first: str, unclosed: int | None) -> str | None:
    token, expected = error.token, error.expected
    if token in BRACKETS.values():
        if unclosed is None:
            return "no bracket is open here"
        if (closing := BRACKETS[source[unclosed]]) != token:
            return f"the open `{source[unclosed]}` needs a `{closing}`"
    if "ELSE" in expected and "RPAR" not in expected:
        return "a conditional needs both branches: `a if condition else b`"
    if "IN" in expected and unclosed is not None:
        return "name each index and its range: `i in N`, `i < j in N` or `(i, j) in G`"
    if token == "=" and "COMPARE" in expected:
        return "write `==` to compare"
    if token == "//" and "PLUS" not in expected:
        return "a comment starts with `#`"
    if token.type in ("NAME", "NUMBER") and "MULTIPLY" in expected:
        return "an operator or a comma is missing before it"
    return _example(first)


def _example(keyword: str) -> str | None:
    return f"for example, `{STATEMENTS[keyword]}`" if keyword in STATEMENTS else None


def _starts_statement(span: Span, unclosed: int) -> bool:
    """Whether the mistake is on a later line than the open bracket, and that is a statement."""
    line_start = span.start - span.column + 1
    line = span.source[line_start:] if unclosed < line_start else ""
    return re.match(rf"\s*({'|'.join(STATEMENTS)})\s", line) is not None


def _open_statement(text: str) -> tuple[str, int | None]:
    """The first word of the statement that `text` ends in, and its innermost open bracket."""
    first, opened = "", []
    for match in re.finditer(r"""#.*|"[^"\n]*"|'[^'\n]*'|\w+|[][(){}\n]""", text):
        if match[0] in BRACKETS:
            opened.append(match.start())
        elif match[0] in BRACKETS.values():
            opened = opened[:-1]
        elif match[0] == "\n":
            first = first if opened else ""
        else:
            first = first or match[0]
    return first, opened[-1] if opened else None
