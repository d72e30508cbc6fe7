/* The random numbers: Philox4x32-10, a pure function of a key and a counter. Frozen. */
#ifndef LPSD_RNG_H
#define LPSD_RNG_H

#include "core/base/portable.h"

/* A drafter may share the target's seed, so each use has numbers of its own. */
enum rng_purpose {
    RNG_DRAW,
    RNG_ACCEPT,
    RNG_RESIDUAL,
    RNG_RACE_GROUP,
    RNG_RACE_LEADER,
    RNG_RACE_TOKEN,
    RNG_XTC
};

#define PHILOX_ROUNDS 10
#define PHILOX_LEFT 0xD2511F53U
#define PHILOX_RIGHT 0xCD9E8D57U
#define PHILOX_STEP0 0x9E3779B9U
#define PHILOX_STEP1 0xBB67AE85U

PORTABLE void philox4x32(uint32_t words[4], uint32_t key0, uint32_t key1)
{
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        uint64_t left = (uint64_t)PHILOX_LEFT * words[0];
        uint64_t right = (uint64_t)PHILOX_RIGHT * words[2];
        words[0] = (uint32_t)(right >> 32) ^ words[1] ^ key0;
        words[1] = (uint32_t)right;
        words[2] = (uint32_t)(left >> 32) ^ words[3] ^ key1;
        words[3] = (uint32_t)left;
        key0 += PHILOX_STEP0;
        key1 += PHILOX_STEP1;
    }
}

PORTABLE uint64_t rng_bits(uint64_t seed, uint64_t offset, uint32_t stream,
                           enum rng_purpose purpose)
{
    uint32_t words[4] = {(uint32_t)offset, (uint32_t)(offset >> 32), stream, (uint32_t)purpose};
    philox4x32(words, (uint32_t)seed, (uint32_t)(seed >> 32));
    return words[0] | (uint64_t)words[1] << 32;
}

/* The token drawn is the first kept one, in id order, whose running weight exceeds this. */
PORTABLE uint64_t draw_target(uint64_t random, uint64_t total)
{
    return multiply_high(random, total);
}

#endif
