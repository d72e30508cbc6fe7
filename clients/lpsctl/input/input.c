#include "clients/lpsctl/input/input.h"

#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/npy.h"
#include "core/base/file.h"
#include "core/base/text.h"

const char *input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

lpsd_code input_read(const char *path, uint64_t limit, struct bytes *content, struct fault *fault)
{
    static bool stdin_spent;
    *content = (struct bytes){0};
    bool is_stdin = strcmp(path, "-") == 0;
    if (is_stdin && stdin_spent)
        return refuse(fault, "it can be read only once");
    if (is_stdin && isatty(STDIN_FILENO))
        return refuse(fault, "it is a terminal; pipe the file in, or name it");
    stdin_spent |= is_stdin;
    return file_read(is_stdin ? NULL : path, limit, content, fault);
}

lpsd_code input_read_text(const char *path, char **text, struct fault *fault)
{
    struct bytes content;
    lpsd_code code = input_read(path, INPUT_MAX_TEXT_SIZE, &content, fault);
    if (code == LPSD_OK)
        code = text_decode(content.data, content.size, text, NULL, fault);
    bytes_free(&content);
    return code;
}

lpsd_code input_parse_tensor(const void *bytes, size_t size, const struct tensor_rules *rules,
                             struct tensor *tensor, struct fault *fault)
{
    *tensor = (struct tensor){0};
    if (npy_recognise(bytes, size))
        return npy_parse(bytes, size, tensor, fault);
    char *text;
    lpsd_code code = text_decode(bytes, size, &text, NULL, fault);
    if (code != LPSD_OK)
        return fault_within(fault, code, "it is neither .npy, as numpy.save writes, nor JSON");
    code = tensor_parse_json(text, rules, tensor, fault);
    free(text);
    return code;
}

lpsd_code input_read_tensor(const char *path, const struct tensor_rules *rules,
                            struct tensor *tensor, struct fault *fault)
{
    struct bytes content;
    lpsd_code code = input_read(path, INPUT_MAX_ARRAY_SIZE, &content, fault);
    if (code == LPSD_OK)
        code = input_parse_tensor(content.data, content.size, rules, tensor, fault);
    bytes_free(&content);
    return fault_within(fault, code, "%s", input_name(path));
}
