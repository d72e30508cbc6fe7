"""lpsd.torch.logprobs gives the sampler's bits, and the gradient that torch's own softmax gives."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import rows
import torch

import lpsd
import lpsd.torch

VOCAB = 1500  # more ids than one call scores
X = torch.tensor(rows.logits("flat", 6, VOCAB, np.random.default_rng(0))).view(2, 3, VOCAB)
HEAT = torch.tensor([[0.7], [1.3]])
UPSTREAM = torch.arange(-2.0, 4).view(2, 3)


def gradient(function, x=X):
    leaf = x.clone().requires_grad_()
    found = function(leaf)
    found.backward(UPSTREAM)
    return found.detach(), leaf.grad


def by_torch(tokens, allowed, added=0):
    def function(x):
        scaled = ((x.double() + added) / HEAT[..., None]).masked_fill(~allowed, -torch.inf)
        return scaled.log_softmax(-1).gather(-1, tokens[..., None])[..., 0].float()

    return gradient(function)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "options", [{}, {"bias": {7: 3.0}, "history": [7, 9], "presence_penalty": 1}]
)
def test_over_the_kept_set(sampler, dtype, options):
    x, asked = X.to(dtype), {"kept": VOCAB, "logprobs": 0, "logprobs_mode": "processed"}
    r = sampler.sample(x, temperature=HEAT.expand(2, 3), top_p=0.97, seed=1, **asked, **options)
    assert r.kept_count.max() > 1024
    arguments = r.tokens, r.kept_ids, HEAT
    found, grad = gradient(
        lambda x: lpsd.torch.logprobs(x, *arguments, sampler=sampler, **options), x
    )
    assert torch.equal(found, r.logprob) and grad.dtype == dtype

    allowed = (r.kept_ids[..., None] == torch.arange(VOCAB)).any(-2)
    added = x.float() - X
    if options:
        added[..., [7, 9]] += torch.tensor([2.0, -1.0])
    tolerance = 1e-4 if dtype == torch.float32 else 1e-2
    assert torch.allclose(grad.float(), by_torch(r.tokens, allowed, added)[1], tolerance, 1e-8)
    assert not grad[~allowed].any()


@pytest.mark.parametrize("names", [(), ("bitmask",), ("valid_vocab",), ("bitmask", "bad_words")])
def test_over_the_whole_row(names):
    mask, tokens = (
        torch.rand(X.shape, generator=torch.manual_seed(0)) < 0.5,
        torch.arange(6).view(2, 3),
    )
    mask[..., :6] = True
    given = {"bitmask": mask, "valid_vocab": 900, "bad_words": [[6]]}
    allows = {"bitmask": mask, "valid_vocab": torch.arange(VOCAB) < 900}
    allows["bad_words"] = torch.arange(VOCAB) != 6
    allowed = torch.ones_like(mask)
    for name in names:
        allowed &= allows[name]
    options = {name: given[name] for name in names}
    found = gradient(lambda x: lpsd.torch.logprobs(x, tokens, temperature=HEAT, **options))
    for ours, theirs in zip(found, by_torch(tokens, allowed)):
        assert torch.allclose(ours, theirs, 1e-4, 1e-8)


@pytest.mark.parametrize("kept", [None, torch.tensor([1, 2, -1]).expand(2, 3, 3)])
def test_padding_and_banned_tokens_have_no_gradient(kept):
    x, tokens = X.clone(), torch.tensor([[1, -100, 2], [VOCAB, -1, 1]])
    x[0, 1] = torch.nan
    found, grad = gradient(lambda x: lpsd.torch.logprobs(x, tokens, kept, temperature=0), x)
    assert found[:, 1].tolist() == [0, 0] and found[1, 0] == -torch.inf
    assert grad.any(-1).tolist() == [[True, False, False], [False, False, True]]
    assert grad.isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_p": 0.9}, "kept_ids as allowed_ids"),
        ({"repetition_penalty": 1.1}, "takes no repetition_penalty"),
        ({"token_ids": [1, 2]}, r"token_ids has shape \(2,\)"),
        ({"allowed_ids": [[1], [2]]}, r"allowed_ids has shape \(2, 1\)"),
        ({"temperature": [1, 1, 1]}, r"temperature has shape \(3,\)"),
        ({"logits": X.numpy()}, "expected a tensor"),
    ],
)
def test_what_it_cannot_differentiate_is_refused(options, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        lpsd.torch.logprobs(**{"logits": X, "token_ids": X.argmax(-1)} | options)


def test_the_example_learns():
    names = runpy.run_path(str(Path(__file__).parents[3] / "examples/policy_gradient.py"))
    assert names["reward"].mean() > 0.9
