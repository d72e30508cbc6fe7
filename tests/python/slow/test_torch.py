"""torch tensors on the CPU, as data and as parameters."""

import ml_dtypes
import numpy as np
import pytest
import rows
import torch

import lpsd
from lpsd import _torch

X = rows.logits("prose", 6, 1001, np.random.default_rng(0)).astype(ml_dtypes.bfloat16).astype("f4")
ALLOWED = np.random.default_rng(1).random(X.shape) < 0.5
FORMS = {
    "float32": lambda x: x,
    "bfloat16": lambda x: x.bfloat16(),
    "float16": lambda x: x.half(),
    "float64": lambda x: x.double(),
    "transposed": lambda x: x.T.contiguous().T,
    "transposed bfloat16": lambda x: x.bfloat16().T.contiguous().T,
    "last position": lambda x: torch.stack([x * 0, x], dim=1)[:, -1],
    "requires grad": lambda x: x.requires_grad_(),
}


@pytest.mark.parametrize("form", FORMS)
def test_tensors_give_tensors_with_numpys_values(sampler, form):
    x = FORMS[form](torch.tensor(X))
    same = x.detach().float().numpy().copy()
    expected = sampler.sample(same, ALLOWED, seed=1, logprobs=3)
    for mask in (torch.tensor(ALLOWED), torch.tensor(rows.pack(ALLOWED)), ALLOWED):
        result = sampler.sample(x, mask, seed=1, logprobs=3)
        for name in ("tokens", "status", "logprob", "rank", "top_ids", "top_logprobs"):
            assert torch.equal(getattr(result, name), torch.tensor(getattr(expected, name)))
    by_the_shortcut = sampler.sample(x, torch.tensor(rows.pack(ALLOWED)), seed=1)
    assert torch.equal(by_the_shortcut.tokens, result.tokens)
    assert sampler.filter(x, top_k=4) is x
    assert torch.equal(x.float(), torch.tensor(sampler.filter(same, top_k=4)))


def test_tensors_serve_as_parameters(sampler):
    options = {
        "temperature": [0.5, 1, 0, 2, 1, 1.5],
        "top_k": [0, 5, 1, 50, 0, 9],
        "top_p": [1, 0.5, 1, 0.75, 0.875, 1],
        "seed": [1, 2, 3, -4, 5, 6],
        "offset": 3,
        "rows": [5, 4, 3, 2, 1, -1],
        "history": np.argsort(-X)[::-1, :4].tolist(),
        "repetition_penalty": 1.5,
        "bias_ids": [7, 8],
        "bias_values": [9.0, 10.0],
    }
    expected = sampler.sample(X, **options).tokens.tolist()
    tensors = {name: torch.tensor(value) for name, value in options.items()}
    assert sampler.sample(X, **tensors).tokens.tolist() == expected
    tensors["temperature"] = tensors["temperature"].bfloat16()[:, None]
    tensors["repetition_penalty"] = tensors["repetition_penalty"].bfloat16()
    tensors["top_k"] = tensors["top_k"].short()
    tensors["history"] = list(tensors["history"])
    tensors["top_p"] = list(tensors["top_p"])
    out = torch.zeros(6, dtype=torch.int32)
    result = sampler.sample(torch.tensor(X), out=out, **tensors)
    assert result.tokens is out and out.tolist() == expected and result.seed is tensors["seed"]


def test_empty_gives_a_tensor_that_outlives_the_sampler(sampler):
    x = sampler.empty((6, 1001), torch.bfloat16)
    x.copy_(torch.tensor(X))
    assert sampler.sample(x, seed=1).tokens.tolist() == sampler.sample(X, seed=1).tokens.tolist()
    assert sampler.sample(sampler.empty((0, 5), torch.half)).tokens.shape == (0,)
    sampler.close()
    assert torch.equal(x.float(), torch.tensor(X))


def test_the_kernels_two_functions_take_tensors():
    x = torch.tensor(X)
    assert lpsd.apply_token_bitmask(x, torch.tensor(rows.pack(ALLOWED))) is x
    assert torch.equal(x.isfinite(), torch.tensor(ALLOWED))
    assert torch.equal(lpsd.sample(x, 0.0), x.argmax(-1))
    x.resize_(x.numel() * 2)  # which tensor.numpy() would have forbidden


@pytest.mark.parametrize("form", ["float32", "transposed"])
def test_autograd_hears_of_a_tensor_that_was_written(form):
    sampler = lpsd.embedded()
    saved = FORMS[form](torch.tensor(X)).requires_grad_().exp()
    sampler.filter(saved, top_k=1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()

    ids = torch.zeros(6, dtype=torch.int64)
    looked_up = torch.nn.Embedding(1001, 2)(ids)
    assert sampler.sample(torch.tensor(X), out=ids, temperature=0).tokens is ids
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        looked_up.sum().backward()


def test_tensors_of_inference_mode_work_inside_it_and_after_it(sampler):
    with torch.inference_mode():
        x, shared = torch.tensor(X), sampler.empty(X.shape, torch.float32).copy_(torch.tensor(X))
        result = sampler.sample(sampler.filter(shared, top_k=1))
    assert torch.equal(result.tokens, x.argmax(-1))
    result.tokens.numpy()[:] = -7
    assert sampler.sample(sampler.filter(x, top_k=1), out=result).tokens is result.tokens
    assert torch.equal(result.tokens, x.argmax(-1))


def test_a_prepared_call_takes_new_tensors_and_tells_autograd(sampler):
    x, offset = torch.tensor(X), torch.arange(6)
    call = sampler.prepare("sample", x, seed=1, offset=offset, temperature=torch.ones(6, 1))
    padded = torch.nn.functional.pad(x.bfloat16(), (0, 23))[:4, :1001]
    expected = sampler.sample(x[:4], seed=1, offset=offset[:4]).tokens
    assert torch.equal(call(logits=padded).tokens[:4], expected)
    own = torch.zeros(4, 1, dtype=torch.int64)
    for ids, replaced in ((call().tokens, {}), (own, {"tokens": own})):
        looked_up = torch.nn.Embedding(1001, 2)(ids)
        call(4, **replaced)
        assert torch.equal(ids[:4].flatten(), expected)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            looked_up.sum().backward()
    for odd, message in ((x.to("meta"), "meta"), (x.to_sparse(), "sparse"), (x.T, "contiguous")):
        with pytest.raises(lpsd.InvalidArgument, match=message):
            call(logits=odd)


def test_the_steps_that_run_on_a_gpu_match_numpys():
    assert np.array_equal(_torch.pack_bits(torch.tensor(ALLOWED)), rows.pack(ALLOWED))
    copy = _torch.dense_copy(torch.tensor(X).double().T, np.dtype(np.float32))
    assert copy.is_contiguous() and torch.equal(copy, torch.tensor(X).T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.sample(torch.zeros(2, 3, device="meta")), "logits lies on meta"),
        (lambda s: s.sample(torch.eye(3).to_sparse()), "sparse"),
        (lambda s: s.sample(torch.zeros(3, dtype=torch.float8_e4m3fn)), "float8"),
        (lambda s: s.sample(torch.zeros(3, dtype=torch.int64)), "logits has dtype int64"),
        (lambda s: s.filter(torch.zeros(3).expand(2, 3)), "broadcast"),
    ],
)
def test_tensors_that_cannot_be_read_are_refused(call, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        call(lpsd.embedded())
