#include "kernels/cpu/worker.h"

#include <stdlib.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

#define ALIGNMENT 64

static void unmap(struct cpu_worker *worker)
{
    if (!worker->memory)
        return;
    ASAN_UNPOISON_MEMORY_REGION(worker->memory, worker->bytes);
    munmap(worker->memory, worker->bytes);
}

struct cpu_worker *cpu_worker_new(const struct cpu_ops *ops)
{
    struct cpu_worker *worker = calloc(1, sizeof *worker);
    if (worker)
        worker->ops = worker->row.ops = worker->list.ops = worker->draft.ops = ops;
    return worker;
}

void cpu_worker_free(struct cpu_worker *worker)
{
    if (worker)
        unmap(worker);
    free(worker);
}

/* Hands out consecutive pieces of one mapping, or with no mapping only adds up their sizes. */
struct carver {
    char *memory;
    size_t used;
};

static void *carve(struct carver *carver, size_t count, size_t size)
{
    size_t bytes = count * size;
    size_t gap = 2 * (size_t)ALIGNMENT - bytes % ALIGNMENT; /* so that ASan sees an overrun */
    char *piece = carver->memory ? carver->memory + carver->used : NULL;
    if (piece)
        ASAN_POISON_MEMORY_REGION(piece + bytes, gap);
    carver->used += bytes + gap;
    return piece;
}

static size_t lay_out(struct cpu_worker *worker, void *memory, size_t vocab, size_t penalties,
                      uint32_t extras)
{
    struct carver carver = {memory, 0};
    size_t tokens = vocab + TILE + SPAN_ALIGN;
    size_t tiles = tiles_in((uint32_t)vocab) + SPAN_ALIGN;
    struct view *views[] = {&worker->row, &worker->list, &worker->trimmed, &worker->draft};
    for (size_t i = 0; i < sizeof views / sizeof views[0]; i++) {
        views[i]->maxima = carve(&carver, tiles, sizeof(float));
        views[i]->sums = carve(&carver, tiles, sizeof(uint64_t));
    }
    worker->values = carve(&carver, tokens, sizeof(float));
    worker->ids = carve(&carver, tokens, sizeof(uint32_t));
    worker->side = carve(&carver, tokens, sizeof(float));
    worker->work = carve(&carver, tokens, sizeof(float));
    worker->indices = carve(&carver, tokens, sizeof(uint32_t));
    worker->mask = carve(&carver, tiles * TILE_WORDS, sizeof(uint32_t));
    worker->sparse_values = carve(&carver, vocab / SPARSE_SHARE + TILE, sizeof(float));
    worker->sparse_ids = carve(&carver, vocab / SPARSE_SHARE + TILE, sizeof(uint32_t));
    worker->penalties.tiles = carve(&carver, tiles, sizeof(struct penalised_tile));
    worker->penalties.values = carve(&carver, tokens, sizeof(float));
    worker->penalties.entries = carve(&carver, penalties + 2, sizeof(struct penalty));
    if (extras & ARGUMENT_RULE) {
        worker->rules.mask = carve(&carver, tiles * TILE_WORDS, sizeof(uint32_t));
        worker->rules.banned = carve(&carver, tiles * TILE_WORDS, sizeof(uint32_t));
        worker->rules.termed = carve(&carver, tiles * TILE_WORDS, sizeof(uint32_t));
        worker->rules.terms = carve(&carver, tokens, sizeof(struct term));
    }
    if (extras & ARGUMENT_CHAIN) {
        worker->chain.mask = carve(&carver, tiles * TILE_WORDS, sizeof(uint32_t));
        worker->chain.logits = carve(&carver, tokens, sizeof(float));
        worker->chain.candidates.weights = carve(&carver, tokens, sizeof(uint64_t));
        worker->chain.candidates.keyed = carve(&carver, tokens, sizeof(struct keyed));
    }
    return carver.used;
}

static size_t longest_list(const lpsd_array *table)
{
    return array_present(table) ? min_u32(table->cols, LPSD_MAX_LIST) : 0;
}

lpsd_code worker_reserve(struct cpu_worker *worker, const struct task *task, struct fault *fault)
{
    size_t vocab = task->args.logits.cols;
    size_t penalties = longest_list(&task->args.history) + longest_list(&task->args.bias_ids) +
                       task->positions + (task_has_terms(task) ? vocab : 0);
    uint32_t extras = worker->extras | (task->uses & (ARGUMENT_RULE | ARGUMENT_CHAIN));
    if (vocab <= worker->vocab_room && penalties <= worker->penalty_room &&
        extras == worker->extras)
        return LPSD_OK;

    /* Histories grow by a token a step, so their room doubles. */
    vocab = vocab > worker->vocab_room ? vocab : worker->vocab_room;
    penalties = penalties > worker->penalty_room ? 2 * penalties : worker->penalty_room;
    struct cpu_worker sizing = *worker;
    size_t bytes = lay_out(&sizing, NULL, vocab, penalties, extras);
    /* A mapping, because most rows touch only a few of its pages. */
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return fault_errno(fault, LPSD_NO_MEMORY, "cannot map %zu bytes of scratch memory", bytes);
    unmap(worker);
    worker->memory = memory;
    worker->bytes = lay_out(worker, memory, vocab, penalties, extras);
    worker->vocab_room = vocab;
    worker->penalty_room = penalties;
    worker->extras = extras;
    return LPSD_OK;
}
