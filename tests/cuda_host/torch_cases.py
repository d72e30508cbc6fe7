"""The Python package on PyTorch's CUDA tensors, for the GPU bundle, which has no pytest.

A daemon must listen at $LPSD_SOCKET. TORCH_DEVICE=cpu rehearses the cases that need no stream.
"""

import gc
import os
import unittest

import torch

import lpsd

DEVICE = os.environ.get("TORCH_DEVICE", "cuda")
ROWS, VOCAB = 6, 4099
OPTIONS = {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "order": "hf", "seed": 7}
SERVER = {
    "slots": torch.arange(ROWS).flip(0),
    "seed": torch.arange(ROWS),
    "temperature": torch.linspace(0, 1.5, ROWS),
    "typical_p": torch.linspace(0.5, 1, ROWS),
    "presence_penalty": torch.linspace(0, 2, ROWS),
    "dry_multiplier": torch.linspace(0, 1, ROWS),
    "draw": "race",
    "error_token": 0,
    "logprobs": 2,
    "kept": 4,
    "entropy": True,
}
DELAY_CYCLES = 200_000_000
needs_cuda = unittest.skipIf(DEVICE == "cpu", "streams and graphs need PyTorch on a GPU")


def moved(value):
    return value.to(DEVICE) if isinstance(value, torch.Tensor) else value


class Cases:
    """What must hold embedded and connected alike. The reference is the CPU's answer."""

    def setUp(self):
        torch.manual_seed(1)
        self.cpu = lpsd.embedded()
        self.sampler = self.open()
        self.addCleanup(self.cpu.close)
        self.addCleanup(self.sampler.close)
        self.logits = torch.randn(ROWS, VOCAB) * 2
        self.bitmask = torch.randint(-(2**31), 2**31, (ROWS, (VOCAB + 31) // 32)).int()

    def expect(self, found, expected):
        self.assertEqual(found.device.type, DEVICE)
        self.assertEqual(found.tolist(), expected.tolist())

    def expect_tokens(self, found, logits=None, **options):
        logits = self.logits if logits is None else logits
        self.expect(found, self.cpu.sample(logits, **(OPTIONS | options)).tokens)

    def test_dtypes_and_masks_on_either_side(self):
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            for bitmask in (self.bitmask, moved(self.bitmask)):
                logits = self.logits.to(dtype)
                result = self.sampler.sample(moved(logits), bitmask, **OPTIONS)
                self.expect_tokens(result.tokens, logits, bitmask=self.bitmask)

    def test_the_samplers_own_buffer(self):
        buffer = self.sampler.empty((ROWS, VOCAB), torch.float32, device=DEVICE)
        buffer.copy_(self.logits)
        self.expect_tokens(self.sampler.sample(buffer, **OPTIONS).tokens)

    def test_the_last_position_of_a_sequence(self):
        sequence = moved(torch.stack([-self.logits, self.logits], dim=1))
        self.expect_tokens(self.sampler.sample(sequence[:, -1], **OPTIONS).tokens)

    def test_parameters_in_tensors(self):
        options = OPTIONS | {
            "temperature": torch.linspace(0, 1.5, ROWS),
            "top_k": torch.arange(ROWS) * 9,
            "seed": torch.arange(ROWS) + 3,
            "history": self.logits.topk(5).indices.int(),
            "repetition_penalty": torch.full((ROWS,), 1.4),
        }
        on_device = {name: moved(value) for name, value in options.items()}
        self.expect_tokens(self.sampler.sample(moved(self.logits), **on_device).tokens, **options)

    def test_a_servers_prepared_step(self):
        options = SERVER | {"history": self.logits.topk(5).indices.int()}
        on_device = {name: moved(value) for name, value in options.items()}
        logits = moved(self.logits)
        self.sampler.warm_up(logits.device)
        size = self.sampler.workspace_size("sample", logits, **on_device)
        workspace = torch.empty(size // 2, dtype=torch.uint8, device=DEVICE)
        call = self.sampler.prepare("sample", logits, workspace=workspace, **on_device)
        for step in (self.logits, self.logits.flip(1)):
            found, expected = call(logits=moved(step)), self.cpu.sample(step, **options)
            for name in ("tokens", "logprob", "top_ids", "kept_ids", "kept_count", "entropy"):
                self.expect(getattr(found, name), getattr(expected, name))

    def test_ragged_drafts(self):
        fed = self.logits.argmax(1).roll(1)
        options = {"cu_rows": torch.tensor([0, 1, 4, ROWS]), "max_drafts": 2, "draw": "race"}
        options |= {"temperature": 0.3, "seed": 7}
        on_device = {name: moved(value) for name, value in options.items()}
        found = self.sampler.verify(moved(self.logits), moved(fed), **on_device)
        self.expect(found.tokens, self.cpu.verify(self.logits, fed, **options).tokens)

    def test_log_probabilities(self):
        found = self.sampler.sample(moved(self.logits), logprobs=4, **OPTIONS)
        expected = self.cpu.sample(self.logits, logprobs=4, **OPTIONS)
        for name in ("logprob", "rank", "top_ids", "top_logprobs"):
            self.expect(getattr(found, name), getattr(expected, name))

    def test_work_in_place(self):
        found = moved(self.logits.clone())
        self.sampler.filter(found, top_p=0.7)
        self.sampler.apply_token_bitmask(found, moved(self.bitmask))
        self.cpu.apply_token_bitmask(self.cpu.filter(self.logits, top_p=0.7), self.bitmask)
        self.expect(found, self.logits)

    def test_a_bad_row_fails_alone(self):
        self.logits[2, 5] = torch.nan
        with self.assertRaises(lpsd.RowError) as caught:
            self.sampler.sample(moved(self.logits), **OPTIONS)
        self.expect_tokens(caught.exception.result.tokens, check=False)

    @needs_cuda
    def test_a_side_stream_that_is_still_busy(self):
        source, late = moved(self.logits), torch.zeros(ROWS, VOCAB, device=DEVICE)
        self.sampler.sample(late, **OPTIONS)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(DELAY_CYCLES)
            late.copy_(source)
            self.expect_tokens(self.sampler.sample(late, check=False, **OPTIONS).tokens)


class Connected(Cases, unittest.TestCase):
    open = staticmethod(lpsd.connect)


class Embedded(Cases, unittest.TestCase):
    open = staticmethod(lpsd.embedded)

    def test_the_plain_functions(self):
        found = moved(self.logits.clone())
        lpsd.apply_token_bitmask(found, moved(self.bitmask))
        self.expect_tokens(
            lpsd.sample(found, 0.8, 50, 0.9, seed=7), bitmask=self.bitmask, order="joint"
        )

    @needs_cuda
    def test_the_host_does_not_wait(self):
        logits = moved(self.logits)
        self.sampler.sample(logits, check=False, **OPTIONS)
        torch.cuda._sleep(DELAY_CYCLES)
        tokens = self.sampler.sample(logits, check=False, **OPTIONS).tokens
        self.assertFalse(torch.cuda.current_stream().query())
        self.expect_tokens(tokens)

    @needs_cuda
    def test_a_named_stream_waits_for_torchs_and_keeps_its_logits(self):
        source, side = moved(self.logits), torch.cuda.Stream()
        options = OPTIONS | {"cuda_stream": side, "check": False}
        self.sampler.sample(source, **options)
        with torch.cuda.stream(side):
            torch.cuda._sleep(2 * DELAY_CYCLES)
        torch.cuda._sleep(DELAY_CYCLES)
        tokens = self.sampler.sample(source.clone(), **options).tokens
        torch.zeros_like(source)  # the allocator would give it the clone's memory
        side.synchronize()
        self.expect_tokens(tokens)

    @needs_cuda
    def test_a_prepared_call_in_a_graph_while_garbage_is_collected(self):
        penalties = {"history": self.logits.topk(5).indices.int(), "presence_penalty": 2.0}
        logits, offset = moved(self.logits), torch.zeros(ROWS, dtype=torch.int64, device=DEVICE)
        options = OPTIONS | {name: moved(value) for name, value in penalties.items()}
        size = self.sampler.workspace_size("sample", logits, **options)
        workspace = torch.empty(size, dtype=torch.uint8, device=DEVICE)
        call = self.sampler.prepare("sample", logits, offset=offset, workspace=workspace, **options)
        garbage = [self.sampler.empty(4, torch.float32, device=DEVICE)]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            garbage.clear()
            gc.collect()
            call(logits=logits.clone())
            offset += 1
        for step in range(4):
            graph.replay()
            self.expect_tokens(call.result.tokens, offset=step, **penalties)

    @needs_cuda
    def test_a_graph(self):
        history = self.logits.topk(5).indices.int()
        for penalties in ({}, {"history": history, "presence_penalty": 2.0}):
            logits, offset = moved(self.logits), torch.zeros(ROWS, dtype=torch.int64, device=DEVICE)
            options = OPTIONS | {name: moved(value) for name, value in penalties.items()}
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                tokens = self.sampler.sample(logits, offset=offset, check=False, **options).tokens
                offset += 1
            for step in range(4):
                graph.replay()
                self.expect_tokens(tokens, offset=step, **penalties)


if __name__ == "__main__":
    unittest.main()
