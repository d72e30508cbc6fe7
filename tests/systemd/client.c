/* A model server in small: it generates under a constraint through the daemon, and holds each token
 * against the embedded sampler's. It generates once for each line of its input, or with the
 * argument "load" without a pause, and answers each line with "ok" after one more whole generation.
 */
#include <lpsd.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STEPS 40
#define RETRY_US 10000

/* The documented way through a restart: try again while the daemon is unavailable. */
#define CALL(call)                                  \
    do {                                            \
        lpsd_code code;                             \
        while ((code = (call)) == LPSD_UNAVAILABLE) \
            usleep(RETRY_US);                       \
        if (code != LPSD_OK)                        \
            quit(lpsd_error_message());             \
    } while (0)

static _Noreturn void quit(const char *cause)
{
    puts(cause);
    exit(EXIT_FAILURE);
}

static const float LOGITS[] = {1, 1, 3, 0};

static int32_t draw(lpsd_sampler *sampler, lpsd_batch batch, int64_t seed)
{
    int32_t token = -1;
    batch.logits = lpsd_table(LOGITS, LPSD_F32, 1, 4);
    batch.seed = lpsd_integer(seed);
    batch.tokens = lpsd_column(&token, LPSD_I32, 1);
    CALL(lpsd_sample(sampler, &batch));
    return token;
}

/* The embedded sampler is given the masks of the regex, so that it needs no grammar worker. */
static void generate(lpsd_sampler *connected, lpsd_tokenizer *tokenizer, lpsd_sampler *embedded)
{
    static const char REGEX[] = "([ab][bc])+";
    static const uint32_t FIRST = 0x3, ODD = 0x6, EVEN = 0xb; /* the bits are a, b, c and EOS */
    static int64_t seed;
    lpsd_constraint_source source = {
        .size = sizeof source, .kind = LPSD_REGEX, .text = REGEX, .text_len = strlen(REGEX)};
    lpsd_constraint *constraint;
    CALL(lpsd_constraint_open(tokenizer, &source, &constraint));
    lpsd_batch constrained = LPSD_BATCH_INIT;
    lpsd_batch masked = LPSD_BATCH_INIT;
    constrained.constraints = lpsd_integer((int64_t)lpsd_constraint_id(constraint));
    for (int step = 0, token = 0; step < STEPS && token != 3; step++, seed++) {
        masked.bitmask = lpsd_table(step == 0 ? &FIRST : step % 2 ? &ODD : &EVEN, LPSD_U32, 1, 1);
        token = draw(connected, constrained, seed);
        if (token != draw(embedded, masked, seed))
            quit("the daemon gave a wrong token");
    }
    lpsd_constraint_close(constraint);
}

int main(int argc, char **argv)
{
    const uint32_t lens[] = {1, 1, 1, 0}, eos = 3;
    lpsd_tokenizer_source source = {.size = sizeof source,
                                    .token_count = 4,
                                    .token_bytes = (const uint8_t *)"abc",
                                    .token_lens = lens,
                                    .eos = &eos,
                                    .eos_count = 1};
    lpsd_sampler *connected, *embedded;
    lpsd_tokenizer *tokenizer;
    if (lpsd_connect(NULL, NULL, &connected) || lpsd_embedded(NULL, &embedded))
        quit(lpsd_error_message());
    CALL(lpsd_tokenizer_open(connected, &source, &tokenizer));

    bool load = argc > 1 && strcmp(argv[1], "load") == 0;
    for (char byte;;) {
        bool asked = poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, load ? 0 : -1) > 0;
        if (asked && read(STDIN_FILENO, &byte, 1) != 1)
            return EXIT_SUCCESS;
        generate(connected, tokenizer, embedded);
        if (asked && (puts("ok") < 0 || fflush(stdout) != 0))
            return EXIT_FAILURE;
    }
}
