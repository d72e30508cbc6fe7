"""The package takes its arguments from core/batch/arguments.def, and the typed signatures agree."""

import inspect
import typing

import numpy as np
import pytest

import lpsd
from lpsd import _native, _operations, _sampler, _shortcut, _steps
from lpsd._arguments import ARGUMENTS, LISTS, VALUES
from lpsd._chains import STATEFUL

X = np.zeros((2, 8), np.float32)
general = _sampler._blocking(_operations.sample)


def typed_keywords(function):
    *parameters, rest = inspect.signature(function).parameters.values()
    (options,) = typing.get_args(eval(rest.annotation, function.__globals__))
    return {parameter.name for parameter in parameters} | options.__optional_keys__


@pytest.mark.parametrize("op", _native.OPS)
def test_each_signature_names_the_keywords_of_its_operation(op):
    positional = {"self", "logits", "bitmask"}
    assert typed_keywords(getattr(_operations, op)) - positional == _steps.KEYWORDS[op]
    assert hasattr(lpsd.Sampler, op) and hasattr(lpsd.Sampler, f"{op}_async")


def test_the_names_of_values_are_those_of_the_c_enums():
    assert ARGUMENTS["order"].choices == {"joint": 0, "hf": 1, "vllm": 2, "llamacpp": 3}
    assert LISTS["stop_ids"] == ["stop_rows", "stop_start", "stop_len"]


def plain_options():
    """A value for every column and list of `sample`, in arrays that need no conversion."""
    parts = {column for columns in LISTS.values() for column in columns}
    for name in sorted(_steps.KEYWORDS["sample"] - parts - {"constraints", "logprobs", *STATEFUL}):
        if name in LISTS:
            values = {VALUES[name]: np.ones((2, 1))} if name in VALUES else {}
            columns = dict(zip(LISTS[name], ([1, 0], [0, 0], [1, 0])))
            yield (
                {name: np.array([[0], [1]])} | values | {k: np.array(v) for k, v in columns.items()}
            )
        elif name in ARGUMENTS and ARGUMENTS[name].is_column:
            yield {name: np.array([1, 1])}


@pytest.mark.parametrize("options", list(plain_options()), ids=lambda options: next(iter(options)))
def test_every_column_and_list_takes_the_shortcut(options):
    sampler, options = lpsd.embedded(), {"seed": 1, "check": False} | options
    short, expected = _shortcut.sample(sampler, (X,), options), general(sampler, X, **options)
    assert short.tokens.tolist() == expected.tokens.tolist()
    assert short.status.tolist() == expected.status.tolist()
