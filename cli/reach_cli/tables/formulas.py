"""Keeping a spreadsheet from running text as a formula, in a way that can be undone."""

import re

# Text that already starts with apostrophes gets one more, or reading it back would take one of its own.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9.,]*[0-9]([eE][-+]?[0-9]+)?")


def guard(text: str) -> str:
    return "'" + text if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
