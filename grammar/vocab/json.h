/* Shorthands over cJSON. Each takes NULL for a missing value. */
#ifndef LPSD_GRAMMAR_JSON_H
#define LPSD_GRAMMAR_JSON_H

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <string.h>

static inline const cJSON *json_get(const cJSON *object, const char *key)
{
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

/* The empty string for any other value. */
static inline const char *json_text(const cJSON *value)
{
    const char *text = cJSON_GetStringValue(value);
    return text ? text : "";
}

static inline bool json_says(const cJSON *object, const char *key, const char *text)
{
    return strcmp(json_text(json_get(object, key)), text) == 0;
}

static inline bool json_flag(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(json_get(object, key));
}

#endif
