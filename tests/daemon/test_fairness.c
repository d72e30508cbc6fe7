/* What the scheduler takes a row to cost, and whose turn comes next. No thread runs here. */
#include <criterion/criterion.h>

#include "daemon/scheduler/cost.h"
#include "daemon/scheduler/job.h"

#define VOCAB 1000

static struct task task_of(uint32_t vocab)
{
    struct task task = {.count = 1, .positions = 1};
    task.args.logits = lpsd_table(NULL, LPSD_F32, 1, vocab);
    task.args.tokens = lpsd_results(NULL, LPSD_I32, 1, 1);
    return task;
}

Test(fairness, a_row_costs_more_with_each_thing_that_it_asks_for)
{
    struct task task = task_of(VOCAB);
    uint64_t plain = output_cost(&task, false);
    cr_expect(task_is_brief(&task));

    task.args.logprob = lpsd_results(NULL, LPSD_F32, 1, 1);
    uint64_t scored = output_cost(&task, false);
    cr_expect_gt(scored, 2 * plain);
    task.args.logprob.cols = LPSD_MAX_LOGPROBS;
    cr_expect_gt(output_cost(&task, false), 10 * scored);
    cr_expect(!task_is_brief(&task));
    task.args.logits.cols = 100 * VOCAB;
    scored = output_cost(&task, false);
    task.args.token_ids = lpsd_table(NULL, LPSD_I32, 1, LPSD_MAX_LOGPROBS);
    cr_expect_gt(output_cost(&task, false), 10 * scored);

    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        task = task_of(VOCAB);
        *batch_argument(&task.args, id) = lpsd_table(NULL, LPSD_I32, 1, VOCAB);
        if (argument_table[id].flags & ARGUMENT_LIST)
            cr_expect(output_cost(&task, false) > 10 * plain && !task_is_brief(&task), "%s",
                      argument_name(id));
    }
    task = task_of(VOCAB);
    task.args.typical_p = lpsd_real(0.9);
    cr_expect_gt(output_cost(&task, false), 4 * plain);
    task = task_of(VOCAB);
    task.positions = 4;
    cr_expect_eq(output_cost(&task, false), 4 * plain);
}

Test(fairness, a_wide_table_costs_what_its_lists_do)
{
    const int32_t lens[] = {3, 10, -5};
    struct task narrow = task_of(VOCAB);
    narrow.args.history = lpsd_table(NULL, LPSD_I32, 3, 10);
    struct task wide = narrow;
    wide.args.history.cols = 100000;
    wide.args.history_len = lpsd_column(lens, LPSD_I32, 3);
    cr_expect_eq(output_cost(&wide, false), output_cost(&narrow, false));
}

static struct scheduler scheduler;

struct contender {
    struct session session;
    struct job job;
    uint64_t cost, turns;
};

static void contender_join(struct contender *contender, uint64_t cost)
{
    *contender = (struct contender){
        .session.scheduler = &scheduler, .job.session = &contender->session, .cost = cost};
    list_init(&contender->session.queue[QUEUE_CPU]);
    list_init(&contender->session.turn[QUEUE_CPU]);
    list_init(&contender->job.turn);
    queue_add(&contender->job, QUEUE_CPU);
}

static void turns_run(int count)
{
    for (int i = 0; i < count; i++) {
        struct contender *contender =
            LIST_ITEM(queue_take(&scheduler, QUEUE_CPU), struct contender, job);
        contender->turns++;
        queue_charge(&contender->session, QUEUE_CPU, contender->cost - BRIEF_COST);
        queue_add(&contender->job, QUEUE_CPU);
    }
}

Test(fairness, clients_get_equal_work_whatever_their_rows_cost)
{
    static struct contender dear;
    static struct contender cheap[2];
    list_init(&scheduler.turns[QUEUE_CPU]);
    contender_join(&dear, UINT64_C(100) * BRIEF_COST);
    turns_run(1000);

    /* Newcomers owe nothing, and have saved nothing up. */
    contender_join(&cheap[0], BRIEF_COST);
    contender_join(&cheap[1], BRIEF_COST);
    dear.turns = 0;
    turns_run(200);
    cr_expect_eq(dear.turns, 0);
    turns_run(10 * 201);
    cr_expect_eq(dear.turns, 10);
    cr_expect_eq(cheap[0].turns, 1100);
    cr_expect_eq(cheap[1].turns, 1100);
}
