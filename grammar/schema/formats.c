#include "grammar/schema/formats.h"

#define ENGINE_FORMATS "date-time time date duration email hostname ipv4 ipv6 uuid uri"

#define PERCENT "%[0-9A-Fa-f]{2}"
#define POINTER "(?:/(?:[^~/]|~[01])*)*"

/* RFC 3987's ucschar, in the first three planes. */
#define INTERNATIONAL                                                                             \
    "\\x{a0}-\\x{d7ff}\\x{f900}-\\x{fdcf}\\x{fdf0}-\\x{ffef}\\x{10000}-\\x{1fffd}\\x{20000}-\\x{" \
    "2fffd}"

/* RFC 6570. */
#define VARIABLE_PART "(?:[A-Za-z0-9_]|" PERCENT ")+"
#define VARIABLE VARIABLE_PART "(?:\\." VARIABLE_PART ")*(?::[1-9][0-9]{0,3}|\\*)?"
#define TEMPLATE                                                                     \
    "(?:[!#$&(-;=?-\\[\\]_a-z~" INTERNATIONAL "]|" PERCENT "|\\{[+#./;?&]?" VARIABLE \
    "(?:," VARIABLE ")*\\})*"

static const cJSON *format_of(const char *name)
{
    return doc_object("format", cJSON_CreateString(name), NULL);
}

static const cJSON *whole_match(const char *regex)
{
    return doc_object("pattern", cJSON_CreateString(scratch_format("^(?:%s)$", regex)), NULL);
}

/* RFC 3986, with `more` among the unreserved characters. The engine's "uri" adds the hosts that
 * are IPv6 addresses. */
static const cJSON *uri_schema(const char *more, bool may_be_relative)
{
    const char *plain = scratch_format("(?:[A-Za-z0-9._~!$&'()*+,;=\\-%s]|%s)", more, PERCENT);
    const char *part = scratch_format("(?:%s|[:@])", plain);
    const char *segments = scratch_format("(?:/%s*)*", part);
    const char *rooted = scratch_format("//(?:(?:%s|:)*@)?%s*(?::[0-9]*)?%s|/(?:%s+%s)?", plain,
                                        plain, segments, part, segments);
    const char *relative =
        may_be_relative ? scratch_format("|(?:%s|(?:%s|@)+%s)?", rooted, plain, segments) : "";
    const char *regex = scratch_format(
        "(?:[A-Za-z][A-Za-z0-9+.\\-]*:(?:%s|%s+%s)?%s)(?:\\?(?:%s|[/?])*)?(?:#(?:%s|[/?])*)?",
        rooted, part, segments, relative, part, part);
    return schema_any(doc_array(whole_match(regex), format_of("uri"), NULL));
}

const cJSON *format_schema(const char *name, const char *place)
{
    if (word_is_among(name, ENGINE_FORMATS))
        return format_of(name);
    if (word_is_among(name, "uri-reference iri iri-reference"))
        return uri_schema(*name == 'i' ? INTERNATIONAL : "", strchr(name, '-') != NULL);
    if (strcmp(name, "uri-template") == 0)
        return whole_match(TEMPLATE);
    if (strcmp(name, "json-pointer") == 0)
        return whole_match(POINTER);
    if (strcmp(name, "relative-json-pointer") == 0)
        return whole_match("(?:0|[1-9][0-9]*)(?:#|" POINTER ")");
    if (word_is_among(name, "regex idn-email idn-hostname"))
        translation_warn(scratch_format("format \"%s\"", name), "is not enforced", place);
    return doc_object(NULL);
}
