#include <criterion/criterion.h>
#include <stdio.h>

#include "core/base/text.h"
#include "daemon/config.h"

static struct config config;
static struct fault fault;

static void defaults_take(void)
{
    config_init(&config);
}

TestSuite(config, .init = defaults_take, .timeout = 60);

static lpsd_code parse(const char *text)
{
    return config_parse(&config, text, strlen(text), &fault);
}

Test(config, reads_every_kind_of_value)
{
    cr_assert_eq(
        parse("\xef\xbb\xbf{\r\n\"socket\": \"/run/caf\\u00e9\", \"socket_mode\": \"0640\","
              "\"allowed_uids\": [0, 4294967294], \"backend\": \"cuda\", \"device\": 1,"
              "\"poll\": true, \"threads\": 4.0, \"max_client_bytes\": \"512 MiB\","
              "\"max_mapped_bytes\": 70368744177664}\r\n"),
        LPSD_OK, "%s", fault.message);
    cr_expect_str_eq(config.socket, "/run/café");
    cr_expect_str_eq(config.device, "1");
    cr_expect(config.socket_mode == 0640 && config.backend == BACKEND_CUDA && config.threads == 4);
    cr_expect(config.allowed_uids.count == 2 && config.allowed_uids.uids[1] == UINT32_MAX - 1);
    cr_expect(config.limits.poll && config.limits.max_client_bytes == 512 << 20);
    cr_expect_eq(config.limits.max_mapped_bytes, UINT64_C(1) << 46);
    cr_expect_eq(config.limits.max_requests, 256, "the rest keep their defaults");
}

Test(config, reads_utf16)
{
    static const uint16_t text[] = u"\ufeff{\"threads\": 3}\r\n";
    cr_assert_eq(config_parse(&config, text, sizeof text - sizeof *text, &fault), LPSD_OK);
    cr_expect_eq(config.threads, 3);
}

Test(config, names_the_line_and_the_cause_and_changes_nothing)
{
    static const char *const cases[][2] = {
        {"{\"threads\": 2,\n\"Threads\": 2}", "line 2: unknown key \"Threads\""},
        {"{\"socket\": \"a,\\\"b\",\r\n\"allowed_uids\": [1, 2],\r\n\r\n\"socket\": \"c\"}",
         "line 4: the key \"socket\" is repeated"},
        {"{\"threads\": \"2\"}", "threads is \"2\", and must be a number"},
        {"{\"threads\": null}", "threads is null"},
        {"{\"threads\": 2.5}", "threads is \"2.5\", and must be a whole number from 0 to 1024"},
        {"{\"threads\": -1}", "threads is \"-1\""},
        {"{\"threads\": 1e999}", "threads is \"inf\""},
        {"{\"max_requests\": 257}", "from 1 to 256"},
        {"{\"max_client_bytes\": \"16GB\"}", "such as"},
        {"{\"max_client_bytes\": \"18014398509481985KiB\"}", "such as"},
        {"{\"socket_mode\": 660}", "an octal string"},
        {"{\"socket_mode\": \"0690\"}", "an octal mode"},
        {"{\"backend\": \"gpu\"}", "must be auto, cpu or cuda"},
        {"{\"poll\": 1}", "true or false"},
        {"{\"allowed_uids\": [\"root\"]}", "an array of numbers"},
        {"{\"allowed_uids\": []}", "1 to 1024 numeric user ids, or left out"},
        {"{\"allowed_uids\": [1.5]}", "numeric user ids"},
        {"{\"allowed_uids\": [4294967296]}", "numeric user ids"},
        {"{\"socket\": \"\"}", "1 to 107 bytes"},
        {"{\"socket\": \"a\\u0000b\"}", "\\u0000 is not allowed"},
        {"{\n\"threads\\uZZZZ\": 1}", "line 2: the escape \\uZZZZ"},
        {"{\n\"threads\": 2\n\"poll\": true}", "line 3: not valid JSON near `\"poll\": true}`"},
        {"{\n// two\n\"threads\": 2}", "line 2: not valid JSON"},
        {"{}\n{}", "line 2: not valid JSON"},
        {"{\n\"socket\": \"caf\xe9\"}", "line 2: byte 0xe9 is not UTF-8"},
        {"[]", "must hold a JSON object"},
        {" \n", "the file is empty"},
    };
    const struct config before = config;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cr_expect_eq(parse(cases[i][0]), LPSD_INVALID_ARGUMENT, "%s", cases[i][0]);
        cr_expect(strstr(fault.message, cases[i][1]), "%s: %s", cases[i][0], fault.message);
        cr_expect_eq(config.threads, before.threads);
        cr_expect_str_eq(config.socket, before.socket);
    }
}

Test(config, refuses_what_is_too_long_or_too_deep)
{
    static char text[200000];
    int used = snprintf(text, sizeof text, "{\"allowed_uids\": [0");
    for (int i = 1; i < CONFIG_MAX_UIDS; i++)
        used += snprintf(text + used, sizeof text - (size_t)used, ",%d", i);
    memcpy(text + used, "]}", 3);
    cr_expect_eq(parse(text), LPSD_OK);
    memcpy(text + used, ",1]}", 5);
    cr_expect_eq(parse(text), LPSD_INVALID_ARGUMENT);
    memset(text, '[', sizeof text - 1);
    cr_expect_eq(parse(text), LPSD_INVALID_ARGUMENT);
}

Test(config, has_valid_defaults_which_the_manual_lists)
{
    char *manual;
    cr_assert_eq(text_read_file("docs/configuration.md", 1 << 20, &manual, NULL, &fault), LPSD_OK);
    for (const struct setting *setting = SETTINGS; setting->key; setting++) {
        char row[128];
        snprintf(row, sizeof row, "| `%s` | %s", setting->key,
                 setting->initial ? setting->initial : "");
        cr_expect(strstr(manual, row), "the manual lacks %s", row);
        if (setting->initial)
            cr_expect_eq(setting_set(setting, "", setting->initial, &config, &fault), LPSD_OK);
    }
    free(manual);
}
