#include "clients/llama/server/grammar.h"

#include <math.h>

#include "clients/llama/server/report.h"
#include "clients/llama/server/triggers.h"
#include "clients/llama/server/vocabulary.h"
#include "core/base/portable.h"

#define WORD_BITS 32

struct grammar {
    const struct llama_vocab *vocab;
    struct llama_sampler *stock;
    lpsd_constraint *constraint; /* NULL once `stock` has taken over */
    /* The tokens that `stock` lacks. It gets none, and so costs nothing, until it takes over. */
    struct bytes accepted;
    struct triggers triggers;
    bool lazy;
    bool waiting; /* for a trigger */
    /* llama.cpp asks about the drawn token, and about all of them if that is forbidden. One mask
     * answers both. */
    bool has_mask;
    size_t words;
    uint32_t mask[];
};

static lpsd_sampler *grammar_lpsd;
static struct llama_sampler_i interface;

void grammar_configure(lpsd_sampler *lpsd)
{
    grammar_lpsd = lpsd;
}

/* Leaves the grammar to llama.cpp for good. */
static void grammar_release(struct grammar *self)
{
    lpsd_constraint_close(self->constraint);
    self->constraint = NULL;
}

/* Does that and logs why, unless `why` is NULL. */
static void grammar_give_up(struct grammar *self, const char *why)
{
    if (!why)
        return;
    report_stock_grammar(why);
    grammar_release(self);
}

static const char *failure_of(lpsd_code code)
{
    return code == LPSD_OK ? NULL : lpsd_error_message();
}

/* For a token that its grammar forbids, llama.cpp throws a C++ exception through this file, so that
 * the server reacts as a stock one does. A caller must hold nothing that it has yet to release. */
static struct llama_sampler *stock_catch_up(struct grammar *self)
{
    size_t count = bytes_tokens(&self->accepted);
    self->accepted.size = 0;
    for (size_t i = 0; i < count; i++)
        llama_sampler_accept(self->stock, ((const llama_token *)self->accepted.data)[i]);
    return self->stock;
}

/* Starts the constraint if the last accepted token completes a trigger. */
static const char *grammar_await(struct grammar *self)
{
    struct bytes start = {0};
    const char *why = triggers_find(&self->triggers, self->vocab, &self->accepted, &start);
    self->waiting = start.size == 0;
    if (!why && !self->waiting)
        why =
            failure_of(lpsd_constraint_commit(self->constraint, start.data, bytes_tokens(&start)));
    bytes_free(&start);
    return why;
}

/* Accepts the token, or says why not. lpsd then computes the next mask while the model runs. */
static const char *grammar_advance(struct grammar *self, llama_token token)
{
    self->has_mask = false;
    if (!bytes_append(&self->accepted, &token, sizeof token))
        return "out of memory";
    const char *why =
        self->waiting ? grammar_await(self)
                      : failure_of(lpsd_constraint_commit(self->constraint, (uint32_t *)&token, 1));
    if (why)
        self->accepted.size -= sizeof token;
    return why;
}

static const char *on_name(const struct llama_sampler *sampler)
{
    (void)sampler;
    return "lpsd-grammar";
}

static void on_accept(struct llama_sampler *sampler, llama_token token)
{
    struct grammar *self = sampler->ctx;
    /* A slot keeps its sampler until its next request, and lpsd cannot evict or reuse a grammar's
     * process while a constraint holds it. */
    if (self->constraint && llama_vocab_is_eog(self->vocab, token)) {
        grammar_release(self);
        return;
    }
    if (self->constraint)
        grammar_give_up(self, grammar_advance(self, token));
    if (!self->constraint)
        llama_sampler_accept(stock_catch_up(self), token);
}

static void on_apply(struct llama_sampler *sampler, llama_token_data_array *candidates)
{
    struct grammar *self = sampler->ctx;
    if (self->constraint && self->waiting)
        return;
    if (self->constraint && !self->has_mask) {
        const char *why =
            failure_of(lpsd_constraint_mask(self->constraint, self->mask, self->words));
        grammar_give_up(self, why);
        self->has_mask = !why;
        if (!why)
            report_mask();
    }
    if (!self->constraint) {
        llama_sampler_apply(stock_catch_up(self), candidates);
        return;
    }
    for (size_t i = 0; i < candidates->size; i++) {
        uint32_t id = (uint32_t)candidates->data[i].id;
        if (id / WORD_BITS >= self->words || !(self->mask[id / WORD_BITS] >> id % WORD_BITS & 1))
            candidates->data[i].logit = -INFINITY;
    }
}

static void on_reset(struct llama_sampler *sampler)
{
    struct grammar *self = sampler->ctx;
    self->accepted.size = 0;
    self->waiting = self->lazy;
    self->has_mask = false;
    if (self->constraint)
        grammar_give_up(self, failure_of(lpsd_constraint_reset(self->constraint)));
    else
        llama_sampler_reset(self->stock);
}

static struct grammar *grammar_new(const struct llama_vocab *vocab, bool lazy)
{
    size_t words = mask_words((uint32_t)llama_vocab_n_tokens(vocab));
    struct grammar *self = malloc(sizeof *self + words * sizeof *self->mask);
    if (self)
        *self = (struct grammar){.vocab = vocab, .lazy = lazy, .waiting = lazy, .words = words};
    return self;
}

static void grammar_free(struct grammar *self)
{
    if (!self)
        return;
    llama_sampler_free(self->stock);
    lpsd_constraint_close(self->constraint);
    bytes_free(&self->accepted);
    triggers_free(&self->triggers);
    free(self);
}

/* The clone keeps this interface even once llama.cpp has taken over, because llama_sampler_copy,
 * in later builds, moves a clone's context into a sampler of the original's kind. */
static struct llama_sampler *on_clone(const struct llama_sampler *sampler)
{
    struct grammar *self = sampler->ctx;
    struct grammar *copy = grammar_new(self->vocab, self->lazy);
    if (!copy || !bytes_append(&copy->accepted, self->accepted.data, self->accepted.size) ||
        triggers_copy(&copy->triggers, &self->triggers)) {
        grammar_free(copy);
        grammar_give_up(self, "out of memory");
        return llama_sampler_clone(stock_catch_up(self));
    }
    if (self->constraint)
        grammar_give_up(self,
                        failure_of(lpsd_constraint_fork(self->constraint, &copy->constraint)));
    copy->waiting = self->waiting;
    copy->stock = llama_sampler_clone(self->stock);
    return llama_sampler_init(&interface, copy);
}

static void on_free(struct llama_sampler *sampler)
{
    grammar_free(sampler->ctx);
}

static struct llama_sampler_i interface = {
    .name = on_name,
    .accept = on_accept,
    .apply = on_apply,
    .reset = on_reset,
    .clone = on_clone,
    .free = on_free,
};

/* What lpsd would read otherwise than llama.cpp does in this valid GBNF, or NULL. */
static const char *gbnf_difference(const char *text)
{
    while (*(text += strcspn(text, "<\"[#"))) {
        /* Where a token fits a name and some text, llama.cpp follows both, and lpsd the name. */
        if (*text == '<')
            return "it names a token";
        /* llama.cpp skips [] and [^], where lpsd reads no character and any character. */
        if (*text == '[' && text[1 + (text[1] == '^')] == ']')
            return "it has an empty class";
        const char *ends = *text == '"' ? "\"" : *text == '[' ? "]" : "\r\n";
        bool escapes = *text != '#';
        for (text++; *text && !strchr(ends, *text); text++)
            text += escapes && *text == '\\' && text[1];
        text += *text != '\0';
    }
    return NULL;
}

static const char *grammar_open(struct grammar *self, const struct grammar_source *source)
{
    if (strcmp(source->root, "root") != 0)
        return "its first rule is not named root";
    const char *why = gbnf_difference(source->text);
    if (!why)
        why = triggers_read(&self->triggers, source->patterns, source->pattern_count,
                            source->tokens, source->token_count);
    return why ? why
               : vocabulary_constrain(grammar_lpsd, source->vocab, source->text, &self->constraint);
}

struct llama_sampler *grammar_replace(struct llama_sampler *stock,
                                      const struct grammar_source *source)
{
    if (!grammar_lpsd || !source->text || !*source->text)
        return stock;
    if (!stock) {
        report_line("llama.cpp finds a request's grammar invalid, so nothing enforces it");
        return NULL;
    }
    struct grammar *self = grammar_new(source->vocab, source->lazy);
    const char *why = self ? grammar_open(self, source) : "out of memory";
    if (why) {
        report_stock_grammar(why);
        grammar_free(self);
        return stock;
    }
    self->stock = stock;
    return llama_sampler_init(&interface, self);
}
