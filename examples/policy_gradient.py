"""REINFORCE with top-p sampling, on a policy small enough to read: it learns to count.

    python examples/policy_gradient.py

The trainer normalises over the tokens that the sampler kept. So it differentiates the very
distribution that drew the text, and before an update its log-probabilities are the sampler's bits.
"""

import torch

import lpsd
import lpsd.torch

VOCAB, BATCH, LENGTH, TEMPERATURE = 10, 64, 8, 0.8

torch.manual_seed(0)
sampler = lpsd.embedded()
policy = torch.nn.Embedding(VOCAB, VOCAB)  # the next token's logits, from the last token
torch.nn.init.normal_(policy.weight, std=0.1)
optimizer = torch.optim.Adam(policy.parameters(), lr=0.05)

for step in range(61):
    texts, draws = [torch.randint(VOCAB, (BATCH,))], []
    with torch.no_grad():
        for offset in range(LENGTH):
            drawn = sampler.sample(
                policy(texts[-1]),
                temperature=TEMPERATURE,
                top_p=0.95,
                seed=step,
                offset=offset,
                kept=VOCAB,
                logprobs=0,
                logprobs_mode="processed",
            )
            texts.append(drawn.tokens)
            draws.append(drawn)
    before, tokens = torch.stack(texts[:-1]), torch.stack(texts[1:])
    reward = (tokens == (before + 1) % VOCAB).float()

    kept = torch.stack([drawn.kept_ids for drawn in draws])
    logprobs = lpsd.torch.logprobs(policy(before), tokens, kept, TEMPERATURE)
    assert torch.equal(logprobs, torch.stack([drawn.logprob for drawn in draws]))

    optimizer.zero_grad()
    (-(reward - reward.mean()) * logprobs).mean().backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step}: {reward.mean():.0%} of the tokens count on")
