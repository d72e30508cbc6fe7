#include "clients/lpsctl/output/screen.h"

#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <wchar.h>

#include "clients/lpsctl/base/errors.h"
#include "core/base/text.h"

#define LINE_SIZE (2 * FAULT_MESSAGE_SIZE)
#define MAX_WORD_SHOWN 32 /* bytes */

static bool unicode;

void screen_init(void)
{
    unicode = setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    if (!unicode)
        setlocale(LC_CTYPE, "C.UTF-8");
}

bool screen_is_unicode(void)
{
    return unicode;
}

/* Steps over one character, and gives its columns. */
static size_t character_step(const char **text)
{
    wchar_t point;
    size_t len = strnlen(*text, sizeof point);
    size_t step = mbrtowc(&point, *text, len, &(mbstate_t){0});
    int width = step <= len ? wcwidth(point) : 1;
    *text += step <= len ? step : 1;
    return width < 0 ? 1 : (size_t)width;
}

size_t screen_width(const char *text)
{
    size_t width = 0;
    while (*text)
        width += character_step(&text);
    return width;
}

size_t screen_fit(const char *text, size_t width)
{
    const char *end = text;
    for (size_t used = 0; *end;) {
        const char *next = end;
        used += character_step(&next);
        if (used > width)
            break;
        end = next;
    }
    return (size_t)(end - text);
}

void screen_line(FILE *stream, const char *format, ...)
{
    char line[LINE_SIZE];
    char escaped[LINE_SIZE * TEXT_ESCAPE_GROWTH];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stream, "%s\n", text_escape(line, strlen(line), escaped, sizeof escaped));
}

struct short_text show_seconds(double seconds)
{
    struct short_text shown = {"-"};
    if (!(seconds >= 0 && seconds < INT32_MAX))
        return shown;
    int whole = (int)seconds;
    if (whole >= 86400) {
        snprintf(shown.text, sizeof shown.text, "%dd %dh", whole / 86400, whole / 3600 % 24);
    } else if (whole >= 3600) {
        snprintf(shown.text, sizeof shown.text, "%dh %dm", whole / 3600, whole / 60 % 60);
    } else if (whole >= 60) {
        snprintf(shown.text, sizeof shown.text, "%dm %ds", whole / 60, whole % 60);
    } else {
        double count = seconds * (seconds >= 1 ? 1 : seconds >= 1e-3 ? 1e3 : 1e6);
        const char *unit = seconds >= 1 ? "s" : seconds >= 1e-3 ? "ms" : "us";
        snprintf(shown.text, sizeof shown.text, "%.*f %s", (count < 10) + (count < 100), count,
                 unit);
    }
    return shown;
}

struct short_text show_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; fabs(bytes) >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    struct short_text shown;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return shown;
}

struct short_text show_count(double count)
{
    struct short_text shown = {"-"};
    if (!(count >= 0 && count < 0x1p64))
        return shown;
    char digits[sizeof "18446744073709551616"];
    int len = snprintf(digits, sizeof digits, "%.0f", count);
    char *to = shown.text;
    for (int i = 0; i < len; i++) {
        if (i > 0 && (len - i) % 3 == 0)
            *to++ = ',';
        *to++ = digits[i];
    }
    return shown;
}

struct word_text show_word(const char *bytes, size_t size)
{
    struct word_text shown = {""};
    if (!bytes)
        return shown;
    size_t len = size;
    if (len > MAX_WORD_SHOWN)
        for (len = MAX_WORD_SHOWN; len > 0 && (bytes[len] & 0xc0) == 0x80;)
            len--;
    char quoted[2 * MAX_WORD_SHOWN + sizeof "\"\"..."] = "\"";
    char *to = quoted + 1;
    for (size_t i = 0; i < len; i++) {
        if (bytes[i] == '"' || bytes[i] == '\\')
            *to++ = '\\';
        *to++ = bytes[i];
    }
    to = stpcpy(to, len < size ? "\"..." : "\"");
    text_escape(quoted, (size_t)(to - quoted), shown.text, sizeof shown.text);
    return shown;
}
