#include "grammar/translate/scratch.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/base/text.h"

#define MAX_PLACE_BYTES 160

struct scratch_block {
    struct scratch_block *next;
    max_align_t data[];
};

static struct {
    const struct translation_request *request;
    struct translation *result;
    struct fault *fault;
    jmp_buf refusal;
    struct scratch_block *blocks;
    size_t used;
} current;

static void scratch_keep(void *memory)
{
    (void)memory;
}

lpsd_code scratch_run(void (*work)(void), const struct translation_request *request,
                      struct translation *result, struct fault *fault)
{
    current.request = request;
    current.result = result;
    current.fault = fault;
    current.used = 0;
    fault->code = LPSD_OK;
    cJSON_InitHooks(&(cJSON_Hooks){scratch_alloc, scratch_keep});
    if (setjmp(current.refusal) == 0)
        work();
    cJSON_InitHooks(NULL);
    while (current.blocks) {
        struct scratch_block *block = current.blocks;
        current.blocks = block->next;
        free(block);
    }
    return current.fault->code;
}

const struct translation_request *translation_request(void)
{
    return current.request;
}

struct translation *translation_result(void)
{
    return current.result;
}

_Noreturn void translation_refuse(const char *format, ...)
{
    char reason[FAULT_MESSAGE_SIZE];
    char repaired[FAULT_MESSAGE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fault_format(current.fault, LPSD_GRAMMAR_ERROR, "%s was refused: %s",
                 translation_subject(current.request->kind),
                 text_escape(reason, strlen(reason), repaired, sizeof repaired));
    longjmp(current.refusal, 1);
}

void translation_warn(const char *subject, const char *verdict, const char *place)
{
    struct bytes *warnings = &current.result->warnings;
    const char *head = scratch_format("%s %s", subject, verdict);
    for (size_t at = 0; at < warnings->size;) {
        const char *line = (const char *)warnings->data + at;
        if (warnings->size - at > strlen(head) && text_starts(line, head))
            return;
        at += (size_t)((const char *)memchr(line, '\n', warnings->size - at) - line) + 1;
    }
    char escaped[MAX_PLACE_BYTES];
    const char *line =
        place ? scratch_format("%s, first at %s\n", head,
                               text_escape(place, strlen(place), escaped, sizeof escaped))
              : scratch_format("%s\n", head);
    if (warnings->size + strlen(line) >= LPSD_MAX_WARNINGS ||
        !bytes_append(warnings, line, strlen(line)))
        translation_refuse("there is no room for its warnings");
}

void translation_leave_out(const char *subject, const char *place, const char *reason)
{
    if (!(current.request->settings.flags & LPSD_CONSTRAINT_LENIENT))
        translation_refuse("%s at %s cannot be enforced: %s; `lenient` leaves it out", subject,
                           place, reason);
    translation_warn(subject, "is not enforced", place);
}

void *scratch_alloc(size_t size)
{
    current.used += sizeof(struct scratch_block) + size;
    struct scratch_block *block =
        scratch_used_mib() < SCRATCH_LIMIT_MIB ? calloc(1, sizeof *block + size) : NULL;
    if (!block)
        translation_refuse("translating it needs too much memory; the limit is %d MiB",
                           SCRATCH_LIMIT_MIB);
    block->next = current.blocks;
    current.blocks = block;
    return block->data;
}

size_t scratch_used_mib(void)
{
    return current.used >> 20;
}

struct map scratch_map(size_t capacity)
{
    return map_over(scratch_alloc(map_bytes(capacity)), capacity);
}

static void scratch_reserve(struct bytes *bytes, size_t more)
{
    if (bytes->size + more < bytes->capacity)
        return;
    bytes->capacity = 2 * bytes->size + more + 1;
    bytes->data = memcpy(scratch_alloc(bytes->capacity), scratch_text(bytes), bytes->size);
}

void scratch_append(struct bytes *bytes, const void *data, size_t size)
{
    scratch_reserve(bytes, size);
    *(char *)mempcpy(bytes_end(bytes), data, size) = '\0';
    bytes->size += size;
}

__attribute__((format(printf, 2, 0))) static void
scratch_vprint(struct bytes *bytes, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    scratch_reserve(bytes, size);
    vsnprintf(bytes_end(bytes), size + 1, format, arguments);
    bytes->size += size;
}

void scratch_print(struct bytes *bytes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    scratch_vprint(bytes, format, arguments);
    va_end(arguments);
}

char *scratch_format(const char *format, ...)
{
    struct bytes text = {0};
    va_list arguments;
    va_start(arguments, format);
    scratch_vprint(&text, format, arguments);
    va_end(arguments);
    return text.data;
}

size_t text_line_at(const char *text, const char *at)
{
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}
