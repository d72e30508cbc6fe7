/* A user's Lark grammar, which the engine reads itself but for the schemas in it. */
#ifndef LPSD_GRAMMAR_LARK_H
#define LPSD_GRAMMAR_LARK_H

const char *lark_translate(const char *text);

#endif
