/* What the library writes to the server's log, and the counts that it gives at exit. */
#ifndef LPSD_LLAMA_REPORT_H
#define LPSD_LLAMA_REPORT_H

#include <lpsd.h>

void report_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void report_fatal(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Counts from here on, and logs when `lpsd` loses or regains its daemon. */
void report_start(lpsd_sampler *lpsd);

/* Counts a token that lpsd drew. */
void report_draw(void);

/* Counts a token for which llama.cpp did `work`, and logs `why` the first time. */
void report_stock(const char *work, const char *why);

/* Counts a mask that lpsd made for a grammar. */
void report_mask(void);

/* Logs why a request's grammar goes to llama.cpp. */
void report_stock_grammar(const char *why);

#endif
