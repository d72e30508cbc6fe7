/* Stands in for llguidance, so that a test can make a grammar misbehave at will.
 *
 * A grammar is a script: "crash", "hang", "spin", "dawdle" or "hog" does so while it compiles, and
 * "crash 2" at the mask of position 2. Likewise any name that starts with "fill" takes
 * SCRIPTED_FILL_MB of real memory, and "flood" takes three times that and hangs. "wrong" dawdles
 * and is then refused, and "fill-slowly" dawdles first. "limit 2" fails to take the token at
 * position 2, and "budget 2" at the third token that its process takes. Any other is sound. A mask
 * allows what scripted_engine.h says. */
#include "tests/grammar/scripted_engine.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "grammar/worker/engine.h"

#define HOG_BYTES ((size_t)1 << 30)
#define DAWDLE_US 300000
#define AT_COMPILE (-1)

struct llg_matcher {
    char script[16];
    long when;
    long position;
    uint32_t sum;
    const char *error;
};

struct llg_tokenizer *llg_new_tokenizer_v2(const struct llg_tokenizer_init *init, const char *error,
                                           size_t error_size);
void llg_constraint_init_set_defaults(struct llg_constraint_init *init,
                                      const struct llg_tokenizer *tokenizer);
struct llg_matcher *llg_new_matcher(const struct llg_constraint_init *init, const char *type,
                                    const char *text);
struct llg_matcher *llg_clone_matcher(const struct llg_matcher *matcher);
void llg_free_matcher(struct llg_matcher *matcher);
const char *llg_matcher_get_error(struct llg_matcher *matcher);
int32_t llg_matcher_compute_mask_into(struct llg_matcher *matcher, uint32_t *mask, size_t size);
int32_t llg_matcher_consume_token(struct llg_matcher *matcher, uint32_t token);
int32_t llg_matcher_rollback(struct llg_matcher *matcher, size_t count);
bool llg_matcher_is_accepting(struct llg_matcher *matcher);

static void memory_fill(size_t megabytes)
{
    if (mmap(NULL, megabytes << 20, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED)
        abort();
}

static void script_act(const struct llg_matcher *matcher, long now)
{
    if (matcher->when != now)
        return;
    if (strcmp(matcher->script, "crash") == 0)
        abort();
    if (strcmp(matcher->script, "dawdle") == 0 || strcmp(matcher->script, "wrong") == 0 ||
        strcmp(matcher->script, "fill-slowly") == 0)
        usleep(DAWDLE_US);
    if (strncmp(matcher->script, "fill", strlen("fill")) == 0)
        memory_fill(SCRIPTED_FILL_MB);
    bool floods = strcmp(matcher->script, "flood") == 0;
    if (floods)
        memory_fill(3 * SCRIPTED_FILL_MB);
    while (floods || strcmp(matcher->script, "hang") == 0)
        pause();
    while (strcmp(matcher->script, "spin") == 0)
        getppid();
    if (strcmp(matcher->script, "hog") == 0 &&
        mmap(NULL, HOG_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        abort();
}

struct llg_tokenizer *llg_new_tokenizer_v2(const struct llg_tokenizer_init *init, const char *error,
                                           size_t error_size)
{
    static char tokenizer;
    (void)error;
    (void)error_size;
    if (init->tok_eos == SCRIPTED_FATAL_EOS)
        abort();
    if (init->tok_eos >= SCRIPTED_LARGE_EOS && init->tok_eos < SCRIPTED_LARGE_EOS + 3)
        memory_fill(SCRIPTED_FILL_MB);
    return (struct llg_tokenizer *)&tokenizer;
}

void llg_constraint_init_set_defaults(struct llg_constraint_init *init,
                                      const struct llg_tokenizer *tokenizer)
{
    init->tokenizer = tokenizer;
}

struct llg_matcher *llg_new_matcher(const struct llg_constraint_init *init, const char *type,
                                    const char *text)
{
    struct llg_matcher matcher = {0};
    size_t length = strcspn(text, " ");
    (void)init;
    (void)type;
    if (length < sizeof matcher.script)
        memcpy(matcher.script, text, length);
    matcher.when = text[length] ? strtol(text + length, NULL, 10) : AT_COMPILE;
    script_act(&matcher, AT_COMPILE);
    if (strcmp(matcher.script, "wrong") == 0)
        matcher.error = "it is wrong";
    return llg_clone_matcher(&matcher);
}

struct llg_matcher *llg_clone_matcher(const struct llg_matcher *matcher)
{
    struct llg_matcher *copy = malloc(sizeof *copy);
    if (!copy)
        abort();
    *copy = *matcher;
    return copy;
}

void llg_free_matcher(struct llg_matcher *matcher)
{
    free(matcher);
}

const char *llg_matcher_get_error(struct llg_matcher *matcher)
{
    return matcher->error;
}

int32_t llg_matcher_compute_mask_into(struct llg_matcher *matcher, uint32_t *mask, size_t size)
{
    script_act(matcher, matcher->position);
    memset(mask, 0, size);
    mask[0] = scripted_mask(matcher->sum);
    return 0;
}

int32_t llg_matcher_consume_token(struct llg_matcher *matcher, uint32_t token)
{
    if (strcmp(matcher->script, "limit") == 0 && matcher->when == matcher->position) {
        matcher->error = "too complex";
        return -1;
    }
    static long taken;
    if (strcmp(matcher->script, "budget") == 0 && ++taken > matcher->when) {
        matcher->error = "over budget";
        return -1;
    }
    matcher->position++;
    matcher->sum += token;
    return 0;
}

/* As the engine does for a grammar with `stop` or `max_tokens`. */
int32_t llg_matcher_rollback(struct llg_matcher *matcher, size_t count)
{
    (void)count;
    matcher->error = "no rollback";
    return -1;
}

bool llg_matcher_is_accepting(struct llg_matcher *matcher)
{
    (void)matcher;
    return false;
}
