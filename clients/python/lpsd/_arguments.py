"""The library's tables of arguments and of operations, from core/batch."""

from __future__ import annotations

from dataclasses import dataclass

from . import _native


@dataclass(frozen=True, slots=True)
class Argument:
    """One line of arguments.def."""

    ops: dict[str, int]  # the operations that take it
    choices: dict[str, int]  # the names of its values, if it takes only named ones
    is_column: bool  # it holds one number, or one for each output
    is_result: bool
    is_real: bool  # it takes fractions
    wraps: bool  # a number past 64 bits wraps, where others saturate
    is_list: bool  # a table of ids, which three columns divide among the outputs
    is_values: bool  # a number for each id of a list
    has_sequences: bool  # a list whose ids form sequences, parted by -1
    is_step: bool  # a column with a value for each output, even where the others follow `slots`


ARGUMENTS = {name: Argument(*fields) for name, fields in _native.ARGUMENTS.items()}
_NAMES = list(ARGUMENTS)
# Each list's table, with the names of its columns: rows, starts and lengths.
LISTS = {name: _NAMES[i + 1 : i + 4] for i, name in enumerate(_NAMES) if ARGUMENTS[name].is_list}
# The lists that have values, with the names of those. They follow the list's three columns.
VALUES = {_NAMES[i - 4]: name for i, name in enumerate(_NAMES) if ARGUMENTS[name].is_values}
