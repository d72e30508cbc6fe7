/* What the parts of the translation under way share. All its memory is freed at once when it ends,
 * so a refusal can jump straight out, and no part frees anything or checks an allocation. */
#ifndef LPSD_GRAMMAR_SCRATCH_H
#define LPSD_GRAMMAR_SCRATCH_H

#include "grammar/translate/translate.h"
#include "grammar/vocab/map.h"

#define SCRATCH_LIMIT_MIB 512

/* Calls `work`, and returns LPSD_OK or its refusal. cJSON allocates from the scratch meanwhile. */
lpsd_code scratch_run(void (*work)(void), const struct translation_request *request,
                      struct translation *result, struct fault *fault);

const struct translation_request *translation_request(void);
struct translation *translation_result(void);

_Noreturn void translation_refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Adds the line "SUBJECT VERDICT, first at PLACE", once for each subject and verdict. */
void translation_warn(const char *subject, const char *verdict, const char *place);

/* For what cannot be enforced: refuses with the reason, or if the request is lenient warns. */
void translation_leave_out(const char *subject, const char *place, const char *reason);

void *scratch_alloc(size_t size); /* zeroed */
size_t scratch_used_mib(void);
struct map scratch_map(size_t capacity);
char *scratch_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These grow a `struct bytes` in the scratch, and keep a NUL after its end. */
void scratch_append(struct bytes *bytes, const void *data, size_t size);
void scratch_print(struct bytes *bytes, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline const char *scratch_text(const struct bytes *bytes)
{
    return bytes->data ? bytes->data : "";
}

static inline bool text_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The number of the line of `text` that holds `at`. */
size_t text_line_at(const char *text, const char *at);

#endif
