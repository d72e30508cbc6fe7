/* The files that a command reads. */
#ifndef LPSCTL_INPUT_H
#define LPSCTL_INPUT_H

#include "clients/lpsctl/input/tensor.h"
#include "core/base/bytes.h"

#define INPUT_MAX_ARRAY_SIZE (UINT64_C(4) << 30)
#define INPUT_MAX_TEXT_SIZE (UINT64_C(256) << 20)

/* Reads all of a file or pipe; "-" is standard input. Free `content` after a failure too. */
lpsd_code input_read(const char *path, uint64_t limit, struct bytes *content, struct fault *fault);

/* Reads a file as UTF-8, however it was saved. Release `*text` with free(). */
lpsd_code input_read_text(const char *path, char **text, struct fault *fault);

/* Reads a file's bytes as .npy or as JSON, whichever they are. */
lpsd_code input_parse_tensor(const void *bytes, size_t size, const struct tensor_rules *rules,
                             struct tensor *tensor, struct fault *fault);

/* Reads a file as .npy or JSON. Errors name the file. */
lpsd_code input_read_tensor(const char *path, const struct tensor_rules *rules,
                            struct tensor *tensor, struct fault *fault);

/* What messages call the path. */
const char *input_name(const char *path);

#endif
