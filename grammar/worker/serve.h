/* A grammar process: it compiles one grammar, and computes the masks of its constraints. Each of
 * these functions exits when the socket closes or memory runs out. */
#ifndef LPSD_GRAMMAR_SERVE_H
#define LPSD_GRAMMAR_SERVE_H

#include "grammar/worker/slots.h"

/* Set the language in table.grammar, and the socket. */
struct grammar_server {
    struct slot_table table;
    int socket;
    struct bytes input; /* what follows a query */
    struct bytes output;
    struct answer answer;
    /* The compile's outcome, which each copy repeats. */
    enum answer_status outcome;
    struct bytes warnings;
};

/* Reads the first query, which is the grammar, and prepares its answer. With a `refusal`, the
 * answer is ANSWER_BUSY. */
void serve_compile(struct grammar_server *server, const struct fault *refusal);

/* Sends that answer, and answers all later queries. */
_Noreturn void serve_queries(struct grammar_server *server);

/* Receives `size` bytes, and the descriptor that comes with them or else -1. False at the end. */
bool rights_receive(int socket, void *data, size_t size, int *fd);

#endif
