#include "tests/kernels/reference.h"

#include <stdlib.h>

#include "kernels/entropy.h"
#include "kernels/results.h"
#include "tests/kernels/reference_rules.h"

struct ranked_token {
    float value;
    uint32_t id;
};

/* Tokens in rank order. */
struct ranked_row {
    struct ranked_token *entries;
    uint32_t count;
};

static void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

static int by_rank(const void *left, const void *right)
{
    const struct ranked_token *a = left;
    const struct ranked_token *b = right;
    if (a->value != b->value)
        return a->value > b->value ? -1 : 1;
    return a->id < b->id ? -1 : 1;
}

static bool unmasked(const struct row *row, uint32_t id)
{
    return id < row->limit && (!row->mask || row->mask[id / 32] >> id % 32 & 1) &&
           (!row->grammar_mask || row->grammar_mask[id / 32] >> id % 32 & 1);
}

static bool value_bad(const struct row *row, float value)
{
    return !(value < INFINITY) || (row->probs && value < 0);
}

static bool *allow(const struct row *row)
{
    bool *allowed = zeroed(row->vocab, sizeof *allowed);
    bool *going_on = zeroed(row->vocab, sizeof *going_on);
    for (uint32_t id = 0; id < row->vocab; id++)
        going_on[id] = allowed[id] = unmasked(row, id) && logit_at(row->logits, row->type, id) !=
                                                              (row->probs ? 0 : -INFINITY);
    for (uint32_t i = 0; i < row->stop_ids.len; i++)
        if ((uint64_t)list_id(&row->stop_ids, i) < row->vocab)
            going_on[list_id(&row->stop_ids, i)] = false;
    bool any = memchr(going_on, true, row->vocab) != NULL;
    free(any ? allowed : going_on);
    return any ? going_on : allowed;
}

struct change {
    float bias;
    uint32_t count;
    bool biased;
    bool repeated;
};

static bool list_changes(const struct row *row, struct change *changes)
{
    for (uint32_t i = 0; i < row->bias_ids.len; i++) {
        int64_t id = list_id(&row->bias_ids, i);
        if (!row_bias_valid(row, id, row_bias_value(row, i)) || changes[id].biased)
            return false;
        changes[id] = (struct change){.bias = row_bias_value(row, i), .biased = true};
    }
    for (uint32_t i = 0; i < row->history_len; i++) {
        uint64_t id = (uint64_t)row_history_id(row, i);
        if (id < row->vocab) {
            changes[id].repeated |= i >= row->repetition_from;
            changes[id].count += i >= row->count_from;
        }
    }
    return true;
}

/* `stage` is RAW, MASKED, or SCALED for the adjusted row. */
static lpsd_status rank_row(const struct row *row, uint32_t stage, struct ranked_row *ranking)
{
    *ranking = (struct ranked_row){zeroed(row->vocab, sizeof(struct ranked_token)), 0};
    struct change *changes = zeroed(row->vocab, sizeof *changes);
    bool *allowed = allow(row);
    lpsd_status status = LPSD_ROW_OK;
    if (stage >= LPSD_LOGPROBS_SCALED && !list_changes(row, changes))
        status = LPSD_ROW_BAD_PARAM;
    else if (row->grammar_failed)
        status = LPSD_ROW_CONSTRAINT_FAILED;
    for (uint32_t id = 0; id < row->valid_vocab && status == LPSD_ROW_OK; id++) {
        float x = logit_at(row->logits, row->type, id);
        if (stage == LPSD_LOGPROBS_RAW ? value_bad(row, x) || (row->probs && x == 0) : !allowed[id])
            continue;
        if (stage >= LPSD_LOGPROBS_SCALED)
            x = row_adjust_token(row, id, x, changes[id].bias, changes[id].repeated,
                                 changes[id].count);
        if (value_bad(row, x))
            status = LPSD_ROW_BAD_VALUE;
        else if (x > -INFINITY)
            ranking->entries[ranking->count++] = (struct ranked_token){x, id};
    }
    free(allowed);
    free(changes);
    qsort(ranking->entries, ranking->count, sizeof(struct ranked_token), by_rank);
    return status == LPSD_ROW_OK && ranking->count == 0 ? LPSD_ROW_EMPTY : status;
}

static uint64_t prefix_weight(struct ranked_row ranking, const struct weigher *w, uint32_t count)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += weigh(w, ranking.entries[i].value);
    return total;
}

static uint32_t kept_count(const struct row *row, struct ranked_row ranking)
{
    if (row_greedy(row))
        return 1;
    float temperature = row->order == LPSD_ORDER_LLAMACPP ? 1 : row->temperature;
    struct weigher w = weigher_make(ranking.entries[0].value, temperature, row->probs);
    uint32_t by_k = row->top_k ? min_u32(row->top_k, ranking.count) : ranking.count;
    uint32_t by_both = by_k;
    float threshold = row->min_p > 0 ? min_p_threshold(&w, row->min_p) : -INFINITY;
    while (ranking.entries[by_both - 1].value < threshold)
        by_both--;
    if (row->top_p >= 1)
        return by_both;
    uint32_t base = row->order == LPSD_ORDER_JOINT  ? ranking.count
                    : row->order == LPSD_ORDER_VLLM ? by_both
                                                    : by_k;
    uint64_t need = top_p_need(row->top_p, row->top_p_rule, prefix_weight(ranking, &w, base));
    uint32_t by_p = 0;
    for (uint64_t mass = 0; mass < need; by_p++)
        mass += weigh(&w, ranking.entries[by_p].value);
    if (row->top_p_rule == LPSD_TOP_P_WITHIN && by_p > 1)
        by_p--;
    return min_u32(by_both, by_p);
}

/* Each id's weight, and after them their sum. */
static uint64_t *weights_by_id(const struct row *row, struct ranked_row ranking, float temperature)
{
    struct weigher w = weigher_make(ranking.entries[0].value, temperature, row->probs);
    uint64_t *weights = zeroed(row->vocab, sizeof *weights);
    for (uint32_t i = 0; i < ranking.count; i++)
        weights[ranking.entries[i].id] = weigh(&w, ranking.entries[i].value);
    weights[row->vocab] = prefix_weight(ranking, &w, ranking.count);
    return weights;
}

static int64_t draw(const struct row *row, const uint64_t *weights, enum rng_purpose purpose)
{
    uint64_t target = draw_target(row_random(row, purpose), weights[row->vocab]);
    int64_t id = 0;
    for (uint64_t running = weights[0]; running <= target; running += weights[id])
        id++;
    return id;
}

/* Every kept token gets its noise. */
static int64_t race_winner(const struct row *row, struct ranked_row kept)
{
    struct race race = race_make(row->seed, row->offset, row->stream, row->temperature, row->probs);
    uint64_t best = 0;
    uint32_t winner = 0;
    for (uint32_t i = 0; i < kept.count; i++) {
        uint32_t id = kept.entries[i].id;
        uint64_t score =
            race_score(&race, race_logit(&race, kept.entries[i].value), plain_noise(&race, id));
        if (score > best || (score == best && id < winner)) {
            best = score;
            winner = id;
        }
    }
    return winner;
}

/* Returns -1 for BAD_VALUE. */
static int64_t judge_draft(const struct row *row, const uint64_t *p, struct row drafter,
                           int64_t draft, bool *accepted)
{
    struct ranked_row ranking;
    bool inside = draft >= 0 && draft < row->vocab;
    if (rank_row(&drafter, LPSD_LOGPROBS_MASKED, &ranking) != LPSD_ROW_OK ||
        (inside && logit_at(drafter.logits, drafter.type, (uint32_t)draft) == 0)) {
        free(ranking.entries);
        return -1;
    }
    uint64_t *q = weights_by_id(&drafter, ranking, 1);
    uint64_t p_unit = share_unit(p[row->vocab]);
    uint64_t q_unit = share_unit(q[row->vocab]);
    *accepted = inside && draft_accepted(row_random(row, RNG_ACCEPT), share_of(p[draft], p_unit),
                                         share_of(q[draft], q_unit));
    q[row->vocab] = 0;
    for (uint32_t id = 0; id < row->vocab; id++) {
        q[id] = residual_share(share_of(p[id], p_unit), share_of(q[id], q_unit));
        q[row->vocab] += q[id];
    }
    int64_t token = *accepted ? draft : draw(row, q[row->vocab] ? q : p, RNG_RESIDUAL);
    free(q);
    free(ranking.entries);
    return token;
}

/* With no row, it writes the results of a position that has no token. */
static void write_logprobs(const struct task *task, uint32_t output, uint32_t position,
                           const struct row *row, int64_t token)
{
    const lpsd_batch *args = &task->args;
    struct ranked_row ranking = {NULL, 0};
    struct weigher w = {0};
    double log_of_total = 0;
    if (row && row->logprobs >= 0) {
        rank_row(row, row->logprobs_mode, &ranking);
        if (row->logprobs_mode == LPSD_LOGPROBS_PROCESSED)
            ranking.count = kept_count(row, ranking);
        w = weigher_make(ranking.entries[0].value, row_logprobs_temperature(row), row->probs);
        log_of_total = log_total(prefix_weight(ranking, &w, ranking.count));
    }
    for (uint32_t which = 0; which < SCORINGS; which++) {
        struct scoring ids = task_scoring(task, which, position);
        for (uint32_t i = 0; i < ids.count; i++) {
            uint32_t at = 0;
            while (at < ranking.count &&
                   ranking.entries[at].id != scoring_id(task, &ids, output, i, token))
                at++;
            float value = at < ranking.count ? ranking.entries[at].value : -INFINITY;
            scoring_store(&ids, output, i, log_probability(&w, value, log_of_total),
                          at < ranking.count ? at + 1 : 0);
        }
    }
    uint64_t bits = 0;
    for (uint32_t i = 0; i < ranking.count; i++)
        bits += weighted_bits(weigh(&w, ranking.entries[i].value),
                              bits_below_best(&w, ranking.entries[i].value));
    array_store_real(
        &args->entropy, output, position,
        ranking.count ? (float)entropy_of(prefix_weight(ranking, &w, ranking.count), bits) : NAN);
    for (uint32_t i = 0; i < task->top_n; i++) {
        bool there = i < ranking.count && (int32_t)i < row->logprobs;
        uint32_t col = position * task->top_n + i;
        array_store_integer(&args->top_ids, output, col,
                            there ? (int64_t)ranking.entries[i].id : -1);
        array_store_real(
            &args->top_logprobs, output, col,
            log_probability(&w, there ? ranking.entries[i].value : -INFINITY, log_of_total));
    }
    free(ranking.entries);
}

static lpsd_status open_row(const struct task *task, uint32_t output, uint32_t position,
                            uint32_t depth, struct row *row, struct ranked_row *kept)
{
    *kept = (struct ranked_row){NULL, 0};
    lpsd_status status = row_load_at(task, output, position, depth, row);
    if (status == LPSD_ROW_OK && task_has_rules(task) && !reference_rules(task, row))
        status = LPSD_ROW_BAD_PARAM;
    if (status == LPSD_ROW_OK)
        status = rank_row(row, LPSD_LOGPROBS_SCALED, kept);
    if (status == LPSD_ROW_OK)
        kept->count = kept_count(row, *kept);
    return status;
}

/* With no weights, it writes a failed row's zeros. */
static void write_trace(const struct task *task, uint32_t output, const uint64_t *weights,
                        uint32_t kept)
{
    uint32_t vocab = task->args.logits.cols;
    array_store_integer(&task->trace, output, TRACE_KEPT, kept);
    array_store_integer(&task->trace, output, TRACE_WEIGHT, weights ? (int64_t)weights[vocab] : 0);
    for (uint32_t id = 0; id < vocab; id++)
        array_store_integer(&task->weights, output, id, weights ? (int64_t)weights[id] : 0);
}

static int by_id(const void *left, const void *right)
{
    return ((const struct ranked_token *)left)->id < ((const struct ranked_token *)right)->id ? -1
                                                                                              : 1;
}

/* This leaves the tokens in id order. */
static void write_kept(const struct task *task, uint32_t output, uint32_t depth,
                       struct ranked_row kept)
{
    if (kept.count > 0 && task_wants_kept(task))
        qsort(kept.entries, kept.count, sizeof *kept.entries, by_id);
    array_store_integer(&task->args.kept_count, output, depth, kept.count);
    for (uint32_t i = 0; i < task->kept_n; i++)
        kept_store(task, output, depth, i, i < kept.count ? (int64_t)kept.entries[i].id : -1);
}

static lpsd_status sample_position(const struct task *task, uint32_t output, uint32_t position,
                                   uint32_t depth, uint32_t *next)
{
    struct row row;
    struct ranked_row kept;
    lpsd_status status = open_row(task, output, position, depth, &row, &kept);
    if (status == LPSD_ROW_OK) {
        uint64_t *p = weights_by_id(&row, kept, row_greedy(&row) ? 1 : row.temperature);
        int64_t draft = task_draft(task, output, position);
        bool races = row.draw == LPSD_DRAW_RACE && !row_greedy(&row);
        int64_t token = races ? race_winner(&row, kept) : draw(&row, p, RNG_DRAW);
        *next = task_child(task, output, position, token);
        const lpsd_array *q = &task->args.draft_probs;
        if (draft != -1 && array_present(q)) {
            struct row drafter = {.logits = array_row(q, output * (task->positions - 1) + position),
                                  .type = q->type,
                                  .vocab = row.vocab,
                                  .valid_vocab = row.vocab,
                                  .limit = row.vocab,
                                  .probs = true};
            bool accepted = false;
            token = judge_draft(&row, p, drafter, draft, &accepted);
            *next = accepted ? position + 1 : 0;
        }
        status = token < 0 ? LPSD_ROW_BAD_VALUE : LPSD_ROW_OK;
        array_store_integer(&task->args.tokens, output, depth, token);
        write_logprobs(task, output, depth, &row, token);
        write_kept(task, output, depth, kept);
        write_trace(task, output, p, kept.count);
        free(p);
    }
    free(kept.entries);
    return status;
}

static lpsd_status run_sample(const struct task *task, uint32_t output)
{
    lpsd_status status;
    uint32_t returned = 0;
    uint32_t position = 0;
    do {
        if (position > 0)
            array_store_integer(&task->args.path, output, returned - 1, position - 1);
        status = sample_position(task, output, position, returned++, &position);
    } while (status == LPSD_ROW_OK && position > 0);
    if (status != LPSD_ROW_OK) {
        returned = 0;
        write_trace(task, output, NULL, 0);
    }
    tokens_finish(task, output, status, returned);
    for (uint32_t depth = returned; depth < task->positions; depth++) {
        write_logprobs(task, output, depth, NULL, -1);
        write_kept(task, output, depth, (struct ranked_row){NULL, 0});
    }
    return status;
}

static void ban(const struct row *row, uint32_t id, bool probs)
{
    uint32_t bits = banned_bits(row->type, probs);
    if (row->type == LPSD_F32)
        memcpy(row->logits + id * sizeof bits, &bits, sizeof bits);
    else
        ((uint16_t *)row->logits)[id] = (uint16_t)bits;
}

static lpsd_status run_filter_or_score(const struct task *task, uint32_t output)
{
    struct row row;
    struct ranked_row kept;
    lpsd_status status = open_row(task, output, 0, 0, &row, &kept);
    if (task->op == LPSD_OP_SCORE) {
        write_logprobs(task, output, 0, status == LPSD_ROW_OK ? &row : NULL, -1);
    } else if (status == LPSD_ROW_OK) {
        bool *keep = zeroed(row.vocab, sizeof *keep);
        for (uint32_t i = 0; i < kept.count; i++)
            keep[kept.entries[i].id] = true;
        for (uint32_t id = 0; id < row.vocab; id++)
            if (!keep[id])
                ban(&row, id, row.probs);
        free(keep);
    }
    free(kept.entries);
    return status;
}

static lpsd_status run_apply_token_bitmask(const struct task *task, uint32_t output)
{
    struct row row;
    lpsd_status status = row_locate(task, output, 0, &row);
    if (status == LPSD_ROW_OK && row.grammar_failed)
        status = LPSD_ROW_CONSTRAINT_FAILED;
    for (uint32_t id = 0; status == LPSD_ROW_OK && id < row.vocab; id++)
        if (!unmasked(&row, id))
            ban(&row, id, false);
    return status;
}

void reference_run(const struct task *task)
{
    for (uint32_t output = 0; output < task->count; output++) {
        lpsd_status status;
        if (task->op == LPSD_OP_SAMPLE || task->op == LPSD_OP_VERIFY)
            status = run_sample(task, output);
        else if (task->op == LPSD_OP_APPLY_TOKEN_BITMASK)
            status = run_apply_token_bitmask(task, output);
        else
            status = run_filter_or_score(task, output);
        array_store_integer(&task->args.status, output, 0, status);
    }
}
