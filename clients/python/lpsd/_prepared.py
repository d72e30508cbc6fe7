"""A call that is prepared once and run at every step. native/prepared.c does a run's usual work."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

import numpy as np

from . import _columns, _constraints, _native, _operations, _steps, _torch
from ._arguments import ARGUMENTS, VALUES
from ._arrays import HOST, TYPES, NDArray, View, is_writable, on_device
from ._call import Call, Failures, row_error
from ._errors import InvalidArgument, refusal
from ._foreign import is_array
from ._lists import DICTS
from ._time import nanoseconds

if TYPE_CHECKING:
    from ._sampler import Sampler

R = TypeVar("R")

# The results by their names in a run, with their fields in `result`.
_RESULTS = {name: name for name, argument in ARGUMENTS.items() if argument.is_result}
_RESULTS["next_state"] = "state"
# The keywords that stand for tables, which are what a run can replace.
_TABLES = {keyword: (name, VALUES[name]) for keyword, name in DICTS.items()}
_TABLES["kept"] = ("kept_ids", "kept_count")


def _layout(view: View) -> tuple[Any, ...]:
    """What layout_read_tuple takes. The view comes last, to keep the memory alive."""
    strides = view.strides
    if strides is None:
        sizes = (view.dtype.itemsize, *view.shape[:0:-1])[: len(view.shape)]
        strides = tuple(itertools.accumulate(sizes, operator.mul))[::-1]
    kind = TYPES[view.dtype]
    return view.address, kind, view.shape, strides, view.device, is_writable(view), view


def _views(call: Call[Any]) -> dict[str, View]:
    """The call's arrays that are not NumPy's."""
    tables = {name: value for name, value in call.arguments.items() if isinstance(value, tuple)}
    return {name: table[0][2] for name, table in tables.items() if isinstance(table[0], tuple)}


class PreparedCall(_native.Prepared, Generic[R]):
    """An operation over fixed arrays, from `Sampler.prepare`. One thread runs it at a time.

    `call(count=None, /, **replaced)` runs it on the first `count` outputs, and returns `result`.
    Each keyword replaces an argument or a result for that run alone, and None removes it.
    """

    result: R

    if TYPE_CHECKING:

        def __call__(self, count: int | None = None, /, **replaced: Any) -> R: ...

    def __init__(self, sampler: Sampler, op: str, call: Call[R]) -> None:
        self._sampler, self._op, self._call, self.result = sampler, op, call, call.result
        self._stream = _torch.current_stream
        views = _views(call)
        tensors = {name: view for name, view in views.items() if _torch.is_tensor(view.owner)}
        device = max((view.device for view in tensors.values()), default=HOST)
        written: list[Any] = [call.result, call.failed_result and call.failed_result.status]
        if not call.in_place:
            written = [getattr(call.result, name, None) for name in _RESULTS.values()]
        # Autograd must hear of each run, but has no record of a tensor of inference mode.
        self._written = [x for x in written if _torch.is_tensor(x) and not x.is_inference()]
        check, after = call.checked is not None, bool(self._written or sampler._changes)
        run = sampler._run_arguments(call)
        super().__init__(run, check, call.stream_named, device, after, call.packed)

    def _after(self, written: Sequence[Any] = ()) -> None:
        if written or self._written:
            _torch.mark_all_written([*self._written, *written])
        if changes := self._sampler._changes:
            changes.update()

    def _convert(self, given: dict[str, Any], stream: int) -> tuple[dict[str, Any], int, int, Any]:
        """Turns a run's rarer values into numbers, NumPy arrays and layouts.

        It also gives the run's stream, its timeout, and a Call that holds the values' memory.
        """
        call: Call[Any] = Call(self._op, {})
        call.logits, call.stream, call.stream_chosen = self._call.logits, stream, True
        if (named := given.pop("cuda_stream", None)) is not None:
            call.stream = _steps.stream_handle(named)
        call.stream_named = self._call.stream_named or named is not None
        timeout_ns = nanoseconds(given.pop("timeout", None))
        values: dict[str, Any] = {}
        for name, value in given.items():
            if name not in _TABLES or name not in _steps.KEYWORDS[self._op]:
                values[name] = self._convert_one(call, name, value)
            elif value is None:
                values |= dict.fromkeys(_TABLES[name])
            else:
                tables = " and ".join(_TABLES[name])
                raise TypeError(f"a run of a prepared call takes {tables} in place of {name}")
        return values, call.stream, timeout_ns, call

    def _convert_one(self, call: Call[Any], name: str, value: Any) -> Any:
        if name not in ARGUMENTS or self._op not in ARGUMENTS[name].ops:
            raise TypeError(f"a prepared {self._op} got an unexpected keyword argument {name!r}")
        if is_array(value) and name != "constraints":
            array = call.take(name, value)
            if not TYPES[array.dtype]:
                raise InvalidArgument(f"{name} has dtype {array.dtype}, which lpsd cannot read")
            return _layout(array) if isinstance(array, View) else array
        if not ARGUMENTS[name].is_column:
            raise refusal(name, value, "an array or None, in a run of a prepared call")
        value = _columns.flatten(value) if _columns.is_list(value) else value
        call.count = len(value) if _columns.is_list(value) else 1
        call.shape = (call.count,)
        if name == "constraints":
            _constraints.put(self._sampler._handle, call, value)
            found = call.arguments.get(name)
        else:
            found = _columns.column(call, name, value)
        return found[0] if isinstance(found, tuple) else found

    def _host_status(self, given: dict[str, Any] | None, stream: int) -> NDArray:
        call: Call[Any] = Call(self._op, {})
        call.stream, call.stream_named = stream, True
        replaced = (given or {}).get("status")
        status = self._call.checked if replaced is None else call.take("status", replaced)
        assert status is not None
        return np.ascontiguousarray(call.to_host("status", status))

    def _fail(self, failures: Failures, given: dict[str, Any] | None) -> NoReturn:
        result: Any = self._call.failed_result or self.result
        arrays = {name: getattr(result, name) for name in result.__dataclass_fields__}
        for name, field in (_RESULTS | {"logits": "logits", "seed": "seed"}).items():
            if given and name in given and field in arrays:
                arrays[field] = given[name]
        raise row_error(failures, type(result)(**arrays))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a prepared call holds addresses, so it cannot be copied or pickled")


def fixed_call(
    sampler: Sampler, op: str, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Call[Any]:
    _columns.choice("op", op, _native.OPS)
    operation, fixed = getattr(_operations, op), {_steps.FIXED: True}
    call: Call[Any] = operation(sampler, *arguments, **options, **fixed)
    return call


def prepare(
    sampler: Sampler, op: str, arguments: tuple[Any, ...], options: dict[str, Any]
) -> PreparedCall[Any]:
    call = fixed_call(sampler, op, arguments, options)
    if "check" not in options and on_device(call.logits):
        call.checked = None
    return PreparedCall(sampler, op, call)
