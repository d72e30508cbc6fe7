"""How many of MaskBench's real schemas compile, and how their test instances fare.

usage: maskbench.py FOLDER [COUNT [SEED]]

FOLDER is maskbench/data of github.com/guidance-ai/jsonschemabench. The sample is drawn evenly from
all its files but the handwritten and the synthesized ones. llguidance alone is measured too.
"""

import collections
import json
import random
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jsonschema
import llguidance

import lpsd

EOS = 256
TOKENS = [bytes([byte]) for byte in range(EOS)] + [b""]
MODES = ["llguidance", "lpsd", "lpsd, lenient"]

# Whether a schema accepts some tokens, and its warnings.
Compiled = tuple[Callable[[list[int]], bool], list[str]]


class Bytes:
    """The same vocabulary, as llguidance's package wants it."""

    eos_token_id = EOS
    bos_token_id = None
    tokens = (*TOKENS[:-1], b"\xff<end>")
    special_token_ids = (EOS,)

    def __call__(self, text: str | bytes) -> list[int]:
        return list(text if isinstance(text, bytes) else text.encode())


def compile_peer(tokenizer: Any, schema: Any) -> Compiled:
    text = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema))
    limits = llguidance.LLParserLimits(max_items_in_row=50_000, step_max_items=1_000_000)
    start = llguidance.LLMatcher(tokenizer, text, log_level=0, limits=limits)
    if start.is_error():
        raise lpsd.GrammarError(start.get_error())

    def accepts(ids: list[int]) -> bool:
        matcher = start.deep_copy()
        return bool(matcher.try_consume_tokens(ids) == len(ids) and matcher.is_accepting())

    return accepts, []


def compile_own(
    sampler: lpsd.Sampler, tokenizer: lpsd.Tokenizer, schema: Any, lenient: bool
) -> Compiled:
    source: dict[str, Any] = {"json_schema": schema, "lenient": lenient}
    start = sampler.constraint(tokenizer, **source)

    def accepts(ids: list[int]) -> bool:
        try:
            return sampler.constraint(tokenizer, tokens=ids, **source).accepting
        except lpsd.GrammarError:
            return False
        finally:
            start.reset()  # it keeps the compiled grammar in use

    return accepts, start.warnings


def keywords_of(errors: Any) -> Iterator[str]:
    for error in errors:
        yield from map(str, error.schema_path)
        yield from keywords_of(error.context)


def is_warned_of(schema: Any, instance: Any, warnings: list[str]) -> bool:
    """Whether each error of the instance lies under a keyword that is said not to be enforced."""
    named = {line.split()[0] for line in warnings if "is not enforced" in line}
    named |= {"then", "else"} if "if" in named else set()
    judge = jsonschema.validators.validator_for(schema)
    errors = list(judge(schema, format_checker=judge.FORMAT_CHECKER).iter_errors(instance))
    # jsonschema checks few formats without further packages.
    return all(named & {*keywords_of([e])} for e in errors) if errors else "format" in named


def property_lists(schema: Any) -> Iterator[list[str]]:
    members = (
        schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    )
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield list(schema["properties"])
    for member in members:
        yield from property_lists(member)


def in_order(value: Any, lists: list[list[str]]) -> Any:
    """Sorts each object's keys as the `properties` that has most of them does."""
    if isinstance(value, list):
        return [in_order(item, lists) for item in value]
    if not isinstance(value, dict):
        return value
    names = max(lists, key=lambda names: len(value.keys() & names), default=[])
    keys = [name for name in names if name in value] + [key for key in value if key not in names]
    return {key: in_order(value[key], lists) for key in keys}


def encoded(value: Any) -> list[int]:
    return list(json.dumps(value, ensure_ascii=False).encode())


def measure(
    name: str,
    case: Any,
    compile_schema: Callable[[Any], Compiled],
    counts: collections.Counter[str],
) -> list[str]:
    try:
        accepts, warnings = compile_schema(case["schema"])
    except lpsd.GrammarError as error:
        return [f"{name}: refused: {' '.join(str(error).split())[:200]}"]
    counts["compiled"] += 1
    notes = []
    for i, test in enumerate(case.get("tests", [])):
        kind = "valid" if test["valid"] else "invalid"
        accepted = accepts(encoded(test["data"]))
        counts[kind] += 1
        counts[f"{kind} accepted"] += accepted
        if test["valid"] and not accepted:
            accepted = accepts(encoded(in_order(test["data"], [*property_lists(case["schema"])])))
            counts["more valid accepted with keys in the schema's order"] += accepted
        if accepted and not test["valid"]:
            if is_warned_of(case["schema"], test["data"], warnings):
                continue
            counts["invalid accepted without a warning"] += 1
        if accepted != test["valid"]:
            notes.append(f"{name}: {kind} test {i} {'accepted' if accepted else 'rejected'}")
    return notes


def main(folder: str, count: str = "1000", seed: str = "0") -> None:
    paths = [p for p in sorted(Path(folder).iterdir()) if not re.match("Handw|Synth", p.name)]
    paths = random.Random(int(seed)).sample(paths, int(count))
    sampler = lpsd.embedded()
    own = sampler.tokenizer(TOKENS, eos=EOS)
    peer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Bytes()))
    compilers: list[Callable[[Any], Compiled]] = [
        lambda schema: compile_peer(peer, schema),
        lambda schema: compile_own(sampler, own, schema, lenient=False),
        lambda schema: compile_own(sampler, own, schema, lenient=True),
    ]
    counts = {mode: collections.Counter[str]() for mode in MODES}
    for path in paths:
        case = json.loads(path.read_text("utf-8"))
        tally = collections.Counter[str]()
        for mode, compiler in zip(MODES, compilers):
            # `lenient` changes nothing in a schema that compiles without it.
            if mode != MODES[-1] or not tally["compiled"]:
                tally = collections.Counter()
                for note in measure(path.name, case, compiler, tally):
                    print(f"{mode}: {note}", file=sys.stderr)
            counts[mode].update(tally)
    print(f"{len(paths)} schemas, {llguidance.get_version()}")
    for mode, tally in counts.items():
        print(f"{mode}: " + ", ".join(f"{number} {name}" for name, number in tally.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
