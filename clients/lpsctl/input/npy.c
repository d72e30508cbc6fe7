#include "clients/lpsctl/input/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are copied as little-endian");

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE (sizeof MAGIC - 1)
#define VERSION_SIZE 2
#define MAX_HEADER_SIZE 65535
#define HEADER_ALIGNMENT 64
#define BLANKS " \t\r\n"

struct dtype {
    const char *code; /* without the mark of byte order */
    size_t size;
    lpsd_type type; /* in the tensor */
};

/* NumPy knows no bfloat16, and saves that of ml_dtypes as two opaque bytes. */
static const struct dtype DTYPES[] = {
    {"f4", 4, LPSD_F32}, {"f2", 2, LPSD_F16}, {"V2", 2, LPSD_BF16}, {"f8", 8, LPSD_F64},
    {"b1", 1, LPSD_U8},  {"u1", 1, LPSD_U8},  {"u2", 2, LPSD_U64},  {"u4", 4, LPSD_U64},
    {"u8", 8, LPSD_U64}, {"i1", 1, LPSD_I64}, {"i2", 2, LPSD_I64},  {"i4", 4, LPSD_I64},
    {"i8", 8, LPSD_I64},
};

struct npy_layout {
    struct dtype dtype;
    bool big_endian;
    bool fortran;
};

bool npy_recognise(const void *bytes, size_t size)
{
    return size >= MAGIC_SIZE && memcmp(bytes, MAGIC, MAGIC_SIZE) == 0;
}

/* The header is a Python dict. Finds where the value of `key` starts. */
static lpsd_code header_find(const char *header, const char *key, const char **value,
                             struct fault *fault)
{
    const char *at = strstr(header, key);
    if (at) {
        at += strlen(key);
        at += strspn(at, "'\"" BLANKS);
    }
    if (!at || *at != ':')
        return refuse(fault, "the .npy header is damaged: it has no '%s'", key);
    *value = at + 1 + strspn(at + 1, BLANKS);
    return LPSD_OK;
}

static lpsd_code header_read_dtype(const char *at, struct npy_layout *layout, struct fault *fault)
{
    if (*at != '\'' && *at != '"')
        return refuse(fault, "it holds a structured array; save one field of it");
    at++;
    layout->big_endian = *at == '>';
    at += strspn(at, "<>|=");
    size_t len = strcspn(at, "'\"");
    for (size_t i = 0; i < COUNT_OF(DTYPES); i++) {
        if (len == strlen(DTYPES[i].code) && memcmp(at, DTYPES[i].code, len) == 0) {
            layout->dtype = DTYPES[i];
            return LPSD_OK;
        }
    }
    if (*at == 'O')
        return refuse(fault, "it holds pickled Python objects, as a dict or rows of unequal "
                             "length become; save an array of numbers");
    const char *kind = *at == 'c' ? " (complex)" : *at == 'U' || *at == 'S' ? " (text)" : "";
    return refuse(fault, "dtype '%.*s'%s is not supported; convert it with astype(\"float32\")",
                  (int)(len < 16 ? len : 16), at, kind);
}

static lpsd_code header_read_shape(const char *at, struct tensor *tensor, struct fault *fault)
{
    if (*at++ != '(')
        return refuse(fault, "the .npy header is damaged: its shape is not a tuple");
    for (at += strspn(at, BLANKS); *at != ')'; at += strspn(at, "L," BLANKS)) {
        if (*at < '0' || *at > '9')
            return refuse(fault, "the .npy header is damaged: its shape is not of whole numbers");
        char *end;
        unsigned long long extent = strtoull(at, &end, 10);
        if (extent > UINT32_MAX)
            return refuse(fault, "a dimension of %llu is too large", extent);
        if (tensor->dims == TENSOR_MAX_DIMS)
            return refuse(fault, "it has more than %d dimensions", TENSOR_MAX_DIMS);
        tensor->shape[tensor->dims++] = (uint32_t)extent;
        at = end;
    }
    return tensor_measure(tensor, fault);
}

static lpsd_code header_read(const char *header, struct npy_layout *layout, struct tensor *tensor,
                             struct fault *fault)
{
    const char *value;
    TRY(header_find(header, "descr", &value, fault));
    TRY(header_read_dtype(value, layout, fault));
    TRY(header_find(header, "fortran_order", &value, fault));
    layout->fortran = strncmp(value, "True", 4) == 0;
    if (!layout->fortran && strncmp(value, "False", 5) != 0)
        return refuse(fault, "the .npy header is damaged: fortran_order is not True or False");
    TRY(header_find(header, "shape", &value, fault));
    return header_read_shape(value, tensor, fault);
}

/* Copies the header out, and says where the data starts. */
static lpsd_code header_extract(const uint8_t *bytes, size_t size, char **header, size_t *offset,
                                struct fault *fault)
{
    size_t start = MAGIC_SIZE + VERSION_SIZE;
    if (size < start + sizeof(uint32_t))
        return refuse(fault, "it is truncated: it ends inside the .npy header");
    unsigned major = bytes[MAGIC_SIZE];
    if (major < 1 || major > 3)
        return refuse(fault, ".npy version %u is not supported, only 1 to 3", major);
    size_t len_size = major == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    uint32_t len = 0;
    memcpy(&len, bytes + start, len_size);
    start += len_size;
    if (len > MAX_HEADER_SIZE)
        return refuse(fault, "the .npy header is damaged: it claims %" PRIu32 " bytes", len);
    if (len > size - start)
        return refuse(fault, "it is truncated: it ends inside the .npy header");
    *header = strndup((const char *)bytes + start, len);
    *offset = start + len;
    return *header ? LPSD_OK : out_of_memory(fault);
}

static lpsd_code data_check_size(const uint8_t *data, size_t size, const struct npy_layout *layout,
                                 const struct tensor *tensor, struct fault *fault)
{
    char text[TENSOR_SHAPE_TEXT_SIZE];
    size_t wanted;
    if (__builtin_mul_overflow(tensor_count(tensor), layout->dtype.size, &wanted))
        return refuse(fault, "shape %s is too large", tensor_shape_text(tensor, text));
    if (size == wanted)
        return LPSD_OK;
    if (size > wanted && npy_recognise(data + wanted, size - wanted))
        return refuse(fault, "it holds several arrays, one after another; stack them into one");
    return refuse(fault, "it is %s: shape %s needs %zu bytes of data, and it has %zu",
                  size < wanted ? "truncated" : "too long", tensor_shape_text(tensor, text), wanted,
                  size);
}

/* Where Fortran order keeps the element that C order has at `index`. */
static size_t fortran_index(const struct tensor *tensor, size_t index)
{
    size_t position = 0;
    for (uint32_t dim = tensor->dims; dim-- > 0;) {
        position = position * tensor->shape[dim] + index % tensor->shape[dim];
        index /= tensor->shape[dim];
    }
    return position;
}

static void data_copy(const uint8_t *data, const struct npy_layout *layout, struct tensor *tensor)
{
    size_t from_size = layout->dtype.size;
    size_t to_size = lpsd_type_size(tensor->type);
    size_t count = tensor_count(tensor);
    if (!layout->fortran && !layout->big_endian && from_size == to_size) {
        memcpy(tensor->data, data, count * to_size);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const uint8_t *from = data + (layout->fortran ? fortran_index(tensor, i) : i) * from_size;
        uint8_t *to = (uint8_t *)tensor->data + i * to_size;
        for (size_t byte = 0; byte < from_size; byte++)
            to[byte] = from[layout->big_endian ? from_size - 1 - byte : byte];
        if (tensor->type == LPSD_I64 && (to[from_size - 1] & 0x80))
            memset(to + from_size, 0xff, to_size - from_size);
    }
}

lpsd_code npy_parse(const void *bytes, size_t size, struct tensor *tensor, struct fault *fault)
{
    *tensor = (struct tensor){0};
    char *header;
    size_t offset;
    TRY(header_extract(bytes, size, &header, &offset, fault));
    struct npy_layout layout;
    lpsd_code code = header_read(header, &layout, tensor, fault);
    free(header);
    TRY(code);

    const uint8_t *data = (const uint8_t *)bytes + offset;
    TRY(data_check_size(data, size - offset, &layout, tensor, fault));
    tensor->type = layout.dtype.type;
    tensor->stored_size = (uint32_t)layout.dtype.size;
    tensor->boolean = layout.dtype.code[0] == 'b';
    tensor->data = calloc(tensor_count(tensor) + 1, lpsd_type_size(tensor->type));
    if (!tensor->data)
        return out_of_memory(fault);
    data_copy(data, &layout, tensor);
    return LPSD_OK;
}

void npy_write(FILE *stream, const struct tensor *tensor)
{
    static const char *const codes[] = {
        [LPSD_F32] = "f4", [LPSD_F16] = "f2", [LPSD_BF16] = "V2", [LPSD_I32] = "i4"};
    char shape[TENSOR_SHAPE_TEXT_SIZE];
    int extents_len = (int)strlen(tensor_shape_text(tensor, shape)) - 2;
    char header[TENSOR_SHAPE_TEXT_SIZE + HEADER_ALIGNMENT];
    size_t len = (size_t)snprintf(
        header, sizeof header, "{'descr': '<%s', 'fortran_order': False, 'shape': (%.*s%s), }",
        codes[tensor->type], extents_len, shape + 1, tensor->dims == 1 ? "," : "");

    size_t unpadded = MAGIC_SIZE + VERSION_SIZE + sizeof(uint16_t) + len + 1;
    uint16_t padded_len = (uint16_t)(len + 1 + -unpadded % HEADER_ALIGNMENT);
    fwrite(MAGIC "\1\0", 1, MAGIC_SIZE + VERSION_SIZE, stream);
    fwrite(&padded_len, sizeof padded_len, 1, stream);
    fprintf(stream, "%-*s\n", padded_len - 1, header);
    fwrite(tensor->data, lpsd_type_size(tensor->type), tensor_count(tensor), stream);
}
