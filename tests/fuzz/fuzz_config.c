/* The daemon's configuration file, and the decoding that every text file goes through. */
#include "core/base/text.h"
#include "daemon/config.h"
#include "tests/fuzz/fuzz.h"

static void check_ranges(const struct config *config)
{
    for (const struct setting *setting = SETTINGS; setting->key; setting++) {
        if (setting->kind == SETTING_TEXT)
            REQUIRE(memchr((const char *)config + setting->offset, '\0', setting->size));
        if (setting->kind == SETTING_NUMBER || setting->kind == SETTING_BYTES) {
            uint64_t value = setting_number(setting, config);
            REQUIRE(value >= setting->least && value <= setting->most);
        }
    }
    REQUIRE(config->allowed_uids.count <= CONFIG_MAX_UIDS);
}

static void check_escape(const uint8_t *data, size_t size)
{
    char once[256], twice[256];
    text_escape((const char *)data, size, once, sizeof once);
    for (const char *c = once; *c; c++)
        REQUIRE((unsigned char)*c >= ' ' && *c != '\x7f');
    REQUIRE(strcmp(text_escape(once, strlen(once), twice, sizeof twice), once) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct config config, before;
    config_init(&config);
    memcpy(&before, &config, sizeof config);
    struct fault fault = {0};
    if (accepted(config_parse(&config, data, size, &fault), &fault))
        check_ranges(&config);
    else
        REQUIRE(memcmp((char *)&config, (char *)&before, sizeof config) == 0);
    check_escape(data, size);
    return 0;
}
