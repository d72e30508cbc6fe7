/* What the leader does in shared memory: running sums, and a short list of tokens in rank order.
 * All of its threads call each function together. */
#ifndef LPSD_CUDA_LIST_CUH
#define LPSD_CUDA_LIST_CUH

#include "kernels/cuda/device/cluster.cuh"

/* Up to this length, the quickest sort has each thread count the entries above its own. */
constexpr uint32_t SHORT_LIST = 256;

/* Turns values that any thread has just written into running sums. */
NOINLINE void sums_accumulate(uint64_t *sums, uint32_t count)
{
    __syncthreads();
    if (threadIdx.x < WARP) {
        uint32_t share = (count + WARP - 1) / WARP | 1; /* odd, to spread over the banks */
        uint32_t begin = lane() * share;
        uint32_t end = smaller(begin + share, count);
        uint64_t sum = 0;
        for (uint32_t i = begin; i < end; i++)
            sum += sums[i];
        shared().lane_sums[lane()] = sum;
        __syncwarp();

        sum = 0;
        for (uint32_t other = 0; begin < end && other < lane(); other++)
            sum += shared().lane_sums[other];
        for (uint32_t i = begin; i < end; i++)
            sums[i] = sum += sums[i];
    }
    __syncthreads();
}

/* The first index whose running sum exceeds `target`, or `count`. */
static INLINE uint32_t sums_search(const uint64_t *sums, uint32_t count, uint64_t target)
{
    uint32_t begin = 0;
    while (begin < count) {
        uint32_t middle = (begin + count) / 2;
        if (sums[middle] > target)
            count = middle;
        else
            begin = middle + 1;
    }
    return begin;
}

static INLINE uint64_t sums_before(const uint64_t *sums, uint32_t index)
{
    return index > 0 ? sums[index - 1] : 0;
}

/* Adds up the cluster's histograms after a pass, as running sums. */
NOINLINE void bins_merge(uint32_t count)
{
    Shared &s = shared();
    for (uint32_t bin = threadIdx.x; bin < count; bin += blockDim.x) {
        uint64_t sum = 0;
        for (uint32_t rank = 0; rank < cluster_blocks(); rank++) {
            const Shared &block = *cluster_map(&s, rank);
            sum += (uint64_t)block.bins_high[bin] << 32 | block.bins_low[bin];
        }
        s.sums[bin] = sum;
    }
    sums_accumulate(s.sums, count);
}

static INLINE void list_sort_short(uint32_t length)
{
    uint64_t *list = shared().list;
    uint32_t own = threadIdx.x;
    uint64_t key = 0;
    uint32_t place = 0;
    if (own < length) {
        key = list[own];
        for (uint32_t i = 0; i < length; i++)
            place += list[i] > key || (list[i] == key && i < own);
    }
    __syncthreads();
    if (own < length)
        list[place] = key;
    __syncthreads();
}

/* A bitonic network in which every comparison points the same way, so that it needs no padding. */
static INLINE void list_sort_long(uint32_t length)
{
    uint64_t *list = shared().list;
    __syncthreads();
    for (uint32_t run = 1; run < length; run *= 2) {
        for (uint32_t distance = run; distance > 0; distance /= 2) {
            uint32_t flip = distance == run ? 2 * run - 1 : distance;
            for (uint32_t i = threadIdx.x; i < length; i += blockDim.x) {
                uint32_t other = i ^ flip;
                if (other > i && other < length && list[other] > list[i]) {
                    uint64_t key = list[i];
                    list[i] = list[other];
                    list[other] = key;
                }
            }
            __syncthreads();
        }
    }
}

/* Descending. Keys may repeat. */
NOINLINE void list_sort()
{
    uint32_t length = shared().list_length;
    if (length <= smaller<uint32_t>(SHORT_LIST, blockDim.x))
        list_sort_short(length);
    else
        list_sort_long(length);
}

/* Fills list_sums. The list must have been written before the last barrier. */
static INLINE void list_weigh()
{
    Shared &s = shared();
    for (uint32_t i = threadIdx.x; i < s.list_length; i += blockDim.x)
        s.list_sums[i] = value_weigh(key_value(s.list[i]));
    sums_accumulate(s.list_sums, s.list_length);
}

/* Lists the tokens with keys in [low, high]. If there are too many, the list is left empty. */
static INLINE void list_collect(uint64_t low, uint64_t high = KEY_NONE)
{
    Shared &s = shared();
    cluster_run_range(PASS_COLLECT, low, high);
    once([&] {
        bool fits = s.list_length <= LIST_SIZE;
        s.listed_from = fits && s.pass.high == KEY_NONE ? s.pass.low : KEY_NONE;
        s.list_length = fits ? s.list_length : 0;
    });
    list_sort();
    list_weigh();
}

static INLINE bool list_covers(uint64_t cut)
{
    return shared().listed_from <= cut;
}

/* How many of the listed tokens a cut keeps. */
static INLINE uint32_t list_kept(uint64_t cut)
{
    return keys_above(shared().list, shared().list_length, cut - 1);
}

#endif
