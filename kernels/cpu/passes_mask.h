/* The passes that a bitmask drives. Part of passes.c. */
#ifndef LPSD_CPU_PASSES_MASK_H
#define LPSD_CPU_PASSES_MASK_H

#include "kernels/cpu/vec/vec.h"
#include "kernels/cpu/view.h"

/* A mask is listed this many words at a time. */
#define LISTED_WORDS 256

/* Copies the words that are not 0, with their places, and returns how many. */
static inline uint32_t words_in_use(const uint32_t *mask, uint32_t from, uint32_t to,
                                    uint32_t *words, uint32_t *places)
{
    uint32_t count = 0;
    for (; from + LANES <= to; from += LANES) {
        vec next = vec_load(mask + from);
        uint32_t bits = ivec_nonzero_bits(vec_bits(next));
        vec_store(words + count, vec_compress(next, bits));
        vec_store(places + count, vec_compress(vec_indices(from), bits));
        count += (uint32_t)__builtin_popcount(bits);
    }
    for (; from < to; from++, count++) {
        words[count] = mask[from];
        places[count] = from;
    }
    return count;
}

static uint32_t mask_list(const uint32_t *mask, uint32_t len, uint32_t most, uint32_t *ids)
{
    uint32_t count = 0;
    for (uint32_t from = 0, end = mask_words(len); from < end; from += LISTED_WORDS) {
        uint32_t words[LISTED_WORDS + LANES];
        uint32_t places[LISTED_WORDS + LANES];
        uint32_t used = words_in_use(mask, from, min_u32(end, from + LISTED_WORDS), words, places);
        /* A dense mask shows itself early, by allowing over one token in 8 so far. */
        uint32_t room = min_u32(most, from * 4 + LISTED_WORDS * 4);
        for (uint32_t i = 0; i < used; i++) {
            uint64_t bits = words[i];
            uint32_t next = count + (uint32_t)__builtin_popcountll(bits);
            if (next > room)
                return TOO_MANY;
            list_bits(bits, places[i] * 32, 2, ids + count);
            count = next;
        }
    }
    while (count > 0 && ids[count - 1] >= len)
        count--;
    return count;
}

/* Defines a function that bans up to 32 logits of one width, in a form that compilers vectorise. */
#define DEFINE_BAN_WORD(name, element)                                             \
    SPECIALISED void name(element x[], uint32_t len, uint32_t word, uint32_t bits) \
    {                                                                              \
        for (uint32_t at = 0; at < len; at++)                                      \
            x[at] = word >> at & 1 ? x[at] : (element)bits;                        \
    }
DEFINE_BAN_WORD(ban_word_32, uint32_t)
DEFINE_BAN_WORD(ban_word_16, uint16_t)

SPECIALISED void ban_word(void *logits, uint32_t type, size_t first, uint32_t len, uint32_t word,
                          uint32_t bits)
{
    if (type == LPSD_F32)
        ban_word_32((uint32_t *)logits + first, len, word, bits);
    else
        ban_word_16((uint16_t *)logits + first, len, word, bits);
}

static void row_ban(void *logits, uint32_t type, uint32_t len, const uint32_t *mask, uint32_t bits)
{
    size_t whole = len / 32;
    for (size_t index = 0; index < whole; index++) {
        uint32_t word = mask[index];
        if (word == 0)
            ban_word(logits, type, index * 32, 32, 0, bits);
        else if (word != ~0U)
            ban_word(logits, type, index * 32, 32, word, bits);
    }
    if (len % 32)
        ban_word(logits, type, whole * 32, len % 32, mask[whole], bits);
}

#endif
