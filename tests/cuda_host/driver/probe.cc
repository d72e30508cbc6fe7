/* The benchmark's own kernel on the harness, so that the benchmark can be rehearsed. */
#include "tests/cuda_host/builtins.h"

#include "tests/gpu/probe.cu"

extern "C" const harness_kernel standin_probe = {
    PROBE_NAME, sizeof(probe_params),
    [](const void *params) { plain_read(*static_cast<const probe_params *>(params)); }};
