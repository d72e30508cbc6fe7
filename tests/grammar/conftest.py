import pytest
import vocabularies

import lpsd


@pytest.fixture(scope="session")
def embedded():
    """For what does not depend on the way to the worker."""
    with lpsd.embedded() as opened:
        yield opened


@pytest.fixture
def byte_tokenizer(sampler):
    return sampler.tokenizer(vocabularies.BYTES, eos=vocabularies.BYTE_EOS)


@pytest.fixture(scope="session")
def on_bytes(embedded):
    """Opens a constraint on the vocabulary of bytes."""
    tokenizer = embedded.tokenizer(vocabularies.BYTES, eos=vocabularies.BYTE_EOS)
    return lambda **grammar: embedded.constraint(tokenizer, **grammar)
