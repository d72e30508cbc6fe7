/* A SentencePiece vocabulary with each kind of token, loaded by llama.cpp. */
#ifndef LPSD_TESTS_LLAMA_SMALL_VOCAB_H
#define LPSD_TESTS_LLAMA_SMALL_VOCAB_H

#include <llama.h>

/* Each id below 256 is that byte. */
enum {
    SMALL_UNKNOWN = 256,
    SMALL_BOS,
    SMALL_EOS,
    SMALL_END_OF_TURN, /* <|im_end|>, which also ends a generation */
    SMALL_CALLS,       /* the control token [CALLS] */
    SMALL_THINK,       /* the user-defined <think> */
    SMALL_SPACE_LESS,  /* " <" */
    SMALL_CALL,        /* "call" */
    SMALL_MORE_BRACE,  /* ">{" */
    SMALL_E_ACUTE,
    SMALL_AB,
    SMALL_VOCAB
};

/* Writes the model's file into `folder`. It has no weights. */
struct llama_model *small_vocab_load(const char *folder);

#endif
