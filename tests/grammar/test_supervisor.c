/* The supervisor, with grammars that crash, hang and hog on cue. */
#include <criterion/criterion.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "grammar/wire.h"
#include "tests/grammar/peer.h"

#define FOREVER_MS 600000
#define SHORT_MS 400
/* A sound mask must never take this long, even on a busy machine. */
#define SLOW_MASK_MS 1500

static struct grammar_service *service;
static struct peer one;
static struct peer other;
static const int32_t ALWAYS[] = {SCRIPTED_ALWAYS, SCRIPTED_ALWAYS};

static void start(struct grammar_options options)
{
    if (options.compile_ms == 0)
        options.compile_ms = FOREVER_MS;
    if (options.mask_ms == 0)
        options.mask_ms = FOREVER_MS;
    service = scripted_service(options);
    peer_init(&one, service);
    peer_init(&other, service);
}

/* Every test also proves that no child is left. */
static void stop(void)
{
    peer_destroy(&one);
    peer_destroy(&other);
    grammar_service_free(service);
    if (waitpid(-1, NULL, WNOHANG) != -1)
        abort();
}

TestSuite(supervisor, .timeout = 120, .fini = stop);

static struct grammar_stats stats(void)
{
    struct grammar_stats now;
    grammar_service_stats(service, &now);
    return now;
}

#define AWAIT(condition) \
    while (!(condition)) \
    usleep(1000)

static void expect_fault(const struct peer *peer, lpsd_code code, const char *words)
{
    cr_assert(peer->fault.code == code && strstr(peer->fault.message, words), "%d: %s",
              peer->fault.code, peer->fault.message);
}

static lpsd_code call_on(struct peer *peer, uint32_t op, uint64_t handle, uint64_t count)
{
    return peer_call(peer, (struct grammar_call){.op = op, .handle = handle, .count = count});
}

/* Steps a new constraint, and holds each mask against the script. */
static void expect_service(struct peer *peer)
{
    uint64_t handle = peer_open(peer, "sound");
    for (uint32_t sum = 0, step = 0; step < 20; step++, sum += scripted_token(sum)) {
        cr_assert_eq(peer_prepare(peer, &handle, 1), LPSD_OK, "%s", peer->fault.message);
        cr_assert_eq(peer_row_mask(peer, 0), scripted_mask(sum));
        cr_assert_eq(peer_commit(peer, &(int32_t){(int32_t)scripted_token(sum)}), LPSD_OK);
    }
    cr_assert_eq(call_on(peer, GRAMMAR_CLOSE, handle, 0), LPSD_OK);
}

struct waiter {
    struct grammar_job *job;
    struct grammar_call call;
    struct fault fault;
    sem_t ended;
    lpsd_code code;
};

static void waiter_done(void *context, lpsd_code code)
{
    struct waiter *waiter = context;
    waiter->code = code;
    sem_post(&waiter->ended);
}

static void waiter_init(struct waiter *waiter)
{
    sem_init(&waiter->ended, 0, 0);
    waiter->job = grammar_job_new(service, waiter_done, waiter);
}

static void waiter_open_as(struct peer *peer, struct waiter *waiter, const char *script,
                           uint64_t deadline)
{
    waiter_init(waiter);
    waiter->call = open_call(peer, script);
    cr_assert_eq(grammar_call(peer->owner, waiter->job, &waiter->call, deadline, &waiter->fault),
                 LPSD_PENDING);
}

static void waiter_open(struct waiter *waiter, const char *script, uint64_t deadline)
{
    waiter_open_as(&one, waiter, script, deadline);
}

static lpsd_code waiter_end(struct waiter *waiter)
{
    sem_wait(&waiter->ended);
    grammar_job_free(waiter->job);
    return waiter->code;
}

Test(supervisor, ready_masks_need_no_wait)
{
    struct waiter waiter;
    start((struct grammar_options){0});
    uint64_t handles[] = {peer_open(&one, "a"), 0, peer_open(&one, "b")};
    waiter_init(&waiter);
    for (uint32_t step = 0; step < 3; step++) {
        AWAIT(stats().masks == 2 * ((uint64_t)step + 1));
        peer_plan(&one, handles, 3);
        cr_assert_eq(grammar_prepare(one.owner, waiter.job, &one.task, NULL, 0, &one.fault),
                     LPSD_OK);
        cr_assert_eq(peer_row_mask(&one, 1), UINT32_MAX);
        cr_assert_eq(peer_row_mask(&one, 2), scripted_mask(step * SCRIPTED_ALWAYS));
        lpsd_array tokens = lpsd_column(ALWAYS, LPSD_I32, 1);
        cr_assert_eq(grammar_commit(waiter.job, &tokens, &one.fault), LPSD_OK);
        grammar_finish(waiter.job);
    }
    grammar_job_free(waiter.job);
    cr_assert_eq(stats().mask_waits + stats().restarts, 0);
}

Test(supervisor, a_compile_that_crashes_is_refused)
{
    start((struct grammar_options){.memory_mb = 256});
    uint64_t neighbour = peer_open(&one, "sound");
    const char *scripts[] = {"crash", "hog"};
    for (uint64_t i = 0; i < 2; i++) {
        cr_assert_eq(peer_open(&one, scripts[i]), 0);
        expect_fault(&one, LPSD_GRAMMAR_ERROR, "crashed the engine, or needs more than 256 MiB");
        cr_assert_eq(stats().compiles, 1 + 3 * (i + 1));
    }
    cr_assert_eq(peer_mask(&one, neighbour), scripted_mask(0));
    expect_service(&one);
    cr_assert_eq(stats().compiles, 7);
}

Test(supervisor, a_compile_that_uses_up_its_cpu_time_is_refused)
{
    start((struct grammar_options){.compile_ms = SHORT_MS});
    /* On a loaded machine it may not get that much in time. */
    while (peer_open(&one, "spin") == 0 && one.fault.code == LPSD_BUSY)
        continue;
    expect_fault(&one, LPSD_GRAMMAR_ERROR, "more than 400 ms to compile");
}

Test(supervisor, a_compile_is_not_charged_the_time_that_it_waits)
{
    start((struct grammar_options){.compile_ms = 100});
    cr_assert_neq(peer_open(&one, "dawdle"), 0);
    cr_assert_eq(peer_open(&one, "hang"), 0);
    expect_fault(&one, LPSD_BUSY, "too busy to compile");
    cr_assert_eq(stats().compiles, 2);
}

Test(supervisor, retries_see_the_end_of_a_compile_that_outlasts_each)
{
    lpsd_code code;
    start((struct grammar_options){0});
    do {
        struct waiter late;
        waiter_open(&late, "dawdle", clock_after(50 * NS_PER_MS));
        code = waiter_end(&late);
    } while (code == LPSD_TIMEOUT);
    cr_assert_eq(code, LPSD_OK);
    cr_assert_eq(stats().compiles, 1);
}

Test(supervisor, a_reopened_constraint_resumes_its_replay)
{
    uint32_t tokens[200];
    start((struct grammar_options){0});
    for (size_t i = 0; i < sizeof tokens / sizeof *tokens; i++)
        tokens[i] = SCRIPTED_ALWAYS;
    for (uint32_t count = 190; count <= 200; count += 5) {
        struct grammar_call call = open_call(&one, "budget 201");
        call.tokens = tokens;
        call.token_count = count;
        cr_assert_eq(peer_call(&one, call), LPSD_OK);
        uint64_t handle = one.call.opened;
        cr_assert_eq(peer_mask(&one, handle), scripted_mask(count));
        cr_assert_eq(peer_call(&one, (struct grammar_call){.op = GRAMMAR_CLOSE, .handle = handle}),
                     LPSD_OK);
    }
}

Test(supervisor, settings_that_are_not_known_are_refused)
{
    static const struct grammar_settings BAD[] = {{.size = sizeof *BAD + 4},
                                                  {.size = sizeof *BAD, .flags = 2},
                                                  {.size = sizeof *BAD, .tool_format = 4},
                                                  {.size = sizeof *BAD, .after_count = 1}};
    start((struct grammar_options){0});
    for (size_t i = 0; i < sizeof BAD / sizeof *BAD; i++) {
        struct grammar_call call = open_call(&one, "");
        call.kind += GRAMMAR_WITH_SETTINGS;
        call.text = &BAD[i];
        call.text_len = sizeof *BAD;
        cr_assert_eq(peer_call(&one, call), LPSD_GRAMMAR_ERROR);
    }
}

Test(supervisor, a_hung_compile_that_nobody_waits_for_ends_at_its_limit)
{
    struct waiter late;
    start((struct grammar_options){.compile_ms = 100});
    waiter_open(&late, "hang", clock_after(NS_PER_MS));
    cr_assert_neq(waiter_end(&late), LPSD_OK);
    AWAIT(stats().grammars == 0);
}

Test(supervisor, endless_compiles_delay_nobody_and_end_with_their_owner)
{
    struct waiter late;
    struct waiter cancelled;
    struct waiter orphaned;
    struct waiter masking;
    start((struct grammar_options){0});
    waiter_open(&late, "hang", clock_after(NS_PER_MS));
    cr_assert_eq(waiter_end(&late), LPSD_TIMEOUT);

    waiter_open(&cancelled, "hang", NO_DEADLINE);
    waiter_open(&orphaned, "hang -1", NO_DEADLINE);
    waiter_open(&masking, "hang 0", NO_DEADLINE);
    expect_service(&one);
    expect_service(&other);
    grammar_cancel(cancelled.job);
    cr_assert_eq(waiter_end(&cancelled), LPSD_UNAVAILABLE);
    uint64_t grammars = stats().grammars;
    peer_destroy(&one);
    cr_assert_eq(waiter_end(&orphaned), LPSD_UNAVAILABLE);
    cr_assert_eq(waiter_end(&masking), LPSD_UNAVAILABLE);
    cr_assert_eq(stats().constraints, 0);
    AWAIT(stats().grammars < grammars);
}

static void expect_row_fails_alone(const char *script, const char *reason, uint64_t attempts)
{
    uint64_t handles[] = {peer_open(&one, script), peer_open(&one, script)};
    cr_assert_eq(peer_prepare(&one, handles, 2), LPSD_OK);
    cr_assert_eq(peer_commit(&one, (int32_t[]){SCRIPTED_ALWAYS, -1}), LPSD_OK);
    for (int again = 0; again < 3; again++) {
        cr_assert_eq(peer_prepare(&one, handles, 2), LPSD_OK);
        cr_assert_eq(peer_row_mask(&one, 0), 0);
        cr_assert_eq(peer_row_mask(&one, 1), scripted_mask(0));
        cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_INVALID_ARGUMENT);
    }
    cr_assert_eq(peer_mask(&one, handles[0]), 0);
    expect_fault(&one, LPSD_GRAMMAR_ERROR, reason);
    cr_assert_eq(stats().restarts, attempts);

    /* Resumed there, as after a restart of the daemon, it is as it was. */
    struct grammar_call resume = open_call(&one, script);
    resume.tokens = ALWAYS;
    resume.token_count = 1;
    cr_assert_eq(peer_call(&one, resume), LPSD_OK);
    uint64_t resumed = one.call.opened;
    cr_assert_eq(peer_mask(&one, resumed), 0);
    cr_assert_eq(call_on(&one, GRAMMAR_ROLLBACK, resumed, 1), LPSD_OK);
    cr_assert_eq(peer_mask(&one, resumed), scripted_mask(0));
}

Test(supervisor, a_mask_that_crashes_fails_its_row)
{
    start((struct grammar_options){0});
    expect_row_fails_alone("crash 1", "crashed the engine", 3);
}

Test(supervisor, a_mask_that_hangs_fails_its_row)
{
    start((struct grammar_options){.mask_ms = SLOW_MASK_MS});
    expect_row_fails_alone("hang 1", "more than 1500 ms for a mask", 2);
}

Test(supervisor, an_allowed_token_that_the_engine_cannot_take_fails_its_row)
{
    start((struct grammar_options){0});
    expect_row_fails_alone("limit 0", "could not go on: too complex", 0);
}

Test(supervisor, a_hang_spares_other_owners_and_moves_nothing)
{
    start((struct grammar_options){0});
    uint64_t mine = peer_open(&one, "hang 2");
    uint64_t theirs = peer_open(&other, "hang 2");
    static const uint32_t THREE[] = {SCRIPTED_ALWAYS, SCRIPTED_ALWAYS, SCRIPTED_ALWAYS};
    one.call = (struct grammar_call){
        .op = GRAMMAR_COMMIT, .handle = mine, .tokens = THREE, .token_count = 3};
    cr_assert_eq(grammar_call(one.owner, one.job, &one.call, clock_after(NS_PER_MS), &one.fault),
                 LPSD_TIMEOUT);
    cr_assert_eq(call_on(&one, GRAMMAR_STATE, mine, 0), LPSD_OK);
    cr_assert_eq(one.call.position, 0);

    cr_assert_eq(peer_prepare(&other, &theirs, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&other, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&other, theirs), scripted_mask(SCRIPTED_ALWAYS));
}

Test(supervisor, a_tokenizer_that_crashes_is_refused)
{
    start((struct grammar_options){0});
    cr_assert_neq(peer_call(&one, tokenizer_call(&(uint32_t){SCRIPTED_FATAL_EOS})), LPSD_OK);
    expect_fault(&one, LPSD_GRAMMAR_ERROR, "keeps dying with this tokenizer");
    expect_service(&one);
}

Test(supervisor, overwritten_results_commit_nothing)
{
    start((struct grammar_options){0});
    uint64_t handles[] = {peer_open(&one, "sound"), peer_open(&one, "sound")};
    const int32_t wrong[] = {0, SCRIPTED_EOS, SCRIPTED_VOCAB, INT32_MAX};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        cr_assert_eq(peer_prepare(&one, handles, 2), LPSD_OK);
        cr_assert_neq(peer_commit(&one, (int32_t[]){SCRIPTED_ALWAYS, wrong[i]}), LPSD_OK);
        expect_fault(&one, LPSD_INVALID_ARGUMENT, "tokens[1]");
        cr_assert_eq(peer_mask(&one, handles[0]), scripted_mask(0));
    }
}

Test(supervisor, a_task_has_its_constraints_to_itself)
{
    start((struct grammar_options){0});
    uint64_t handle = peer_open(&one, "sound");
    struct peer second = {.owner = one.owner, .job = other.job};
    cr_assert_neq(peer_prepare(&one, (uint64_t[]){handle, 0, handle}, 3), LPSD_OK);
    expect_fault(&one, LPSD_INVALID_ARGUMENT, "constraints[0] and constraints[2] are the same");

    cr_assert_eq(peer_prepare(&one, &handle, 1), LPSD_OK);
    cr_assert_neq(peer_prepare(&second, &handle, 1), LPSD_OK);
    expect_fault(&second, LPSD_INVALID_ARGUMENT, "constraints[0] is in use");
    cr_assert_eq(call_on(&second, GRAMMAR_ROLLBACK, handle, 0), LPSD_INVALID_ARGUMENT);

    /* A client that gave up closes the handle, and the late commit reaches no other. */
    cr_assert_eq(call_on(&second, GRAMMAR_CLOSE, handle, 0), LPSD_OK);
    second.tokenizer = one.tokenizer;
    uint64_t reopened = peer_open(&second, "sound");
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&one, reopened), scripted_mask(0));
    cr_assert_eq(peer_mask(&one, handle), 0);
}

Test(supervisor, an_owner_names_only_its_own_handles)
{
    start((struct grammar_options){0});
    uint64_t mine = peer_open(&one, "sound");
    cr_assert_neq(peer_open(&other, "sound"), 0);
    const uint64_t wrong[] = {mine, one.tokenizer, other.tokenizer, UINT64_MAX};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        cr_assert_eq(peer_prepare(&other, &wrong[i], 1), LPSD_INVALID_ARGUMENT);
        cr_assert_eq(call_on(&other, GRAMMAR_FORK, wrong[i], 0), LPSD_INVALID_ARGUMENT);
    }
    cr_assert_eq(call_on(&other, GRAMMAR_CLOSE, mine, 0), LPSD_INVALID_ARGUMENT);
    cr_assert_eq(call_on(&one, 0, mine, 0), LPSD_UNSUPPORTED);
}

Test(supervisor, caches_are_shared_and_bounded)
{
    start((struct grammar_options){.cached_grammars = 2});
    cr_assert_eq(stats().tokenizers, 1);
    const char *scripts[] = {"a", "b", "c"};
    for (size_t i = 0; i < 3; i++)
        cr_assert_eq(call_on(&one, GRAMMAR_CLOSE, peer_open(&one, scripts[i]), 0), LPSD_OK);
    AWAIT(stats().grammars == 2);
    cr_assert(peer_open(&other, "b") && peer_open(&other, "c") && peer_open(&other, "c"));
    cr_assert(stats().compiles == 3 && stats().cache_hits == 3);

    for (uint32_t eos = 0; eos < 6; eos++) {
        cr_assert_eq(peer_call(&one, tokenizer_call(&eos)), LPSD_OK);
        cr_assert_eq(call_on(&one, GRAMMAR_CLOSE, one.call.opened, 0), LPSD_OK);
    }
    AWAIT(stats().tokenizers == 1 + 4);
}

Test(supervisor, a_grammar_in_use_is_copied_and_the_copy_outlives_it)
{
    start((struct grammar_options){0});
    uint64_t mine = peer_open(&one, "crash 1");
    uint64_t theirs = peer_open(&other, "crash 1");
    cr_assert(stats().compiles == 1 && stats().cache_hits == 1 && stats().grammars == 2);

    cr_assert_eq(peer_prepare(&one, &mine, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&one, mine), 0);
    uint64_t restarts = stats().restarts;
    cr_assert_eq(peer_mask(&other, peer_open(&other, "crash 1")), scripted_mask(0));
    cr_assert_eq(stats().restarts, restarts);

    /* The copy is watched and replaced as any other process is. */
    cr_assert_eq(peer_prepare(&other, &theirs, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&other, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&other, theirs), 0);
    cr_assert_eq(stats().restarts, 2 * restarts);
}

Test(supervisor, owners_share_a_compile_that_is_under_way)
{
    struct waiter first;
    start((struct grammar_options){0});
    waiter_open(&first, "dawdle", NO_DEADLINE);
    cr_assert_eq(peer_mask(&other, peer_open(&other, "dawdle")), scripted_mask(0));
    cr_assert_eq(waiter_end(&first), LPSD_OK);
    cr_assert_eq(stats().compiles, 1);
}

Test(supervisor, a_shared_compile_that_fails_gives_each_owner_the_reason)
{
    struct waiter first;
    start((struct grammar_options){0});
    waiter_open(&first, "crash", NO_DEADLINE);
    cr_assert_eq(peer_open(&other, "crash"), 0);
    expect_fault(&other, LPSD_GRAMMAR_ERROR, "crashed the engine");
    cr_assert_eq(waiter_end(&first), LPSD_GRAMMAR_ERROR);
}

static void service_hold(void *context, const char *message)
{
    (void)context;
    (void)message;
    usleep(SHORT_MS * 1000);
}

/* The crash's log holds the service's thread up, so the copy is made before its source is ended. */
Test(supervisor, the_copy_of_a_refused_grammar_is_refused)
{
    struct waiter first;
    struct waiter second;
    start((struct grammar_options){.log = service_hold});
    uint64_t fragile = peer_open(&one, "crash 1");
    waiter_open(&first, "wrong", NO_DEADLINE);
    waiter_open_as(&other, &second, "wrong", NO_DEADLINE);
    AWAIT(stats().compiles >= 2);
    cr_assert_eq(peer_prepare(&one, &fragile, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    cr_assert_eq(waiter_end(&first), LPSD_GRAMMAR_ERROR);
    cr_assert_eq(waiter_end(&second), LPSD_GRAMMAR_ERROR);
    cr_assert_str_eq(second.fault.message, first.fault.message);
    cr_assert_eq(peer_mask(&one, fragile), 0);
    cr_assert_eq(stats().restarts, 3, "only the fragile grammar crashed");
}

Test(supervisor, many_constraints_of_one_grammar_compile_once)
{
    start((struct grammar_options){0});
    for (int i = 0; i < 200; i++)
        cr_assert_eq(peer_mask(&one, peer_open(&one, "sound")), scripted_mask(0));
    cr_assert(stats().compiles == 1 && stats().grammars == 4);
}

Test(supervisor, a_grammar_that_hangs_for_one_owner_is_compiled_for_the_next)
{
    start((struct grammar_options){0});
    uint64_t mine = peer_open(&one, "hang 1");
    cr_assert_eq(peer_prepare(&one, &mine, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&other, peer_open(&other, "hang 1")), scripted_mask(0));
    cr_assert_eq(stats().compiles, 2);
}

Test(supervisor, a_grammar_that_hangs_holds_up_none_of_several_next_owners)
{
    struct peer third;
    struct waiter second;
    start((struct grammar_options){0});
    peer_init(&third, service);
    uint64_t mine = peer_open(&one, "hang 1");
    cr_assert_eq(peer_prepare(&one, &mine, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    waiter_open_as(&other, &second, "hang 1", NO_DEADLINE);
    cr_assert_eq(peer_mask(&third, peer_open(&third, "hang 1")), scripted_mask(0));
    cr_assert_eq(waiter_end(&second), LPSD_OK);
    peer_destroy(&third);
}

Test(supervisor, a_copy_of_a_copy_waits_no_longer_for_a_grammar_that_hangs)
{
    struct waiter waiters[PROCESS_SLOTS + 1];
    start((struct grammar_options){0});
    uint64_t mine = peer_open(&one, "hang 1");
    cr_assert_eq(peer_prepare(&one, &mine, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    for (size_t i = 0; i <= PROCESS_SLOTS; i++)
        waiter_open_as(&other, &waiters[i], "hang 1", NO_DEADLINE);
    for (size_t i = 0; i <= PROCESS_SLOTS; i++)
        cr_assert_eq(waiter_end(&waiters[i]), LPSD_OK);
}

Test(supervisor, an_idle_process_is_copied_before_one_that_hangs)
{
    struct peer third;
    start((struct grammar_options){0});
    peer_init(&third, service);
    cr_assert_neq(peer_open(&other, "hang 1"), 0);
    uint64_t mine = peer_open(&one, "hang 1");
    cr_assert_eq(peer_prepare(&one, &mine, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&third, peer_open(&third, "hang 1")), scripted_mask(0));
    cr_assert_eq(stats().compiles, 1);
    peer_destroy(&third);
}

Test(supervisor, limits_bind_one_owner)
{
    start((struct grammar_options){.max_constraints = 4, .max_grammars = 2});
    uint64_t first = peer_open(&one, "a");
    cr_assert(peer_open(&one, "b") && !peer_open(&one, "c"));
    expect_fault(&one, LPSD_BUSY, "uses 2 grammars");
    cr_assert(peer_open(&one, "b") && !peer_open(&one, "b"));
    expect_fault(&one, LPSD_BUSY, "4 constraints and tokenizers");
    expect_service(&other);
    cr_assert_eq(call_on(&one, GRAMMAR_CLOSE, first, 0), LPSD_OK);
    cr_assert_neq(peer_open(&one, "c"), 0);
}

/* Two fills fit, and a third does not, whatever a sanitizer adds to each process. */
#define TOTAL_MB (3 * SCRIPTED_FILL_MB - 1)

Test(supervisor, the_total_of_memory_takes_the_oldest_cached_grammar_first)
{
    start((struct grammar_options){.total_mb = TOTAL_MB});
    const char *scripts[] = {"fill-a", "fill-b", "fill-c", "fill-b", "fill-c"};
    for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++)
        cr_assert_eq(call_on(&one, GRAMMAR_CLOSE, peer_open(&one, scripts[i]), 0), LPSD_OK);
    cr_assert_eq(stats().compiles, 3);
    cr_assert_eq(stats().grammars, 2);
}

Test(supervisor, a_grammar_past_the_total_of_memory_is_busy_until_another_closes)
{
    start((struct grammar_options){.total_mb = TOTAL_MB});
    uint64_t first = peer_open(&one, "fill-a");
    uint64_t second = peer_open(&one, "fill-b");
    cr_assert_eq(peer_open(&other, "fill-c"), 0);
    expect_fault(&other, LPSD_BUSY, "grammar: those in use fill grammar_total_mb, which is 191");
    expect_service(&other);
    cr_assert_eq(call_on(&one, GRAMMAR_CLOSE, first, 0), LPSD_OK);
    cr_assert_neq(peer_open(&other, "fill-c"), 0);
    cr_assert_eq(peer_prepare(&one, &second, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&one, second), scripted_mask(SCRIPTED_ALWAYS));
    cr_assert_eq(stats().compiles, 5, "no open grammar was compiled twice");
}

Test(supervisor, a_copy_past_the_total_of_memory_is_busy_and_ends_no_open_grammar)
{
    struct waiter first;
    start((struct grammar_options){.total_mb = TOTAL_MB});
    cr_assert_neq(peer_open(&one, "fill-a"), 0);
    waiter_open(&first, "fill-slowly", NO_DEADLINE);
    bool copied = peer_open(&other, "fill-slowly") != 0;
    bool compiled = waiter_end(&first) == LPSD_OK;
    cr_assert_neq(copied, compiled, "there is room for exactly one");
    cr_assert_eq((copied ? first.fault : other.fault).code, LPSD_BUSY);
}

Test(supervisor, a_compile_that_alone_exceeds_the_total_of_memory_is_stopped_for_good)
{
    start((struct grammar_options){.total_mb = SCRIPTED_FILL_MB});
    cr_assert_eq(peer_open(&one, "flood"), 0);
    expect_fault(&one, LPSD_GRAMMAR_ERROR, "grammar is too large for grammar_total_mb");
    expect_service(&one);
}

Test(supervisor, a_mask_that_exceeds_the_total_of_memory_stops_only_the_largest_grammar)
{
    start((struct grammar_options){.total_mb = SCRIPTED_FILL_MB});
    uint64_t neighbour = peer_open(&other, "sound");
    uint64_t handle = peer_open(&one, "flood 1");
    cr_assert_eq(peer_prepare(&one, &handle, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&one, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&one, handle), 0);
    cr_assert(strstr(one.fault.message, "grammar_total_mb"), "%s", one.fault.message);
    uint64_t compiles = stats().compiles;
    cr_assert_eq(peer_prepare(&other, &neighbour, 1), LPSD_OK);
    cr_assert_eq(peer_commit(&other, ALWAYS), LPSD_OK);
    cr_assert_eq(peer_mask(&other, neighbour), scripted_mask(SCRIPTED_ALWAYS));
    cr_assert_eq(stats().compiles, compiles);
    cr_assert_eq(call_on(&one, GRAMMAR_ROLLBACK, handle, 1), LPSD_OK);
    cr_assert_eq(peer_mask(&one, handle), scripted_mask(0));
}

Test(supervisor, the_total_of_memory_counts_each_tokenizer_once)
{
    start((struct grammar_options){.total_mb = TOTAL_MB});
    uint32_t eos[] = {SCRIPTED_LARGE_EOS, SCRIPTED_LARGE_EOS + 1, SCRIPTED_LARGE_EOS + 2};
    cr_assert_eq(peer_call(&one, tokenizer_call(&eos[0])), LPSD_OK);
    one.tokenizer = one.call.opened;
    cr_assert(peer_open(&one, "a") && peer_open(&one, "b") && peer_open(&one, "c"));
    cr_assert_eq(peer_call(&one, tokenizer_call(&eos[1])), LPSD_OK);
    uint64_t second = one.call.opened;
    peer_call(&one, tokenizer_call(&eos[2]));
    expect_fault(&one, LPSD_BUSY, "no memory is left for the tokenizer");
    cr_assert_eq(call_on(&one, GRAMMAR_CLOSE, second, 0), LPSD_OK);
    cr_assert_eq(peer_call(&one, tokenizer_call(&eos[2])), LPSD_OK);
    AWAIT(stats().tokenizers == 3);
}

Test(supervisor, probe_names_what_is_missing)
{
    char found[FAULT_MESSAGE_SIZE];
    struct grammar_options options = {.engine = SCRIPTED_ENGINE};
    cr_assert_eq(grammar_probe(&options, found, sizeof found, &one.fault), LPSD_OK);
    cr_assert(strstr(found, SCRIPTED_ENGINE), "%s", found);

    const struct {
        struct grammar_options options;
        const char *words;
    } cases[] = {{{.worker = "tests/no-worker"}, "tests/no-worker: No such file"},
                 {{.engine = "tests/no-engine"}, "pip install llguidance"},
                 {{.engine = "Makefile"}, "cannot load the grammar engine Makefile"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cr_assert_neq(grammar_probe(&cases[i].options, found, sizeof found, &one.fault), LPSD_OK);
        expect_fault(&one, LPSD_UNSUPPORTED, cases[i].words);
    }
}
