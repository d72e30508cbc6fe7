#include "grammar/schema/references.h"

#include "grammar/translate/ranges.h"

/* Removes the segments "." and ".." from a path. */
static void dots_remove(char *path)
{
    for (char *at = path; (at = strchr(at, '/')) != NULL;) {
        char *parent = memrchr(path, '/', (size_t)(at - path));
        if (text_starts(at, "/./"))
            memmove(at, at + 2, strlen(at + 2) + 1);
        else if (text_starts(at, "/../") && parent)
            at = memmove(parent, at + 3, strlen(at + 3) + 1);
        else
            at++;
    }
}

/* The absolute form of a reference, without its fragment (RFC 3986, section 5.2). */
static const char *uri_resolve(const char *base, const char *reference)
{
    int size = (int)strcspn(reference, "#");
    if (size == 0)
        return base;
    const char *authority = strstr(base, "//");
    const char *path = authority ? strchrnul(authority + 2, '/') : base;
    const char *slash = strrchr(path, '/');
    const char *kept = slash ? slash : path;
    const char *separator = "";
    if (reference[strcspn(reference, ":/?#")] == ':')
        kept = base;
    else if (*reference == '/')
        kept = authority && reference[1] == '/' ? authority : path;
    else
        separator = "/";
    char *uri = scratch_format("%.*s%s%.*s", (int)(kept - base), base, separator, size, reference);
    dots_remove(uri);
    return uri;
}

const char *references_base(const struct reference_index *index, const cJSON *schema,
                            const char *base)
{
    return uri_resolve(base, json_text(json_get(schema, index->id_key)));
}

static void index_add(struct reference_index *index, const char *uri, const cJSON *schema,
                      const char *base)
{
    scratch_append(&index->uris, (const void *)&uri, sizeof uri);
    scratch_append(&index->targets, &(struct reference_target){schema, base},
                   sizeof(struct reference_target));
}

static void index_walk(struct reference_index *index, const cJSON *value, const char *around)
{
    const char *base = references_base(index, value, around);
    const char *fragment = strchrnul(json_text(json_get(value, index->id_key)), '#');
    const char *anchor = json_text(json_get(value, "$anchor"));
    if (base != around || value == index->root)
        index_add(index, base, value, around);
    if (*fragment && fragment[1])
        index_add(index, scratch_format("%s%s", base, fragment), value, around);
    if (*anchor)
        index_add(index, scratch_format("%s#%s", base, anchor), value, around);
    const cJSON *member;
    cJSON_ArrayForEach (member, value)
        if (member->child)
            index_walk(index, member, base);
}

struct reference_index references_index(const cJSON *root, const char *id_key)
{
    struct reference_index index = {.root = root, .id_key = id_key};
    index_walk(&index, root, "");
    const char **uris = index.uris.data;
    size_t count = index.uris.size / sizeof *uris;
    index.places = scratch_map(count);
    while (count-- > 0)
        map_put(&index.places, uris[count], strlen(uris[count]), (uint32_t)count);
    return index;
}

static struct reference_target index_get(const struct reference_index *index, const char *uri)
{
    uint32_t place = map_get(&index->places, uri, strlen(uri));
    return place == MAP_MISSING ? (struct reference_target){NULL, ""}
                                : ((const struct reference_target *)index->targets.data)[place];
}

/* Reads one step of a JSON pointer that is written as a URI's fragment. */
static const char *step_read(const char **pointer)
{
    struct bytes step = {0};
    for (++*pointer; **pointer && **pointer != '/';) {
        uint32_t value = (uint8_t) * (*pointer)++;
        if (value == '%')
            hex_read(pointer, 2, &value);
        else if (value == '~' && (**pointer == '0' || **pointer == '1'))
            value = *(*pointer)++ == '0' ? '~' : '/';
        scratch_append(&step, &(uint8_t){(uint8_t)value}, 1);
    }
    return scratch_text(&step);
}

static struct reference_target pointer_follow(const struct reference_index *index,
                                              struct reference_target at, const char *pointer)
{
    while (at.schema && *pointer) {
        char *end;
        const char *step = step_read(&pointer);
        long place = strtol(step, &end, 10);
        bool indexes = cJSON_IsArray(at.schema) && *step && !*end && place == (int)place;
        at.base = references_base(index, at.schema, at.base);
        at.schema = indexes ? cJSON_GetArrayItem(at.schema, (int)place) : json_get(at.schema, step);
    }
    return at;
}

struct reference_target references_find(const struct reference_index *index, const char *base,
                                        const char *reference)
{
    const char *uri = uri_resolve(base, reference);
    const char *fragment = strchrnul(reference, '#');
    const char *pointer = fragment + (*fragment == '#');
    if (*pointer && *pointer != '/')
        return index_get(index, scratch_format("%s%s", uri, fragment));
    struct reference_target target = pointer_follow(index, index_get(index, uri), pointer);
    /* Generators give every subschema an id, and still mean the whole document by "#". */
    if (!target.schema && fragment == reference)
        return pointer_follow(index, (struct reference_target){index->root, ""}, pointer);
    return target;
}
