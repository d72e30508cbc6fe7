/* Arrays in CUDA memory, over the stand-in driver. That proves the logic, and nothing about a GPU.
 */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/gpu.h"
#include "tests/client/bytes.h"
#include "tests/client/cases.h"

#define ROUNDS 20
#define ARENA_SIZE (1 << 20)

TestSuite(cuda, .timeout = SUITE_TIMEOUT_S);

/* Makes this process and its daemons find the stand-in, and returns a daemon's arguments. */
static const char *const *standin_load(const char *ipc)
{
    static const char *const arguments[] = {"--backend", "auto", "--threads", "1", NULL};
    char path[TEST_PATH_SIZE];
    snprintf(path, sizeof path, "%s/tests/standin", test_build_folder());
    setenv("LD_LIBRARY_PATH", path, 1);
    setenv("LPSD_CUDA_IPC", ipc, 1);
    snprintf(path, sizeof path, "%s/tests/standin/libcuda.so.1", test_build_folder());
    if (!HAVE_STANDIN)
        cr_skip_test("the stand-in driver needs cuda.h");
    cr_assert_not_null(dlopen(path, RTLD_NOW), "%s", dlerror());
    return arguments;
}

static void array_copy(const lpsd_array *to, const lpsd_array *from)
{
    struct fault fault;
    struct gpu *gpu;
    assert_ok(gpu_shared(0, &gpu, &fault));
    assert_ok(gpu_copy(gpu, to, from, NULL, &fault));
    assert_ok(gpu_stream_finish(gpu, NULL, NO_DEADLINE, &fault));
}

static char *arena_new(lpsd_sampler *owner, int device)
{
    void *arena;
    assert_ok(lpsd_alloc(owner, ARENA_SIZE, device, &arena));
    return arena;
}

/* Moves an array to the front of an arena. */
static void array_upload(lpsd_array *array, char **arena)
{
    lpsd_array host = *array;
    array->place = LPSD_CUDA;
    array->data = *arena;
    *arena += (array_span(array) + 7) / 8 * 8;
    array_copy(array, &host);
}

/* Each array stays on the host, or moves to the sampler's own CUDA memory or to another's. */
static void layouts_check(void)
{
    char *own = arena_new(sampler, 0);
    char *foreign = arena_new(local, 0);
    for (int round = 0; round < ROUNDS; round++) {
        lpsd_op op = (lpsd_op)(LPSD_OP_SAMPLE + round % LPSD_OP_VERIFY);
        lpsd_batch host = case_new(op);
        lpsd_batch expected = case_clone(op, &host);
        lpsd_batch batch = host;
        char *arenas[] = {own, foreign};
        for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
            uint32_t where = random_below(3);
            if (array_span(batch_argument(&batch, id)) > 0 && where < 2)
                array_upload(batch_argument(&batch, id), &arenas[where]);
        }
        case_run(local, op, expected);
        case_run(sampler, op, batch);
        for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
            if (batch_argument(&batch, id)->place == LPSD_CUDA)
                array_copy(batch_argument(&host, id), batch_argument(&batch, id));
        }
        case_compare(op, &host, &expected);
        if (round == ROUNDS / 2 && kind != EMBEDDED)
            fixture_restart();
    }
    assert_ok(lpsd_free(sampler, own));
}

Test(cuda, every_layout_gives_the_cpus_results_embedded)
{
    fixture_open(EMBEDDED, standin_load("descriptor"));
    layouts_check();
    fixture_close();
}

Test(cuda, every_layout_gives_the_cpus_results_by_descriptor)
{
    fixture_open(RING, standin_load("descriptor"));
    layouts_check();
    fixture_close();
}

Test(cuda, every_layout_gives_the_cpus_results_by_handle)
{
    fixture_open(SOCKET, standin_load("handle"));
    layouts_check();
    fixture_close();
}

TEST_EACH_WITH(cuda, constraints_commit_tokens_from_the_device, standin_load("descriptor"))
{
    lpsd_constraint *constraint;
    int32_t tokens[3];
    char *arena = arena_new(local, 0);
    assert_ok(bytes_regex_open(sampler, "abcde", &constraint));
    lpsd_batch batch = batch_new(3, BYTES_LOGITS, false);
    lpsd_array host_tokens = lpsd_table(tokens, LPSD_I32, 1, 3);
    batch.constraints = lpsd_integer((int64_t)lpsd_constraint_id(constraint));
    batch.draft_tokens = lpsd_table((int32_t[]){'a', 'x'}, LPSD_I32, 1, 2);
    batch.tokens = host_tokens;
    array_upload(&batch.logits, &arena);
    array_upload(&batch.draft_tokens, &arena);
    array_upload(&batch.tokens, &arena);

    assert_ok(lpsd_verify(sampler, &batch));
    array_copy(&host_tokens, &batch.tokens);
    assert_same(tokens, ((int32_t[]){'a', 'b', -1}), sizeof tokens);
    assert_equal(lpsd_constraint_position(constraint), 2);
    assert_ok(lpsd_constraint_commit(constraint, (uint32_t[]){'c'}, 1));
}

Test(cuda, every_layout_gives_the_cpus_results_through_a_fallback)
{
    fixture_open(RING, standin_load("descriptor"));
    fixture_use_fallback(TEST_PATIENCE_S * 1000);
    layouts_check();
    assert_true(lpsd_fallback_changes(sampler) > 0);
    fixture_await_daemon();

    setenv("STANDIN_GPUS", "0", 1);
    fixture_restart();
    layouts_check();
    assert_equal(lpsd_fallback_changes(sampler) % 2, 1);
    fixture_close();
}

Test(cuda, a_fallback_serves_the_memory_of_another_gpu)
{
    fixture_open(RING, standin_load("descriptor"));
    fixture_use_fallback(TEST_PATIENCE_S * 1000);
    lpsd_batch batch = batch_new(1, 100, false);
    lpsd_array host = batch.logits;
    batch.logits.place = LPSD_CUDA;
    batch.logits.data = arena_new(sampler, 1);
    struct fault fault;
    struct gpu *gpu;
    assert_ok(gpu_shared(1, &gpu, &fault));
    assert_ok(gpu_copy(gpu, &batch.logits, &host, NULL, &fault));
    assert_ok(lpsd_sample(sampler, &batch));
    assert_equal(lpsd_fallback_changes(sampler), 1);
    batch.logits = host;
    assert_tokens_right(&batch);
    fixture_close();
}

Test(cuda, rows_whose_status_stays_on_the_device_are_not_counted_as_ok)
{
    int32_t status[3];
    fixture_open(RING, standin_load("descriptor"));
    char *arena = arena_new(sampler, 0);
    lpsd_batch batch = batch_new(3, 100, false);
    *(float *)batch.logits.data = NAN;
    array_upload(&batch.logits, &arena);
    assert_ok(lpsd_sample(sampler, &batch));
    batch.status = lpsd_results(status, LPSD_I32, 3, 1);
    assert_ok(lpsd_sample(sampler, &batch));
    array_upload(&batch.status, &arena);
    assert_ok(lpsd_sample(sampler, &batch));

    assert_described(sampler, "\"rows_by_status\":{\"OK\":2,\"BAD_PARAM\":0,\"BAD_VALUE\":1,");
    assert_described(sampler, "\"UNREAD\":6}");
    assert_described(sampler, "\"failed_rows\":1,");
    fixture_close();
}

Test(cuda, a_daemon_on_another_gpu_or_on_none_says_so)
{
    void *data;
    fixture_open(RING, standin_load("descriptor"));
    lpsd_batch batch = batch_new(1, 100, false);
    char *arena = arena_new(local, 0);
    array_upload(&batch.logits, &arena);
    assert_fails(lpsd_alloc(sampler, 1, 1, &data), LPSD_INVALID_ARGUMENT, "serves another");

    setenv("STANDIN_GPUS", "0", 1);
    fixture_restart();
    assert_fails(lpsd_sample(sampler, &batch), LPSD_UNSUPPORTED, "cannot read CUDA memory");
    assert_fails(lpsd_alloc(sampler, 1, 0, &data), LPSD_UNSUPPORTED, "cannot read CUDA memory");
    fixture_close();
}
