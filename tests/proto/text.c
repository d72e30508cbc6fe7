#include <criterion/criterion.h>

#include "core/base/text.h"

#define BYTES(literal) literal, sizeof(literal) - 1

struct text_case {
    const char *bytes;
    size_t size;
    const char *expected;
};

TestSuite(text, .timeout = 60);

Test(text, reads_what_editors_save)
{
    static const struct text_case samples[] = {
        {BYTES(""), ""},
        {BYTES("1"), "1"},
        {BYTES("\xef\xbb\xbf{é}"), "{é}"},
        {BYTES("a\r\n\r\nb\rc\n"), "a\n\nb\nc\n"},
        {BYTES("\xff\xfe{\0\xe9\0\x3d\xd8\x00\xde\r\0\n\0"), "{é😀\n"},
        {BYTES("\xfe\xff\0{\x20\xac\x20\xac\x20\xac"), "{€€€"},
        {BYTES("{\0}\0"), "{}"},
        {BYTES("\0{\0}"), "{}"},
        {BYTES("\xff\xfe\0\0{\0\0\0\0\xf6\x01\0"), "{😀"},
        {BYTES("\0\0\0{\0\0\0}"), "{}"},
    };
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        char *text;
        size_t length;
        struct fault fault;
        cr_assert_eq(text_decode(samples[i].bytes, samples[i].size, &text, &length, &fault),
                     LPSD_OK);
        cr_expect_str_eq(text, samples[i].expected);
        cr_expect_eq(length, strlen(text));
        free(text);
    }
}

Test(text, refuses_the_rest_with_its_line)
{
    static const struct text_case samples[] = {
        {BYTES("{\r\n\"caf\xe9\""), "line 2: byte 0xe9 is not UTF-8"},
        {BYTES("ab\0"), "line 1: byte 0x00"},
        {BYTES("ab\xc0\x80"), "0xc0"},
        {BYTES("ab\xed\xa0\x80"), "0xed"},
        {BYTES("ab\xe2\x82"), "0xe2"},
        {BYTES("a\rb\xf4\x90\x80\x80"), "line 2: byte 0xf4"},
        {BYTES("{\0\0\0\0\0\x11\0"), "not UTF-32"},
        {BYTES("\xff\xfe{\0\x3d\xd8}\0"), "not UTF-16"},
        {BYTES("\xff\xfe{\0}"), "not UTF-16"},
    };
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        char *text;
        struct fault fault;
        cr_assert_eq(text_decode(samples[i].bytes, samples[i].size, &text, NULL, &fault),
                     LPSD_INVALID_ARGUMENT);
        cr_expect(strstr(fault.message, samples[i].expected), "%s", fault.message);
    }
}

Test(text, keeps_line_ends_on_request)
{
    char *text;
    struct fault fault;
    cr_assert_eq(text_decode_exact(BYTES("\xff\xfe[\0\r\0\n\0\r\0"), &text, &fault), LPSD_OK);
    cr_expect_str_eq(text, "[\r\n\r");
    free(text);
}

Test(text, stops_reading_at_the_limit)
{
    char *text;
    struct fault fault;
    cr_expect_eq(text_read_file("/dev/zero", 100000, &text, NULL, &fault), LPSD_INVALID_ARGUMENT);
    cr_expect_str_eq(fault.message, "/dev/zero: it is longer than 100000 bytes");
}

Test(text, escapes_what_a_terminal_would_obey)
{
    static const struct text_case samples[] = {
        {BYTES("plain é 😀 \\"), "plain é 😀 \\"},
        {BYTES("a\nb\t\r\x1b[2J\x7f\0"), "a\\nb\\t\\r\\x1b[2J\\x7f\\x00"},
        {BYTES("\xc2\x9b\xe2\x80\xa8\xe2\x80\x8f"), "\\u009b\\u2028\\u200f"},
        {BYTES("\xff\xe2\x82"), "\\xff\\xe2\\x82"},
    };
    char once[64];
    char twice[64];
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        text_escape(samples[i].bytes, samples[i].size, once, sizeof once);
        cr_expect_str_eq(once, samples[i].expected);
        cr_expect_str_eq(text_escape(once, strlen(once), twice, sizeof twice), once);
    }
    cr_expect_str_eq(text_escape(BYTES("a€€"), once, 6), "a€");
    cr_expect_str_eq(text_repair(BYTES("a\nb\xe2\x82"), once, sizeof once), "a\nb\\xe2\\x82");
}
