"""Keeps text in a CSV file from running as a formula when a spreadsheet opens it.

Such text gets an apostrophe before it. So does text that merely looks guarded, which makes this reversible.
"""

import re
from typing import Any

# After +, - or @, only a function call, a link to a program or a reference to another sheet can do harm.
_FORMULA = re.compile(r"'*\s*(=|[-+@](?=.*?([^\W\d][\d.]*+\s*+\(|\||![^\s!])))", re.DOTALL)


def may_hold_formulas(text: str) -> bool:
    return "=" in text or "(" in text or "|" in text or "!" in text


def guard(cell: Any) -> Any:
    return f"'{cell}" if not isinstance(cell, (int, float)) and _FORMULA.match(str(cell)) else cell


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
