# The rarer samplers beside llama.cpp's and transformers' own.

SLOW_TESTS += test-peers
.PHONY: test-peers
test-peers: $(PYTHON_PACKAGE) $(GPT2_GGUF) peers-env
	@LPSD_GPT2_GGUF=$(GPT2_GGUF) $(PEERS_PYTHON) -m pytest tests/peers $(PYTEST_FLAGS)
