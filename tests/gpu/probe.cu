/* The lower bound for any sampler: a kernel that reads memory and does nothing with it. */
#include "tests/gpu/probe.h"

extern "C" __global__ void plain_read(const struct probe_params params)
{
    const uint4 *data = static_cast<const uint4 *>(params.data);
    const size_t step = (size_t)gridDim.x * blockDim.x;
    unsigned bits = 0;
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < params.vectors; i += step) {
        const uint4 vector = data[i];
        bits ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
    }
    /* Hardly ever true, but the compiler cannot know, and so keeps the loads. */
    if (bits == 0x9e3779b9U)
        *params.sink = bits;
}
