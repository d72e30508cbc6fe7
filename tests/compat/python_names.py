"""Prints, as JSON, the public names of the lpsd package that Python finds. Each has a list of its
parameters, as [name, position or null, default or null], which is empty unless it is callable."""

import ast
import dataclasses
import enum
import inspect
import json
import typing
from pathlib import Path

import lpsd


def keywords(function, parameter):
    """The keys of the TypedDict that `**parameter` unpacks."""
    try:
        hint = eval(parameter.annotation, inspect.unwrap(function).__globals__)
        return sorted(typing.get_args(hint)[0].__annotations__)
    except (AttributeError, IndexError, TypeError):
        return []


def parameters(function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        default = None if each.default is each.empty else repr(each.default)
        if each.kind is each.VAR_KEYWORD:
            yield from ([name, None, "optional"] for name in keywords(function, each))
        elif each.kind is not each.VAR_POSITIONAL:
            yield [each.name, None if each.kind is each.KEYWORD_ONLY else position, default]


def members(name, owner):
    for base in owner.__mro__[1:]:
        if not base.__name__.startswith("_"):
            yield f"{name} is a {base.__name__}", []
    if issubclass(owner, enum.Enum):
        yield from ((f"{name}.{each.name} = {each.value}", []) for each in owner)
        return
    if dataclasses.is_dataclass(owner):
        yield from ((f"{name}.{field.name}", []) for field in dataclasses.fields(owner))
    for member, value in inspect.getmembers(owner):
        if member.startswith("__") and inspect.isfunction(value):
            yield f"{name}.{member}", []
        elif not member.startswith("_"):
            yield f"{name}.{member}", list(parameters(value)) if inspect.isfunction(value) else []


def adapter():
    """The source is read and not imported, since the adapter needs PyTorch."""
    tree = ast.parse(Path(lpsd.__file__).with_name("transformers.py").read_text())
    (given,) = (node.args for node in tree.body if getattr(node, "name", "") == "generate")
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    positions = [*range(len(given.args)), *[None] * len(given.kwonlyargs)]
    for each, position, default in zip(
        given.args + given.kwonlyargs, positions, defaults + given.kw_defaults, strict=True
    ):
        yield [each.arg, position, default and ast.unparse(default)]


def names():
    for name in lpsd.__all__:
        value = getattr(lpsd, name)
        yield name, list(parameters(value)) if inspect.isfunction(value) else []
        if inspect.isclass(value):
            yield from members(name, value)
    yield "transformers.generate", list(adapter())


if __name__ == "__main__":
    print(json.dumps(dict(names())))
