#include "clients/lib/remote/staging.h"

#include <stdlib.h>

#define MIN_STAGE_SIZE ((size_t)256 << 10U)

/* One huge call must not pin its memory for good: its stage is not lent to calls this many times
 * smaller, and goes once it has lain unused for so long. */
#define MAX_STAGE_EXCESS 16
#define MAX_IDLE_NS (10 * NS_PER_S)

/* Rounds up by at most a quarter, so that a growing batch makes few stages. */
static size_t stage_size(size_t bytes)
{
    size_t step = MIN_STAGE_SIZE;
    while (step <= bytes / 8)
        step *= 2;
    return bytes == 0 ? step : (bytes + step - 1) / step * step;
}

static void stages_free(struct stages *stages, struct link *link)
{
    struct staging_area *next = LIST_FIRST(stages);
    LIST_INIT(stages);
    while (next != NULL) {
        struct staging_area *stage = next;
        next = LIST_NEXT(stage, entry);
        region_close(&stage->region, link);
        gpu_event_free(stage->copied);
        free(stage);
    }
}

void staging_destroy(struct stages *idle)
{
    stages_free(idle, NULL);
}

static void stage_move(struct staging_area *stage, struct stages *to)
{
    LIST_REMOVE(stage, entry);
    LIST_INSERT_HEAD(to, stage, entry);
}

/* Takes the smallest stage that suits. Without one, the next smaller is about to be replaced. */
static struct staging_area *stages_pick(struct stages *idle, size_t size, const struct gpu *gpu,
                                        uint64_t now, struct stages *unwanted)
{
    struct staging_area *best = NULL;
    struct staging_area *outgrown = NULL;
    for (struct staging_area *stage = LIST_FIRST(idle), *next; stage != NULL; stage = next) {
        next = LIST_NEXT(stage, entry);
        size_t has = stage->region.size;
        bool same_place = stage->region.gpu == gpu;
        if (same_place && has >= size && has / MAX_STAGE_EXCESS <= size &&
            (best == NULL || has < best->region.size))
            best = stage;
        else if (now > stage->lent_at + MAX_IDLE_NS)
            stage_move(stage, unwanted);
        else if (same_place && has < size && (outgrown == NULL || has > outgrown->region.size))
            outgrown = stage;
    }
    if (best != NULL)
        LIST_REMOVE(best, entry);
    else if (outgrown != NULL)
        stage_move(outgrown, unwanted);
    return best;
}

lpsd_code staging_admit(struct stages *idle, struct link *link, struct remote_region *region,
                        uint64_t deadline, uint32_t *id, struct fault *fault)
{
    lpsd_code code = region_join(region, link, deadline, id, fault);
    if (code != LPSD_BUSY)
        return code;

    sampler_lock(link->sampler);
    struct stages unwanted = *idle;
    LIST_INIT(idle);
    sampler_unlock(link->sampler);
    stages_free(&unwanted, link);

    /* The daemon makes room only as it answers each removal, those of lpsd_free too. */
    uint64_t until = clock_after(LINK_PARTING_NS);
    sampler_lock(link->sampler);
    link_wait(link, &link->removed, clock_earlier(until, deadline), true);
    sampler_unlock(link->sampler);
    return region_join(region, link, deadline, id, fault);
}

static lpsd_code stage_new(struct stages *idle, struct link *link, size_t size, struct gpu *gpu,
                           uint64_t deadline, struct staging_area **made, struct fault *fault)
{
    struct staging_area *stage = calloc(1, sizeof *stage);
    if (stage == NULL)
        return fault_memory(fault, "a copy of the batch");
    uint32_t id;
    lpsd_code code = region_open(&stage->region, size, gpu, fault);
    if (code == LPSD_OK && gpu != NULL)
        code = gpu_event_new(gpu, &stage->copied, fault);
    if (code == LPSD_OK)
        code = staging_admit(idle, link, &stage->region, deadline, &id, fault);
    if (code != LPSD_OK) {
        struct stages unwanted = {stage};
        stages_free(&unwanted, link);
        return code;
    }
    *made = stage;
    return LPSD_OK;
}

lpsd_code staging_borrow(struct stages *idle, struct link *link, size_t bytes, struct gpu *gpu,
                         uint64_t deadline, struct staging_area **stage, struct fault *fault)
{
    struct stages unwanted = LIST_HEAD_INITIALIZER(unwanted);
    size_t size = stage_size(bytes);
    uint64_t now = clock_now();

    sampler_lock(link->sampler);
    *stage = stages_pick(idle, size, gpu, now, &unwanted);
    sampler_unlock(link->sampler);
    stages_free(&unwanted, link);

    if (*stage == NULL) {
        lpsd_code code = stage_new(idle, link, size, gpu, deadline, stage, fault);
        if (code != LPSD_OK)
            return code;
    }
    (*stage)->lent_at = now;
    return LPSD_OK;
}

void staging_return(struct stages *idle, struct staging_area **stage)
{
    if (*stage != NULL)
        LIST_INSERT_HEAD(idle, *stage, entry);
    *stage = NULL;
}
