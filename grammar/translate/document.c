#include "grammar/translate/document.h"

#include <stdarg.h>

#include "core/base/text.h"
#include "grammar/token_name.h"

#define DIGITS "-+.eE0123456789"

/* The next number's text at or after `*at`, outside strings. */
static char *digits_next(const char **at)
{
    for (; **at != '-' && (**at < '0' || **at > '9'); ++*at)
        if (**at == '"')
            for (++*at; **at != '"'; ++*at)
                *at += **at == '\\';
    size_t size = strspn(*at, DIGITS);
    char *digits = memcpy(scratch_alloc(size + 1), *at, size);
    *at += size;
    return digits;
}

/* Of equal keys the last value counts, in the first one's place, as it does for the engine. */
static void keys_deduplicate(cJSON *object)
{
    size_t count = (size_t)cJSON_GetArraySize(object);
    struct map places = scratch_map(count);
    cJSON **members = scratch_alloc(count * sizeof(cJSON *));
    uint32_t kept = 0;
    cJSON *member;
    cJSON_ArrayForEach (member, object) {
        uint32_t place = map_get(&places, member->string, strlen(member->string));
        if (place == MAP_MISSING)
            map_put(&places, member->string, strlen(member->string), place = kept++);
        members[place] = member;
    }
    if (kept == count)
        return;
    object->child = NULL;
    for (uint32_t i = 0; i < kept; i++)
        doc_put(object, members[i]->string, members[i]);
}

static void value_finish(cJSON *value, const char **text, int depth)
{
    if (depth > DOC_MAX_DEPTH)
        translation_refuse("its JSON is nested more than %d deep", DOC_MAX_DEPTH);
    if (cJSON_IsNumber(value))
        value->valuestring = digits_next(text);
    cJSON *member;
    cJSON_ArrayForEach (member, value)
        value_finish(member, text, depth + 1);
    if (cJSON_IsObject(value) && value->child && value->child->next)
        keys_deduplicate(value);
}

cJSON *doc_parse(const char *text, size_t *length)
{
    const char *end = text;
    if (length && cJSON_ParseWithOpts(text, &end, false))
        *length = (size_t)(end - text);
    else if (length)
        *length = strlen(text);
    size_t size = length ? *length : strlen(text);
    char *hidden = memcpy(scratch_alloc(size + 1), text, size);
    token_names_hide_nuls(hidden);
    end = hidden;
    cJSON *root = cJSON_ParseWithOpts(hidden, &end, true);
    if (!root)
        translation_refuse("its JSON is invalid, or nested more than %d deep, at line %zu",
                           DOC_MAX_DEPTH, text_line_at(hidden, end));
    end = hidden;
    value_finish(root, &end, 0);
    return root;
}

uint32_t doc_next_character(const char **text)
{
    uint32_t character = 0;
    size_t length = utf8_read((const uint8_t *)*text, strnlen(*text, 4), &character);
    /* Only the two bytes that stand for a NUL are not UTF-8. */
    *text += length > 0 ? length : strnlen(*text, 2);
    return length > 0 ? character : 0;
}

void doc_print_string(struct bytes *out, const char *text, size_t size)
{
    scratch_append(out, "\"", 1);
    for (const char *end = text + size; text < end;) {
        const char *start = text;
        uint32_t character = doc_next_character(&text);
        if (character < ' ' || character == 0x7f)
            scratch_print(out, "\\u%04x", character);
        else if (character == '"' || character == '\\')
            scratch_print(out, "\\%c", *start);
        else
            scratch_append(out, start, (size_t)(text - start));
    }
    scratch_append(out, "\"", 1);
}

void doc_print(struct bytes *out, const cJSON *value)
{
    if (cJSON_IsString(value)) {
        doc_print_string(out, value->valuestring, strlen(value->valuestring));
        return;
    }
    bool object = cJSON_IsObject(value);
    if (!object && !cJSON_IsArray(value)) {
        const char *word = cJSON_IsNull(value) ? "null" : cJSON_IsTrue(value) ? "true" : "false";
        scratch_print(out, "%s", cJSON_IsNumber(value) ? value->valuestring : word);
        return;
    }
    scratch_append(out, object ? "{" : "[", 1);
    const cJSON *member;
    cJSON_ArrayForEach (member, value) {
        if (object) {
            doc_print_string(out, member->string, strlen(member->string));
            scratch_append(out, ":", 1);
        }
        doc_print(out, member);
        scratch_append(out, ",", member->next != NULL);
    }
    scratch_append(out, object ? "}" : "]", 1);
}

void doc_put(cJSON *container, const char *key, const cJSON *value)
{
    cJSON *member = memcpy(scratch_alloc(sizeof *member), value, sizeof *member);
    member->string = (char *)key;
    member->next = NULL;
    /* As in cJSON, the first member's `prev` is the last one. */
    if (container->child)
        container->child->prev->next = member;
    else
        container->child = member;
    container->child->prev = member;
}

cJSON *doc_object(const char *key, ...)
{
    cJSON *object = cJSON_CreateObject();
    va_list rest;
    va_start(rest, key);
    for (; key; key = va_arg(rest, const char *)) {
        const cJSON *value = va_arg(rest, const cJSON *);
        if (value)
            doc_put(object, key, value);
    }
    va_end(rest);
    return object;
}

cJSON *doc_array(const cJSON *first, ...)
{
    cJSON *array = cJSON_CreateArray();
    va_list rest;
    va_start(rest, first);
    for (const cJSON *value = first; value; value = va_arg(rest, const cJSON *))
        doc_put(array, NULL, value);
    va_end(rest);
    return array;
}

cJSON *doc_number(double value)
{
    cJSON *number = cJSON_CreateNumber(value);
    number->valuestring = scratch_format("%.17g", value);
    return number;
}

bool doc_equal(const cJSON *a, const cJSON *b)
{
    if (!a || !b || a->type != b->type)
        return a == b;
    if (cJSON_IsNumber(a))
        return a->valuedouble == b->valuedouble;
    if (cJSON_IsString(a))
        return strcmp(a->valuestring, b->valuestring) == 0;
    if (a->child == b->child)
        return true;
    const cJSON *other = b->child;
    const cJSON *member;
    cJSON_ArrayForEach (member, a) {
        if (!other)
            return false;
        bool in_place = cJSON_IsArray(a) || strcmp(member->string, other->string) == 0;
        if (!doc_equal(member, in_place ? other : json_get(b, member->string)))
            return false;
        other = other->next;
    }
    return !other;
}

bool doc_holds(const cJSON *array, const cJSON *value)
{
    const cJSON *member;
    cJSON_ArrayForEach (member, array)
        if (doc_equal(member, value))
            return true;
    return false;
}

bool word_is_among(const char *word, const char *words)
{
    for (size_t size; (size = strcspn(words, " ")) > 0; words += size + (words[size] == ' '))
        if (strncmp(word, words, size) == 0 && word[size] == '\0')
            return true;
    return false;
}

uint32_t doc_count(const cJSON *value, const char *name, uint32_t most)
{
    double number = cJSON_GetNumberValue(value);
    if (!(number >= 0 && number <= most) || number != (uint32_t)number)
        translation_refuse("%s must be a whole number from 0 to %u", name, most);
    return (uint32_t)number;
}
