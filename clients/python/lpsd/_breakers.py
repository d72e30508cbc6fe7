"""DRY's sequence breakers, from strings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ._columns import is_list
from ._errors import refusal

Encoder = Callable[[str], list[int]]

DEFAULT_STRINGS = ("\n", ":", '"', "*")  # llama.cpp's


def _encode_inside(tokenizer: Any, text: str) -> list[int]:
    """The ids of text in the middle of a line, where a tokenizer adds no leading space."""
    anchor, both = (tokenizer.encode(s, add_special_tokens=False).ids for s in ("\n", "\n" + text))
    if both[: len(anchor)] == anchor:
        return list(both[len(anchor) :])
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def _encode_greedily(ids: dict[bytes, int], text: str) -> list[int]:
    """The longest token each time, or nothing if the tokens cannot spell the text."""
    rest, found = text.encode(), []
    while rest:
        size = next((n for n in range(len(rest), 0, -1) if rest[:n] in ids), 0)
        if not size:
            return []
        found.append(ids[rest[:size]])
        rest = rest[size:]
    return found


def _vocabulary(tokenizer: Any) -> tuple[Sequence[str], Encoder]:
    """Each token's text, and a function that spells text."""
    if is_list(tokenizer) and all(isinstance(t, bytes) or t is None for t in tokenizer):
        texts = [(token or b"").decode(errors="replace") for token in tokenizer]
        ids = {token: i for i, token in enumerate(tokenizer) if token}
        return texts, functools.partial(_encode_greedily, ids)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "decode_batch"):
        expected = "a tokenizer of the tokenizers or transformers package, or each token's bytes"
        raise refusal("tokenizer", tokenizer, expected)
    alone = [[token] for token in range(max(backend.get_vocab().values(), default=-1) + 1)]
    texts = backend.decode_batch(alone, skip_special_tokens=False)
    return texts, functools.partial(_encode_inside, backend)


def dry_breakers(tokenizer: Any, strings: Iterable[str] = DEFAULT_STRINGS) -> list[tuple[int, ...]]:
    """The `dry_breakers` that stand for these strings, by llama.cpp's rule and with its defaults.

    A token whose text holds a string is a breaker. So is a token that ends in the start of one,
    followed by the tokens of the rest. This reads the whole vocabulary, so keep the result.
    """
    wanted = [strings] if isinstance(strings, str) else list(strings)
    if not all(isinstance(string, str) and string for string in wanted):
        raise refusal("strings", strings, "strings that are not empty")
    texts, encode = _vocabulary(tokenizer)
    found: set[tuple[int, ...]] = set()
    for string in wanted:
        found.update((token,) for token, text in enumerate(texts) if string in text)
        for cut in range(1, len(string)):
            head, tail = string[:cut], encode(string[cut:])
            heads = (
                i for i, text in enumerate(texts) if text.endswith(head) and string not in text
            )
            found.update((token, *tail) for token in heads if tail)
        # A token that holds only some bytes of a character has no text to compare.
        if not string.isascii() and (whole := encode(string)):
            found.add(tuple(whole))
    return sorted(found)
