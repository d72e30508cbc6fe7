"""The slow suite: a real model's seeded outputs under each kind of constraint end, and parse."""

import json
import re

import jsonschema
import torch
import transformers as hf
from grammars import PERSON, TOOLS

MODEL = "distilbert/distilgpt2"
STEPS = 200
SEEDS = 2
PARAMETERS = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
TAG = {"begin": " the<f>", "schema": PERSON, "end": "</f>"}
TAGS = {"type": "triggered_tags", "triggers": [" the"], "tags": [TAG], "stop_after_first": True}


def is_person(text):
    jsonschema.validate(json.loads(text), PERSON)


def is_call(pattern, key="arguments"):
    def check(text):
        call = json.loads(re.fullmatch(pattern, text, re.DOTALL)[1])
        jsonschema.validate(call[key], PARAMETERS[call["name"]])

    return check


def matches(pattern, then=lambda part: None):
    return lambda text: then(re.fullmatch(pattern, text, re.DOTALL)[1])


def calling(format):
    return {
        "tools": TOOLS,
        "tool_format": format,
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }


def test_outputs_end_and_parse(embedded):
    torch.set_num_threads(1)
    source = hf.AutoTokenizer.from_pretrained(MODEL)
    model = hf.AutoModelForCausalLM.from_pretrained(MODEL)
    cases = SEEDS * [
        ({"json_schema": {"name": "person", "schema": PERSON}}, is_person),
        ({"json_schema": PERSON, "after": source.encode(".")}, matches(r".*?\.(\{.*)", is_person)),
        ({"choice": [" Paris", " Rome", " Roman"]}, matches(" (Paris|Rome|Roman)")),
        ({"gbnf": 'root ::= (" " [a-z]{1,8}){2,4} "."'}, matches(r"( [a-z]{1,8}){2,4}\.")),
        ({"structural_tag": {"format": TAGS}}, matches(".* the<f>(.*)</f>", is_person)),
        (calling("json"), is_call("(.*)")),
        (calling("hermes"), is_call("<tool_call>\n(.*)\n</tool_call>")),
        (calling("llama3"), is_call("(.*)", "parameters")),
        (calling("mistral"), is_call(r"\[TOOL_CALLS\] ?\[(.*)\]")),
    ]
    tokenizer = embedded.tokenizer(source)
    constraints = [
        embedded.constraint(tokenizer, max_whitespace=8, **grammar) for grammar, _ in cases
    ]
    ids = torch.tensor([source.encode("Here is what I know about one of")] * len(cases))
    outputs, past = [], None
    while not all(c.done for c in constraints):
        assert len(outputs) < STEPS, source.batch_decode(torch.cat(outputs, 1))
        with torch.no_grad():
            step = model(ids, past_key_values=past)
        logits, past = step.logits[:, -1].numpy(), step.past_key_values
        drawn = embedded.sample(
            logits, constraints=constraints, seed=1, offset=len(outputs), temperature=0.7
        )
        ids = torch.tensor(drawn.tokens, dtype=torch.long)[:, None]
        outputs.append(ids)
    for row, (_, check) in zip(torch.cat(outputs, 1), cases):
        check(source.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False))
