/* Inputs that change during a call may give any token, but no fault and no endless loop. */
#include <pthread.h>
#include <stdatomic.h>

#include "core/batch/array.h"
#include "tests/kernels/checks.h"
#include "tests/kernels/run.h"
#include "tests/kernels/trial.h"

#define ROUNDS 12
#define VOCAB 20000

TestSuite(changing, .timeout = 240);

static atomic_bool stop;

/* Writes into every input, and soon puts the old value back so that most rows stay valid. */
static void *scribble(void *argument)
{
    const struct task *task = argument;
    struct dice dice = {1, 0};
    while (!atomic_load(&stop)) {
        size_t id = dice_one_in(&dice, 8) ? dice_below(&dice, ARGUMENT_COUNT) : ARGUMENT_ID(logits);
        const lpsd_array *array = batch_argument(&task->args, id);
        if (array_span(array) == 0 || !argument_is_read(id))
            continue;
        volatile uint8_t *byte = (uint8_t *)array->data + dice_bits(&dice) % array_span(array);
        uint8_t old = *byte;
        *byte = (uint8_t)DICE_PICK(&dice, 0, 0x42, 0x7F, 0xFF);
        for (volatile uint32_t wait = dice_below(&dice, 20000); wait > 0; wait--)
            continue;
        *byte = old;
    }
    return NULL;
}

Test(changing, every_token_stays_inside_the_vocabulary)
{
    struct fault fault;
    const struct cpu_ops *isas[MOST_ISAS];
    size_t count = isas_under_test(isas);
    for (uint64_t seed = 0; seed < 30; seed++) {
        struct cpu_worker *worker = cpu_worker_new(isas[seed / LPSD_OP_VERIFY % count]);
        struct trial trial;
        pthread_t thread;
        const struct task *task = &trial.task;
        trial_make(&trial, seed, (lpsd_op)(LPSD_OP_SAMPLE + seed % LPSD_OP_VERIFY), 4, VOCAB);
        atomic_store(&stop, false);
        cr_assert_eq(pthread_create(&thread, NULL, scribble, &trial.task), 0);
        for (int round = 0; round < ROUNDS; round++) {
            cr_assert_eq(cpu_run(worker, task, 0, task->count, &fault), LPSD_OK);
            for (uint32_t i = 0; i < task->count; i++) {
                int64_t token = array_integer(&task->args.tokens, i, 0, -1);
                cr_assert(token >= -1 && token < VOCAB, "token %lld", (long long)token);
            }
        }
        atomic_store(&stop, true);
        pthread_join(thread, NULL);
        trial_free(&trial);
        cpu_worker_free(worker);
    }
}
