"""A grammar of each kind for the soak, with a regex that its outputs must match."""

import re

EOS = 256
TOKEN_BYTES = [bytes([byte]) for byte in range(256)] + [b""]


def grammars(number):
    """Pairs of a constraint's arguments and that regex. Each `number` gives other grammars."""
    word = f"{number}-[a-z]{{2,5}}"
    text = {"type": "string", "pattern": f"^{word}$"}
    schema = {
        "type": "object",
        "properties": {"a": {"oneOf": [text, {"type": "null"}]}},
        "required": ["a"],
        "additionalProperties": False,
    }
    instance = rf'\{{\s*"a"\s*:\s*("{word}"|null)\s*\}}'
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    call = re.escape('<tool_call>\n{"name": "f", "arguments": ') + instance + r"\}\n</tool_call>"
    tag = {"type": "tag", "begin": "<a>", "content": {"type": "regex", "pattern": word}, "end": "."}
    return [
        ({"regex": word}, word),
        ({"regex": word, "after": [ord(">")]}, f"[^>]*>{word}"),
        ({"choice": [f"yes {number}", "no"]}, f"yes {number}|no"),
        ({"gbnf": f'root ::= "{number}-" [a-z]{{2,5}}'}, word),
        ({"lark": f"start: /{word}/"}, word),
        ({"json_schema": schema, "max_whitespace": 2}, instance),
        ({"structural_tag": {"format": tag}}, rf"<a>{word}\."),
        ({"tools": tools, "tool_format": "hermes", "tool_choice": "f", "max_whitespace": 0}, call),
    ]
