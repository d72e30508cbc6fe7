/* The tokenizer from llama.cpp's vocabulary, and lpsd's grammar sampler beside llama.cpp's. */
#include "clients/llama/server/grammar.h"
#include "lpsd_llama.h"
#include "tests/llama/model.h"
#include "tests/llama/small_vocab.h"
#include "tests/support/support.h"

#include <criterion/criterion.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TOKENS(...)                   \
    (const llama_token[])             \
    {                                 \
        __VA_ARGS__, LLAMA_TOKEN_NULL \
    }
#define CALL "root ::= (\"<call>\" | \"[CALLS]\" | \"a.b\") \"{\" [a-c]{2,5} \"}\""

static struct test_daemon server;
static lpsd_sampler *lpsd;
static struct llama_model *model;
static const struct llama_vocab *vocab;

static void set_up(void)
{
    test_daemon_init(&server);
    test_daemon_start(&server, NULL);
    cr_assert_eq(lpsd_connect(server.socket, NULL, &lpsd), LPSD_OK, "%s", lpsd_error_message());
    model = small_vocab_load(server.folder);
    vocab = llama_model_get_vocab(model);
    grammar_configure(lpsd);
}

static void tear_down(void)
{
    llama_model_free(model);
    lpsd_close(lpsd);
    test_daemon_destroy(&server);
}

TestSuite(tokenizer, .init = set_up, .fini = tear_down, .timeout = 120);
TestSuite(grammar, .init = set_up, .fini = tear_down, .timeout = 120);

static bool takes(uint32_t flags, const char *gbnf, const llama_token *tokens)
{
    lpsd_tokenizer *tokenizer;
    lpsd_constraint *constraint;
    lpsd_constraint_source source = {
        .size = sizeof source, .kind = LPSD_GBNF, .text = gbnf, .text_len = strlen(gbnf)};
    cr_assert_eq(lpsd_llama_tokenizer(lpsd, vocab, flags, &tokenizer), LPSD_OK, "%s",
                 lpsd_llama_error(NULL));
    cr_assert_eq(lpsd_tokenizer_vocab(tokenizer), SMALL_VOCAB);
    cr_assert_eq(lpsd_constraint_open(tokenizer, &source, &constraint), LPSD_OK, "%s",
                 lpsd_error_message());
    lpsd_code code = LPSD_OK;
    for (; code == LPSD_OK && *tokens != LLAMA_TOKEN_NULL; tokens++)
        code = lpsd_constraint_commit(constraint, (const uint32_t *)tokens, 1);
    cr_assert(code == LPSD_OK || code == LPSD_GRAMMAR_ERROR);
    lpsd_constraint_close(constraint);
    lpsd_tokenizer_close(tokenizer);
    return code == LPSD_OK;
}

Test(tokenizer, has_each_tokens_bytes_and_every_end)
{
    const char *gbnf = "root ::= \"<think> <éé\\x00\"";
    cr_assert(takes(
        0, gbnf, TOKENS(SMALL_THINK, SMALL_SPACE_LESS, SMALL_E_ACUTE, 0xc3, 0xa9, 0, SMALL_EOS)));
    cr_assert(takes(0, "root ::= \"ab\"", TOKENS(SMALL_AB, SMALL_END_OF_TURN)));
    cr_assert_not(takes(0, "root ::= \"ab\"", TOKENS('a', SMALL_END_OF_TURN)));
}

Test(tokenizer, control_tokens_are_special_unless_they_are_read_as_grammars_do)
{
    cr_assert_not(takes(0, "root ::= .*", TOKENS(SMALL_CALLS)));
    cr_assert_not(takes(0, "root ::= .*", TOKENS(SMALL_UNKNOWN)));
    cr_assert(takes(0, "root ::= <[260]> \"a\"", TOKENS(SMALL_CALLS, 'a', SMALL_EOS)));

    cr_assert(
        takes(LPSD_LLAMA_AS_GRAMMARS, "root ::= \"[CALLS]\"", TOKENS(SMALL_CALLS, SMALL_EOS)));
    cr_assert_not(takes(LPSD_LLAMA_AS_GRAMMARS, "root ::= \"</s>a\"", TOKENS(SMALL_EOS)));
    cr_assert_not(takes(LPSD_LLAMA_AS_GRAMMARS, "root ::= .*", TOKENS(0)));
}

Test(tokenizer, errors_name_their_cause)
{
    lpsd_tokenizer *tokenizer;
    cr_assert_eq(lpsd_llama_tokenizer(lpsd, NULL, 0, &tokenizer), LPSD_INVALID_ARGUMENT);
    cr_assert_str_eq(lpsd_llama_error(NULL), "the model has no vocabulary");
    cr_assert_eq(lpsd_llama_tokenizer(lpsd, vocab, 2, &tokenizer), LPSD_INVALID_ARGUMENT);
    cr_assert_str_eq(lpsd_llama_error(NULL), "flags: 0x2 has unknown bits");
    cr_assert_eq(lpsd_llama_tokenizer(lpsd, vocab, 0, NULL), LPSD_INVALID_ARGUMENT);
    cr_assert_not_null(strstr(lpsd_llama_error(NULL), "tokenizer"));
}

/* ---- The server's grammar sampler ---- */

struct pair {
    struct llama_sampler *ours, *theirs;
};

/* Sends the standard error, and so the library's log, to a file that log_count reads. */
static FILE *log_capture(void)
{
    FILE *log = tmpfile();
    cr_assert(log && dup2(fileno(log), STDERR_FILENO) >= 0);
    return log;
}

static int log_count(FILE *log, const char *text)
{
    char line[1024];
    int count = 0;
    for (rewind(log); fgets(line, sizeof line, log);)
        count += strstr(line, "llama.cpp enforces") && strstr(line, text);
    return count;
}

static struct pair pair_open(struct grammar_source source)
{
    source.vocab = vocab;
    source.root = source.root ? source.root : "root";
    struct llama_sampler *stock =
        source.lazy ? llama_sampler_init_grammar_lazy_patterns(
                          vocab, source.text, source.root, (const char **)source.patterns,
                          source.pattern_count, source.tokens, source.token_count)
                    : llama_sampler_init_grammar(vocab, source.text, source.root);
    cr_assert_not_null(stock);
    struct llama_sampler *theirs = llama_sampler_clone(stock);
    return (struct pair){grammar_replace(stock, &source), theirs};
}

static struct pair pair_open_lazy(void)
{
    static const char *const words[] = {"a\\.b", "<call>"};
    static const llama_token calls = SMALL_CALLS;
    return pair_open((struct grammar_source){NULL, CALL, NULL, true, words, 2, &calls, 1});
}

static struct pair pair_clone(struct pair pair)
{
    struct pair clone = {llama_sampler_clone(pair.ours), llama_sampler_clone(pair.theirs)};
    /* Later builds restore a sampler from its clone, and require that they are of one kind. */
    cr_assert_eq(clone.ours->iface, pair.ours->iface);
    return clone;
}

static void pair_reset(struct pair pair)
{
    llama_sampler_reset(pair.ours);
    llama_sampler_reset(pair.theirs);
}

static void pair_free(struct pair pair)
{
    llama_sampler_free(pair.ours);
    llama_sampler_free(pair.theirs);
}

static bool allows(struct llama_sampler *sampler, llama_token token)
{
    llama_token_data one = {token, 1, 0};
    llama_sampler_apply(sampler, &(llama_token_data_array){&one, 1, -1, false});
    return one.logit == 1;
}

/* Lists the tokens that both allow, and fails if they differ. llama.cpp allows bytes that start
 * no valid character, so lpsd need only be as strict on those from 0x80. */
static int pair_compare(struct pair pair, llama_token both[SMALL_VOCAB])
{
    static const float zeros[SMALL_VOCAB];
    llama_token_data_array all = candidates_from(zeros, SMALL_VOCAB);
    llama_sampler_apply(pair.ours, &all);
    int count = 0;
    for (llama_token id = 0; id < SMALL_VOCAB; id++) {
        bool ours = all.data[id].logit == 0;
        cr_assert_eq(ours, allows(pair.ours, id));
        if (ours || id < 0x80 || id > 0xff)
            cr_assert_eq(ours, allows(pair.theirs, id), "token %d", id);
        if (ours)
            both[count++] = id;
    }
    return count;
}

/* Returns how many tokens may follow. */
static int pair_feed(struct pair pair, const llama_token *tokens)
{
    llama_token both[SMALL_VOCAB];
    int count = pair_compare(pair, both);
    for (; *tokens != LLAMA_TOKEN_NULL; tokens++) {
        llama_sampler_accept(pair.ours, *tokens);
        llama_sampler_accept(pair.theirs, *tokens);
        count = pair_compare(pair, both);
    }
    return count;
}

Test(grammar, masks_equal_llama_cpps_through_clones_and_resets)
{
    static const char *const grammars[] = {
        "root ::= \"<s>[CALLS]\" (\" <call>{\" | \"<think>\" | \"ab\")+ # <no token>",
        "root ::= \"\\\"<\" [^\"\\]<]{0,6} \"\\\"\" | \"(\" root \")\" | [à-ÿ]+",
        "root ::= .{3} | \"\" | \"[^][]\" [\\[] [[\\]] # []",
    };
    FILE *log = log_capture();
    unsigned seed = 1;
    for (size_t i = 0; i < COUNT(grammars); i++) {
        struct pair pair = pair_open((struct grammar_source){.text = grammars[i]});
        for (int step = 1; step <= 100; step++) {
            llama_token both[SMALL_VOCAB];
            int count = pair_compare(pair, both);
            cr_assert_gt(count, 0);
            /* The tokens of more than a byte are last, and get half of the draws. */
            int among = rand_r(&seed) % 2 || count < 6 ? count : 6;
            llama_token token = both[count - 1 - rand_r(&seed) % among];
            struct pair before = pair_clone(pair);
            pair_feed(pair, TOKENS(token));
            pair_free(step % 4 ? before : pair);
            pair = step % 4 ? pair : before;
            if (llama_vocab_is_eog(vocab, token)) {
                pair_free(pair);
                pair = pair_open((struct grammar_source){.text = grammars[i]});
            }
            if (step % 20 == 0)
                pair_reset(pair);
        }
        cr_assert_str_eq(llama_sampler_name(pair.ours), "lpsd-grammar");
        pair_free(pair);
    }
    cr_assert_eq(log_count(log, ""), 0);
}

Test(grammar, a_negated_class_allows_a_first_byte_that_llama_cpp_forbids)
{
    struct pair pair = pair_open((struct grammar_source){.text = "root ::= [^é]"});
    cr_assert(allows(pair.ours, 0xc3) && !allows(pair.theirs, 0xc3));
    llama_sampler_accept(pair.ours, 0xc3);
    cr_assert(allows(pair.ours, 0xa8) && !allows(pair.ours, 0xa9));
    /* llama.cpp can still take over after that byte. */
    test_daemon_end(&server, SIGKILL);
    llama_sampler_accept(pair.ours, 0xa8);
    cr_assert(allows(pair.ours, SMALL_EOS) && !allows(pair.ours, 'a'));
    pair_free(pair);
}

Test(grammar, a_lazy_one_starts_at_its_trigger)
{
    FILE *log = log_capture();
    struct pair pair = pair_open_lazy();
    /* The word starts inside one token, and ends inside another. */
    cr_assert_eq(pair_feed(pair, TOKENS('a', 'x', 'b', 0xff, SMALL_SPACE_LESS, SMALL_CALL)),
                 SMALL_VOCAB);
    struct pair clone = pair_clone(pair);
    cr_assert_eq(pair_feed(pair, TOKENS(SMALL_MORE_BRACE)), 4);
    cr_assert_eq(pair_feed(pair, TOKENS(SMALL_AB, '}')), 2);
    cr_assert_eq(pair_feed(clone, TOKENS('>')), 1);
    pair_free(clone);

    pair_reset(pair);
    cr_assert_eq(pair_feed(pair, TOKENS(SMALL_CALL, '>')), SMALL_VOCAB);
    cr_assert_eq(pair_feed(pair, TOKENS(SMALL_CALLS)), 1);
    pair_reset(pair);
    cr_assert_eq(pair_feed(pair, TOKENS('a', '.', 'b', '{')), 4);
    pair_free(pair);
    cr_assert_eq(log_count(log, ""), 0);
}

Test(grammar, the_end_of_an_output_frees_its_constraint_and_drafts_may_follow)
{
    struct pair pair = pair_open((struct grammar_source){.text = "root ::= \"x\" \"y\"?"});
    cr_assert_eq(pair_feed(pair, TOKENS('x')), 3);
    llama_sampler_accept(pair.ours, SMALL_END_OF_TURN);
    struct pair clone = pair_clone(pair);
    cr_assert_eq(pair_feed(clone, TOKENS('y')), 2);
    pair_free(clone);
    cr_assert_eq(pair_feed(pair, TOKENS('y')), 2);
    char *status;
    cr_assert_eq(lpsd_describe(lpsd, &status), LPSD_OK);
    cr_assert_not_null(strstr(status, "\"constraints\":0"), "%s", status);
    free(status);
    pair_reset(pair);
    cr_assert_eq(pair_feed(pair, TOKENS('x', 'y')), 2);
    pair_free(pair);
}

Test(grammar, lpsd_goes_on_in_the_process_when_its_daemon_dies)
{
    lpsd_close(lpsd);
    lpsd_options options = {.size = sizeof options, .fallback = true};
    cr_assert_eq(lpsd_connect(server.socket, &options, &lpsd), LPSD_OK);
    grammar_configure(lpsd);
    FILE *log = log_capture();
    struct pair started = pair_open_lazy();
    struct pair waiting = pair_open_lazy();
    pair_feed(started, TOKENS(SMALL_CALLS, '{', 'a'));
    test_daemon_end(&server, SIGKILL);

    struct pair clone = pair_clone(started);
    cr_assert_eq(pair_feed(clone, TOKENS('b', '}')), 2);
    cr_assert_eq(pair_feed(started, TOKENS(SMALL_AB)), 5);
    cr_assert_eq(pair_feed(waiting, TOKENS(SMALL_CALLS)), 1);
    pair_free(clone);
    pair_free(started);
    pair_free(waiting);
    cr_assert_eq(log_count(log, ""), 0);
}

Test(grammar, llama_cpp_takes_over_in_the_middle_when_lpsd_fails)
{
    FILE *log = log_capture();
    struct pair pairs[5];
    for (size_t i = 0; i < COUNT(pairs); i++) {
        pairs[i] = pair_open_lazy();
        pair_feed(pairs[i], TOKENS('x', SMALL_SPACE_LESS, SMALL_CALL, SMALL_MORE_BRACE));
    }
    llama_sampler_accept(pairs[0].ours, 'c');
    llama_sampler_accept(pairs[0].theirs, 'c');
    pair_reset(pairs[4]);
    test_daemon_end(&server, SIGKILL);

    /* The failure comes in a mask, a commit, a clone, a reset and at a trigger. */
    cr_assert_eq(pair_feed(pairs[0], TOKENS(SMALL_AB)), 5);
    cr_assert_eq(pair_feed(pairs[1], TOKENS(SMALL_AB)), 5);
    struct pair clone = pair_clone(pairs[2]);
    cr_assert_eq(pair_feed(clone, TOKENS('a')), 4);
    pair_free(clone);
    pair_reset(pairs[3]);
    cr_assert_eq(pair_feed(pairs[4], TOKENS('y', SMALL_CALLS)), 1);
    for (size_t i = 0; i < COUNT(pairs); i++) {
        pair_feed(pairs[i], TOKENS(i == 4 ? '{' : 'b'));
        pair_reset(pairs[i]);
        cr_assert_eq(pair_feed(pairs[i], TOKENS(SMALL_CALLS)), 1);
        pair_free(pairs[i]);
    }
    cr_assert_eq(log_count(log, ""), COUNT(pairs));
}

Test(grammar, what_lpsd_cannot_say_exactly_stays_in_llama_cpp)
{
    const struct {
        struct grammar_source source;
        const char *reason;
    } cases[] = {
        {{.text = "root ::= [\\]] | <[97]> \"x\" | \"ay\""}, "it names a token"},
        {{.text = "root ::= \"a\" [^] \"b\""}, "an empty class"},
        {{.text = "root ::= \"a\" [] \"b\" | \"ac\""}, "an empty class"},
        {{.text = "root ::= \"a\"\nother ::= \"b\"", .root = "other"}, "not named root"},
        {{.text = "root ::= \"a\" | \"\\uD800\""}, "a surrogate"},
        {{NULL, CALL, NULL, true, (const char *[]){"<call>", "a.b"}, 2, NULL, 0}, "is a regex"},
        {{NULL, CALL, NULL, true, (const char *[]){"\\s"}, 1, NULL, 0}, "is a regex"},
        {{NULL, CALL, NULL, true, (const char *[]){""}, 1, NULL, 0}, "is empty"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        FILE *log = log_capture();
        struct pair pair = pair_open(cases[i].source);
        cr_expect_str_eq(llama_sampler_name(pair.ours), "grammar");
        cr_expect_eq(log_count(log, cases[i].reason), 1, "%s", cases[i].reason);
        pair_free(pair);
    }
}
