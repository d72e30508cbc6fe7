#include "clients/lpsctl/input/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/npy.h"
#include "core/base/text.h"

#define READ_SIZE 65536
#define SNIFF_SIZE 512

#define USE_NUMPY_SAVE "write the array with numpy.save"
#define USE_TORCH "write it with numpy.save(path, tensor.float().cpu().numpy())"
#define ANYWHERE SIZE_MAX
#define SIGNATURE(offset, magic, what)         \
    {                                          \
        offset, magic, sizeof(magic) - 1, what \
    }

/* Binary files that people bring by mistake. The first match counts. */
static const struct signature {
    size_t offset;
    const char *magic;
    size_t len;
    const char *what;
} SIGNATURES[] = {
    SIGNATURE(0, "\x93NUMPY", "a .npy file, where text is needed"),
    SIGNATURE(ANYWHERE, "/data.pkl", "a torch.save file; " USE_TORCH),
    SIGNATURE(0, "\x80\x02\x8a\x0a", "a torch.save file; " USE_TORCH),
    SIGNATURE(0, "PK\x03\x04", "an .npz or other zip archive; unzip it, or " USE_NUMPY_SAVE),
    SIGNATURE(0, "\x80", "a Python pickle; " USE_NUMPY_SAVE),
    SIGNATURE(0, "\x1f\x8b", "compressed with gzip; pipe it through zcat"),
    SIGNATURE(0, "\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through zstdcat"),
    SIGNATURE(0, "\xfd\x37zXZ", "compressed with xz; pipe it through xzcat"),
    SIGNATURE(0, "\x89HDF", "an HDF5 file; " USE_NUMPY_SAVE),
    SIGNATURE(0, "GGUF", "a GGUF model"),
    SIGNATURE(ANYWHERE, "\x0a\x05<unk>", "a SentencePiece model; give the tokenizer.json"),
    SIGNATURE(4, "\0\0\0\0{", "a safetensors file; " USE_NUMPY_SAVE),
};

const char *input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

static lpsd_code input_drain(int fd, uint64_t limit, struct vector *content, struct fault *fault)
{
    struct stat about;
    uint64_t known = fstat(fd, &about) == 0 && S_ISREG(about.st_mode) ? (uint64_t)about.st_size : 0;
    while (known <= limit && content->size <= limit) {
        TRY(vector_reserve(content, (content->size ? 0 : known) + READ_SIZE, fault));
        ssize_t got =
            read(fd, (char *)content->data + content->size, content->capacity - content->size);
        if (got == 0)
            return LPSD_OK;
        if (got < 0 && errno != EINTR)
            return fault_errno(fault, LPSD_INVALID_ARGUMENT, "cannot read it");
        content->size += got < 0 ? 0 : (size_t)got;
    }
    return refuse(fault, "it is larger than the limit of %" PRIu64 " MiB", limit >> 20);
}

lpsd_code input_read(const char *path, uint64_t limit, struct vector *content, struct fault *fault)
{
    static bool stdin_spent;
    *content = (struct vector){0};
    bool is_stdin = strcmp(path, "-") == 0;
    if (is_stdin && stdin_spent)
        return refuse(fault, "it can be read only once");
    if (is_stdin && isatty(STDIN_FILENO))
        return refuse(fault, "it is a terminal; pipe the file in, or name it");
    stdin_spent |= is_stdin;
    int fd = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fault_errno(fault, LPSD_INVALID_ARGUMENT, "cannot open it");
    lpsd_code code = input_drain(fd, limit, content, fault);
    if (!is_stdin)
        close(fd);
    if (code != LPSD_OK) {
        free(content->data);
        *content = (struct vector){0};
    }
    return code;
}

static const char *binary_kind(const char *bytes, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(SIGNATURES); i++) {
        const struct signature *sign = &SIGNATURES[i];
        if (sign->offset == ANYWHERE
                ? memmem(bytes, size < SNIFF_SIZE ? size : SNIFF_SIZE, sign->magic, sign->len) !=
                      NULL
                : size >= sign->offset + sign->len &&
                      memcmp(bytes + sign->offset, sign->magic, sign->len) == 0)
            return sign->what;
    }
    return NULL;
}

lpsd_code input_decode(const void *bytes, size_t size, char **text, struct fault *fault)
{
    lpsd_code code = text_decode(bytes, size, text, NULL, fault);
    if (code != LPSD_INVALID_ARGUMENT)
        return code;
    const char *kind = binary_kind(bytes, size);
    return kind ? refuse(fault, "it is %s", kind)
                : fault_within(fault, code, "it is neither text nor a known binary format");
}

lpsd_code input_read_text(const char *path, char **text, struct fault *fault)
{
    struct vector content;
    TRY(input_read(path, INPUT_MAX_TEXT_SIZE, &content, fault));
    lpsd_code code = input_decode(content.data, content.size, text, fault);
    free(content.data);
    return code;
}

lpsd_code input_parse_tensor(const void *bytes, size_t size, const struct tensor_rules *rules,
                             struct tensor *tensor, struct fault *fault)
{
    *tensor = (struct tensor){0};
    if (npy_recognise(bytes, size))
        return npy_parse(bytes, size, tensor, fault);
    char *text;
    TRY(input_decode(bytes, size, &text, fault));
    lpsd_code code = tensor_parse_json(text, rules, tensor, fault);
    free(text);
    return code;
}
