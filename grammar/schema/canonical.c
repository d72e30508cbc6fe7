#include "grammar/schema/canonical.h"

#include <math.h>

static const struct {
    const char *name;
    unsigned types;
} TYPES[] = {{"null", TYPE_NULL},       {"boolean", TYPE_BOOLEAN}, {"number", TYPE_NUMBER},
             {"integer", TYPE_INTEGER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
             {"object", TYPE_OBJECT}};

#define TYPE_NAMES (sizeof TYPES / sizeof *TYPES)

unsigned types_named(const cJSON *type)
{
    unsigned types = type ? 0 : TYPE_ANY;
    for (size_t i = 0; i < TYPE_NAMES; i++)
        if (strcmp(json_text(type), TYPES[i].name) == 0)
            types = TYPES[i].types;
    for (const cJSON *name = cJSON_IsArray(type) ? type->child : NULL; name; name = name->next) {
        if (!cJSON_IsString(name) || types_named(name) == 0)
            return 0;
        types |= types_named(name);
    }
    return types;
}

unsigned type_of_value(const cJSON *value)
{
    if (cJSON_IsNumber(value))
        return value->valuedouble == floor(value->valuedouble) ? TYPE_INTEGER : TYPE_FRACTION;
    return cJSON_IsNull(value)     ? TYPE_NULL
           : cJSON_IsBool(value)   ? TYPE_BOOLEAN
           : cJSON_IsString(value) ? TYPE_STRING
           : cJSON_IsArray(value)  ? TYPE_ARRAY
                                   : TYPE_OBJECT;
}

cJSON *schema_typed(unsigned types, const char *key, const cJSON *value)
{
    cJSON *names = doc_array(NULL);
    for (size_t i = 0; i < TYPE_NAMES; i++) {
        if ((types & TYPES[i].types) == TYPES[i].types) {
            doc_put(names, NULL, cJSON_CreateString(TYPES[i].name));
            types &= ~TYPES[i].types;
        }
    }
    return doc_object("type", names, key, value, NULL);
}

static const cJSON *schemas_join(const char *keyword, const cJSON *schemas, bool if_none)
{
    if (!schemas->child)
        return cJSON_CreateBool(if_none);
    return schemas->child->next ? doc_object(keyword, schemas, NULL) : schemas->child;
}

const cJSON *schema_all(const cJSON *schemas)
{
    return schemas_join("allOf", schemas, true);
}

const cJSON *schema_any(const cJSON *schemas)
{
    return schemas_join("anyOf", schemas, false);
}
