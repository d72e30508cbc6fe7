"""torch.ops.lpsd. The GPU bundle, which has no pytest, runs this file with TORCH_DEVICE=cuda."""

import os
import unittest
from unittest import mock

import torch
import torch._inductor.config

import lpsd
import lpsd.torch

DEVICE = os.environ.get("TORCH_DEVICE", "cpu")
ROWS, VOCAB = 4, 301
NUMBERS = {"temperature": 1.5, "top_k": 50, "top_p": 0.9, "min_p": 0.01, "seed": 7, "offset": 3}
ops = torch.ops.lpsd
torch._inductor.config.cpp.vec_isa_ok = True  # its trial builds would take most of the time


def step(logits, bitmask, columns):
    # Inductor makes no CUDA graph that changes an input. A copy on the CPU would need C++ built.
    masked = logits.clone() if logits.is_cuda else logits
    ops.apply_token_bitmask(masked, bitmask)
    return ops.sample(masked, **columns)


class Operators(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(1)
        torch.compiler.reset()
        self.logits = torch.randn(ROWS, VOCAB, device=DEVICE)
        self.bitmask = torch.randint(-(2**31), 2**31, (ROWS, 10), device=DEVICE).int()
        self.columns = {
            name: torch.full((ROWS,), value, device=DEVICE) for name, value in NUMBERS.items()
        }
        self.columns["history"] = self.logits.topk(5).indices
        self.columns["presence_penalty"] = torch.tensor(2.0, device=DEVICE)

    def expect(self, tokens, logits, **options):
        """The reference is the sampler's answer on the CPU."""
        on_host = {name: v.cpu() if torch.is_tensor(v) else v for name, v in options.items()}
        self.assertEqual((tokens.device.type, tokens.dtype), (DEVICE, torch.int64))
        expected = lpsd.embedded().sample(logits.cpu(), **on_host).tokens
        self.assertEqual(tokens.tolist(), expected.tolist())

    def test_numbers_and_tensors_each_find_their_overload(self):
        more = {"bitmask": self.bitmask, "order": "hf", "draw": "race"}
        self.expect(ops.sample(self.logits), self.logits, seed=0)
        self.expect(ops.sample(self.logits, *NUMBERS.values()), self.logits, **NUMBERS)
        for options in (NUMBERS | more, self.columns | more):
            self.expect(ops.sample(self.logits, **options), self.logits, **options)
        offset = self.columns["offset"]
        self.expect(ops.sample(self.logits, offset=offset), self.logits, seed=0, offset=offset)

    def test_choosing_the_overload_reads_no_tensor(self):
        with mock.patch.object(torch.Tensor, "__repr__", return_value="") as printed:
            ops.sample(self.logits, **self.columns)
            ops.sample(self.logits, bitmask=self.bitmask, **NUMBERS)
        printed.assert_not_called()

    def test_a_failed_row_raises_on_the_host_and_is_minus_one_on_a_gpu(self):
        self.logits[2, 5] = torch.nan
        if DEVICE == "cpu":
            self.assertRaises(lpsd.RowError, ops.sample, self.logits)
        else:
            self.assertEqual((ops.sample(self.logits) == -1).tolist(), [False, False, True, False])

    def test_only_the_rows_named_are_masked(self):
        expected = self.logits.cpu().clone()
        lpsd.apply_token_bitmask(expected[2], self.bitmask[2].cpu())
        ops.apply_token_bitmask(self.logits, self.bitmask, torch.tensor([2], device=DEVICE))
        self.assertEqual(self.logits.tolist(), expected.tolist())

    def test_opcheck(self):
        sequence = torch.stack([self.logits, -self.logits], dim=1)
        learned = self.logits.clone().requires_grad_()
        for logits in (self.logits.bfloat16(), self.logits[0], sequence, sequence[:, 1], learned):
            torch.library.opcheck(ops.sample.default, (logits,), NUMBERS)
        torch.library.opcheck(ops.sample.Tensor, (self.logits,), self.columns)
        for logits in (self.logits, sequence[:, 1]):
            torch.library.opcheck(ops.apply_token_bitmask.default, (logits, self.bitmask))

    def test_one_compiled_graph_serves_every_size_and_offset(self):
        @torch.compile(fullgraph=True, dynamic=True)
        def compiled(logits, offset):
            return ops.sample(logits, 1.5, seed=7, offset=offset)

        self.expect(compiled(self.logits, 5), self.logits, temperature=1.5, seed=7, offset=5)
        with torch.compiler.set_stance("fail_on_recompile"):
            fewer = self.logits[1:].clone()
            self.expect(compiled(fewer, 6), fewer, temperature=1.5, seed=7, offset=6)

    def test_a_compiled_step(self):
        """On a GPU, this mode replays a CUDA graph from the third call on."""
        compiled = torch.compile(step, fullgraph=True, mode="reduce-overhead")
        for _ in range(4):
            self.columns["offset"] += 1
            tokens = compiled(self.logits, self.bitmask, self.columns)
            self.expect(tokens, self.logits, bitmask=self.bitmask, **self.columns)

    def test_compiled_masking_reaches_the_callers_tensor(self):
        expected = lpsd.apply_token_bitmask(self.logits.cpu().clone(), self.bitmask.cpu())
        compiled = torch.compile(lambda x, mask: ops.apply_token_bitmask(x, mask), fullgraph=True)
        compiled(self.logits, self.bitmask)
        self.assertEqual(self.logits.tolist(), expected.tolist())


if __name__ == "__main__":
    unittest.main()
