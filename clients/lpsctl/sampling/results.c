#include "clients/lpsctl/sampling/results.h"

#include <inttypes.h>

#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/output/table.h"

/* A token with what is known of it. Rank 0 means that no log-probability was taken. */
struct scored {
    int64_t id;
    int64_t rank;
    double logprob;
};

static const lpsd_array *job_ids(const struct ctl_job *job)
{
    return job->batch.tokens.place ? &job->batch.tokens : &job->batch.token_ids;
}

static double float_at(const lpsd_array *array, uint32_t row, uint32_t col)
{
    return real_at(array_row(array, row), array->type, col);
}

static struct scored token_at(const struct ctl_job *job, uint32_t output, uint32_t col)
{
    struct scored token = {.id = array_integer(job_ids(job), output, col, 0)};
    if (job->batch.rank.place) {
        token.rank = array_integer(&job->batch.rank, output, col, 0);
        token.logprob = float_at(&job->batch.logprob, output, col);
    }
    return token;
}

/* The token of that rank at a position. Its id is -1 past the last. */
static struct scored top_at(const struct ctl_job *job, uint32_t output, uint32_t position,
                            uint32_t rank)
{
    uint32_t room = job->batch.top_ids.cols / job->positions;
    if (rank > room)
        return (struct scored){.id = -1};
    uint32_t col = position * room + rank - 1;
    return (struct scored){array_integer(&job->batch.top_ids, output, col, 0), rank,
                           float_at(&job->batch.top_logprobs, output, col)};
}

/* One of the ids that sample scores beside its draw. */
static struct scored named_at(const struct ctl_job *job, uint32_t output, uint32_t col)
{
    return (struct scored){array_integer(&job->batch.token_ids, output, col, 0),
                           array_integer(&job->batch.token_ranks, output, col, 0),
                           float_at(&job->batch.token_logprobs, output, col)};
}

/* The kept ids of a position that --kept has room for. Returns how many there are. */
static uint32_t kept_at(const struct ctl_job *job, uint32_t output, uint32_t position,
                        const int32_t **ids)
{
    uint32_t room = job->batch.kept_ids.cols / job->positions;
    int64_t count = array_integer(&job->batch.kept_count, output, position, 0);
    if (room > 0)
        *ids = (const int32_t *)tensor_row(JOB_TENSOR(job, kept_ids), output) +
               (size_t)position * room;
    return count < room ? (uint32_t)count : room;
}

/* How many ids an output has before its padding. */
static uint32_t id_count(const lpsd_array *ids, uint32_t output)
{
    uint32_t count = ids->cols;
    while (count > 0 && array_integer(ids, output, count - 1, 0) < 0)
        count--;
    return count;
}

/* ---- JSON ---- */

static void scored_json(const struct ctl_job *job, struct json *json, struct scored token)
{
    job_json_token(job, json, token.id);
    if (job->batch.rank.place) {
        json_real(json, "logprob", token.logprob);
        json_integer(json, "rank", token.rank);
    }
}

static void position_json(const struct ctl_job *job, struct json *json, uint32_t output,
                          uint32_t position)
{
    if (job->batch.entropy.place)
        json_real(json, "entropy", float_at(&job->batch.entropy, output, position));
    if (job->batch.kept_count.place) {
        json_integer(json, "kept_count",
                     array_integer(&job->batch.kept_count, output, position, 0));
        json_open(json, "kept_ids", '[');
        const int32_t *ids = NULL;
        for (uint32_t i = 0, count = kept_at(job, output, position, &ids); i < count; i++)
            json_integer(json, NULL, ids[i]);
        json_close(json, ']');
    }
    if (!job->batch.top_ids.place)
        return;
    json_open(json, "top", '[');
    struct scored token;
    for (uint32_t rank = 1; (token = top_at(job, output, position, rank)).id >= 0; rank++) {
        json_open(json, NULL, '{');
        scored_json(job, json, token);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void extras_json(const struct ctl_job *job, struct json *json, uint32_t output)
{
    if (job->batch.token_ranks.place) {
        json_open(json, "scores", '[');
        for (uint32_t col = 0, count = id_count(&job->batch.token_ids, output); col < count;
             col++) {
            json_open(json, NULL, '{');
            scored_json(job, json, named_at(job, output, col));
            json_close(json, '}');
        }
        json_close(json, ']');
    }
    if (job->batch.path.place) {
        json_open(json, "path", '[');
        for (uint32_t i = 0; i < array_integer(&job->batch.accepted, output, 0, 0); i++)
            json_integer(json, NULL, array_integer(&job->batch.path, output, i, 0));
        json_close(json, ']');
    }
    if (job->batch.next_state.place) {
        json_open(json, "state", '[');
        for (uint32_t i = 0; i < LPSD_STATE_SIZE; i++)
            json_real(json, NULL, float_at(&job->batch.next_state, output, i));
        json_close(json, ']');
    }
}

static void output_json(const struct ctl_job *job, struct json *json, lpsd_op op, uint32_t output)
{
    json_string(json, "status", lpsd_status_name(job_status(job, output)));
    if (op != LPSD_OP_SCORE)
        job_json_seed(json, array_integer(&job->batch.seed, output, 0, 0));
    if (op == LPSD_OP_VERIFY)
        json_integer(json, "accepted", array_integer(&job->batch.accepted, output, 0, 0));
    if (op == LPSD_OP_SAMPLE) {
        scored_json(job, json, token_at(job, output, 0));
    } else {
        json_open(json, "tokens", '[');
        for (uint32_t col = 0, count = id_count(job_ids(job), output); col < count; col++) {
            json_open(json, NULL, '{');
            scored_json(job, json, token_at(job, output, col));
            if (op == LPSD_OP_VERIFY)
                position_json(job, json, output, col);
            json_close(json, '}');
        }
        json_close(json, ']');
    }
    if (op != LPSD_OP_VERIFY)
        position_json(job, json, output, 0);
    extras_json(job, json, output);
}

void results_json(const struct ctl_job *job, lpsd_op op)
{
    struct json json = {.stream = stdout};
    json_open(&json, NULL, '{');
    json_open(&json, "rows", '[');
    for (uint32_t output = 0; output < job->outputs; output++) {
        json_open(&json, NULL, '{');
        output_json(job, &json, op, output);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
}

/* ---- Text ---- */

static void scored_text(const struct ctl_job *job, struct table *table, struct scored token,
                        const char *note)
{
    table_cell(table, "%" PRId64, token.id);
    table_cell(table, "%s", job_show_word(job, token.id).text);
    if (token.rank > 0 || (job->batch.token_ids.place && token.logprob < 0)) {
        table_cell(table, "%.4f", token.logprob);
        table_cell(table, "%.0" PRId64, token.rank);
    } else {
        table_skip(table, 2);
    }
    table_cell(table, "%s", note);
}

static void position_text(const struct ctl_job *job, struct table *table, uint32_t output,
                          uint32_t position)
{
    struct scored token;
    for (uint32_t rank = 1; (token = top_at(job, output, position, rank)).id >= 0; rank++) {
        table_skip(table, 1);
        scored_text(job, table, token, "top");
    }
    if (job->batch.entropy.place)
        table_note(table, "     entropy %.4f", float_at(&job->batch.entropy, output, position));
    if (!job->batch.kept_count.place)
        return;
    int64_t kept = array_integer(&job->batch.kept_count, output, position, 0);
    char line[DEFAULT_TOP * sizeof ", 4194304"] = "";
    const int32_t *ids = NULL;
    uint32_t shown = 0;
    size_t used = 0;
    for (uint32_t count = kept_at(job, output, position, &ids);
         shown < count && shown < DEFAULT_TOP; shown++)
        used += (size_t)snprintf(line + used, sizeof line - used, "%s %d", shown ? "," : ":",
                                 ids[shown]);
    table_note(table, "     keeps %" PRId64 "%s%s", kept, line,
               shown && shown < kept ? ", ..." : "");
}

static void extras_text(const struct ctl_job *job, struct table *table, uint32_t output)
{
    uint32_t named = job->batch.token_ranks.place ? id_count(&job->batch.token_ids, output) : 0;
    for (uint32_t col = 0; col < named; col++) {
        table_skip(table, 1);
        scored_text(job, table, named_at(job, output, col), "scored");
    }
    const lpsd_array *state = &job->batch.next_state;
    if (state->place)
        table_note(table, "     state %.9g,%.9g", float_at(state, output, 0),
                   float_at(state, output, 1));
}

static void output_text(const struct ctl_job *job, struct table *table, lpsd_op op, uint32_t output)
{
    if (job_status(job, output) != LPSD_ROW_OK) {
        table_cell(table, "%" PRIu32, output);
        scored_text(job, table,
                    (struct scored){.id = array_integer(&job->batch.tokens, output, 0, -1)},
                    lpsd_status_name(job_status(job, output)));
        return;
    }
    for (uint32_t col = 0, count = id_count(job_ids(job), output); col < count; col++) {
        const char *note = "";
        if (op == LPSD_OP_VERIFY)
            note = col < array_integer(&job->batch.accepted, output, 0, 0) ? "accepted" : "drawn";
        table_cell(table, "%" PRIu32, output);
        char draft[SHORT_TEXT_SIZE];
        if (job->batch.path.place && *note == 'a') {
            snprintf(draft, sizeof draft, "accepted draft %d",
                     (int)array_integer(&job->batch.path, output, col, 0));
            note = draft;
        }
        scored_text(job, table, token_at(job, output, col), note);
        if (op == LPSD_OP_VERIFY)
            position_text(job, table, output, col);
    }
    if (op != LPSD_OP_VERIFY)
        position_text(job, table, output, 0);
    extras_text(job, table, output);
}

lpsd_code results_text(const struct ctl_job *job, lpsd_op op)
{
    static const char *const titles[] = {">ROW", ">TOKEN", "<WORD", ">LOGPROB", ">RANK", "<", NULL};
    struct table table;
    table_start(&table, titles);
    for (uint32_t output = 0; output < job->outputs; output++)
        output_text(job, &table, op, output);
    return table_finish(&table, stdout, job->fault);
}
