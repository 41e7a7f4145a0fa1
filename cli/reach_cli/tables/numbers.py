"""Reading numbers as people write them, without going through a float and without guessing."""

import re

from reach_cli.tables.model import BadRow, DecimalMark, Dialect, TableError, excerpt


def _notation(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?P<group>[{grouping} '\u00a0\u202f])[0-9]{{3}}(?:(?P=group)[0-9]{{3}})*"
    return re.compile(
        rf"(?P<sign>[-+\u2212]?)(?=[{decimal}]?[0-9])(?P<whole>{whole})"
        rf"(?:[{decimal}](?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]+)?"
    )


_NOTATIONS: dict[DecimalMark, re.Pattern[str]] = {"point": _notation(".", ","), "comma": _notation(",", ".")}
_PLAIN_INTEGER = re.compile(r"-?[1-9][0-9]*|0")


def read_number(text: str, dialect: Dialect, *, whole: bool) -> str | None:
    """The number as JSON, or None when the text is no number at all."""
    if _PLAIN_INTEGER.fullmatch(text):
        return text
    if not dialect.decimal:
        _refuse_doubt(text, dialect.delimiter)
    if not (number := _NOTATIONS[dialect.decimal or "point"].fullmatch(text)):
        return None
    sign = "" if number["sign"] in ("", "+") else "-"
    digits = number["whole"].replace(number["group"] or "", "").lstrip("0") or "0"
    fraction, exponent = number["fraction"] or "", number["exponent"] or ""
    if not whole:
        return sign + digits + (fraction and f".{fraction}") + exponent
    if exponent:
        raise BadRow(f"{excerpt(text)} may have lost digits in a spreadsheet; write the integer in full")
    return None if fraction.strip("0") else sign + digits


def _refuse_doubt(text: str, delimiter: str) -> None:
    """Semicolons are the habit of places where 1.234 is over a thousand."""
    as_point, as_comma = _NOTATIONS["point"].fullmatch(text), _NOTATIONS["comma"].fullmatch(text)
    if "," in text:
        doubtful = bool(as_point or as_comma)
    else:
        doubtful = "." in text and bool(as_comma) and (delimiter == ";" or not as_point)
    if doubtful:
        message = f"{excerpt(text)} depends on how this file writes numbers; pass --decimal comma or --decimal point"
        # Where a decimal comma is likely, the cells that look clear are in doubt too.
        raise BadRow(message) if delimiter == "," else TableError(message)
