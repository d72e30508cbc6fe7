/* The configuration file: one flat JSON object. */
#include <cjson/cJSON.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/text.h"
#include "daemon/config.h"

#define NUMBER_TEXT_SIZE 32
#define VALUE_TEXT_SIZE ((CONFIG_MAX_UIDS + 2) * (size_t)NUMBER_TEXT_SIZE)

static size_t line_at(const char *text, const char *place)
{
    size_t line = 1;
    for (; text < place && *text; text++)
        line += *text == '\n';
    return line;
}

/* cJSON keeps no places, so this finds where a valid object's member number `index` starts. */
static const char *member_find(const char *text, size_t index)
{
    int depth = 0;
    bool quoted = false;
    size_t commas = 0;
    for (; *text; text++) {
        if (quoted && *text == '\\')
            text++;
        else if (*text == '"' && depth == 1 && commas == index)
            break;
        else if (*text == '"')
            quoted = !quoted;
        else if (!quoted) {
            depth += (*text == '{' || *text == '[') - (*text == '}' || *text == ']');
            commas += depth == 1 && *text == ',';
        }
    }
    return text;
}

/* cJSON silently ends a string at \u0000, and at a \u without four hexadecimal digits. */
static const char *bad_escape_find(const char *text)
{
    for (; (text = strchr(text, '\\')) && text[1]; text += 2)
        if (text[1] == 'u' &&
            (strspn(text + 2, "0123456789abcdefABCDEF") < 4 || strncmp(text + 2, "0000", 4) == 0))
            return text;
    return NULL;
}

static lpsd_code syntax_error(const char *text, const char *place, struct fault *fault)
{
    if (!text[strspn(text, " \t\n")])
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "line 1: the file is empty; write {}");
    const char *start = place;
    while (start > text && isspace((unsigned char)*start))
        start--;
    place = start;
    while (start > text && start[-1] != '\n' && place - start < 40)
        start--;
    start += strspn(start, " \t");
    size_t length = strcspn(start, "\n");
    return fault_set(fault, LPSD_INVALID_ARGUMENT,
                     "line %zu: not valid JSON near `%.*s` (it allows no comments, single quotes "
                     "or trailing commas)",
                     line_at(text, place), length < 80 ? (int)length : 80, start);
}

static const char *type_wanted(const struct setting *setting, const cJSON *value)
{
    switch (setting->kind) {
    case SETTING_NUMBER:
        return cJSON_IsNumber(value) ? NULL : "a number";
    case SETTING_BYTES:
        return cJSON_IsNumber(value) || cJSON_IsString(value) ? NULL : "a number or a string";
    case SETTING_SWITCH:
        return cJSON_IsBool(value) ? NULL : "true or false";
    case SETTING_UIDS:
        for (const cJSON *item = value->child; item; item = item->next)
            if (!cJSON_IsNumber(item))
                return "an array of numbers";
        return cJSON_IsArray(value) ? NULL : "an array of numbers";
    case SETTING_MODE:
        return cJSON_IsString(value) ? NULL : "an octal string such as \"0660\"";
    default: /* a device and a group may be given by number */
        if (cJSON_IsNumber(value) && (setting->offset == offsetof(struct config, device) ||
                                      setting->offset == offsetof(struct config, socket_group)))
            return NULL;
        return cJSON_IsString(value) ? NULL : "a string";
    }
}

/* The value as a flag would give it. An array is cut one item past the longest that is allowed. */
static const char *value_text(const cJSON *value, char out[VALUE_TEXT_SIZE])
{
    if (cJSON_IsString(value))
        return value->valuestring;
    if (cJSON_IsBool(value))
        return cJSON_IsTrue(value) ? "true" : "false";
    out[0] = '\0';
    if (cJSON_IsNumber(value))
        (void)snprintf(out, NUMBER_TEXT_SIZE, "%.15g", value->valuedouble);
    size_t used = 0;
    size_t count = 0;
    for (const cJSON *item = value->child; item && count++ <= CONFIG_MAX_UIDS; item = item->next)
        used += (size_t)snprintf(out + used, NUMBER_TEXT_SIZE, "%s%.15g", used ? "," : "",
                                 item->valuedouble);
    return out;
}

static lpsd_code member_apply(const cJSON *object, const cJSON *member, struct config *config,
                              struct fault *fault)
{
    const struct setting *setting = setting_find(member->string);
    if (!setting)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "unknown key \"%.256s\"", member->string);
    if (cJSON_GetObjectItemCaseSensitive(object, member->string) != member)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "the key \"%s\" is repeated", setting->key);
    const char *wanted = type_wanted(setting, member);
    if (wanted) {
        char *shown = cJSON_PrintUnformatted(member);
        fault_format(fault, LPSD_INVALID_ARGUMENT, "%s is %.256s, and must be %s", setting->key,
                     shown ? shown : "wrong", wanted);
        cJSON_free(shown);
        return LPSD_INVALID_ARGUMENT;
    }
    char buffer[VALUE_TEXT_SIZE];
    return setting_set(setting, setting->key, value_text(member, buffer), config, fault);
}

static lpsd_code object_apply(const char *text, const cJSON *object, struct config *config,
                              struct fault *fault)
{
    if (!cJSON_IsObject(object))
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "line 1: the file must hold a JSON object");
    struct config changed = *config;
    size_t index = 0;
    for (const cJSON *member = object->child; member; member = member->next, index++) {
        struct fault cause;
        if (member_apply(object, member, &changed, &cause) != LPSD_OK)
            return fault_set(fault, LPSD_INVALID_ARGUMENT, "line %zu: %s",
                             line_at(text, member_find(text, index)), cause.message);
    }
    *config = changed;
    return LPSD_OK;
}

static lpsd_code text_apply(const char *text, struct config *config, struct fault *fault)
{
    const char *escape = bad_escape_find(text);
    if (escape)
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "line %zu: the escape %.6s is not allowed",
                         line_at(text, escape), escape);
    const char *end = text;
    cJSON *object = cJSON_ParseWithOpts(text, &end, true);
    if (!object)
        return syntax_error(text, end, fault);
    lpsd_code code = object_apply(text, object, config, fault);
    cJSON_Delete(object);
    return code;
}

lpsd_code config_parse(struct config *config, const void *bytes, size_t size, struct fault *fault)
{
    char *text = NULL;
    lpsd_code code = text_decode(bytes, size, &text, NULL, fault);
    if (code == LPSD_OK)
        code = text_apply(text, config, fault);
    free(text);
    return code;
}

lpsd_code config_read(struct config *config, const char *path, struct fault *fault)
{
    char *text;
    lpsd_code code = text_read_file(path, CONFIG_MAX_FILE_BYTES, &text, NULL, fault);
    if (code)
        return code;
    struct fault cause;
    code = text_apply(text, config, &cause);
    free(text);
    return code ? fault_set(fault, code, "%s: %s", path, cause.message) : LPSD_OK;
}
