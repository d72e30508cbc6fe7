#include "grammar/worker/engine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define PACKAGE "llguidance"
#define PACKAGE_LIBRARY "_lib.abi3.so"
#define SYSTEM_LIBRARY "libllguidance.so"

/* From lpsd/libexec/lpsd, this many folders reach site-packages. */
#define SEARCHED_FOLDERS 4

static bool span_fits(size_t offset, size_t length, size_t size)
{
    return offset <= size && length <= size - offset;
}

static void symbols_weaken(char *image, const ElfW(Shdr) * table, const ElfW(Shdr) * names)
{
    for (size_t at = 0; span_fits(at, sizeof(ElfW(Sym)), table->sh_size); at += sizeof(ElfW(Sym))) {
        ElfW(Sym) *symbol = (ElfW(Sym) *)(image + table->sh_offset + at);
        if (symbol->st_shndx != SHN_UNDEF ||
            !span_fits(symbol->st_name, sizeof "_Py", names->sh_size))
            continue;
        const char *name = image + names->sh_offset + symbol->st_name;
        if (strncmp(name + (*name == '_'), "Py", 2) == 0)
            symbol->st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol->st_info));
    }
}

/* Makes a library's imports from Python optional. */
static void image_weaken(char *image, size_t size)
{
    const ElfW(Ehdr) *header = (const ElfW(Ehdr) *)image;
    if (size < sizeof *header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
        !span_fits(header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), size))
        return;
    const ElfW(Shdr) *sections = (const ElfW(Shdr) *)(image + header->e_shoff);
    for (size_t i = 0; i < header->e_shnum; i++) {
        const ElfW(Shdr) *table = &sections[i];
        if (table->sh_type != SHT_DYNSYM || table->sh_link >= header->e_shnum)
            continue;
        const ElfW(Shdr) *names = &sections[table->sh_link];
        if (span_fits(table->sh_offset, table->sh_size, size) &&
            span_fits(names->sh_offset, names->sh_size, size))
            symbols_weaken(image, table, names);
    }
}

/* The makers ship the C API only inside a Python extension, which will not load without Python's
 * symbols although that API uses none of them. Many Pythons have no libpython to lend them, so
 * this loads a copy that does without. */
static void *library_open_without_python(const char *path, struct fault *fault)
{
    void *library = NULL;
    struct stat status;
    char *image = MAP_FAILED;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    int copy = file < 0 ? -1 : memfd_create(PACKAGE, MFD_CLOEXEC);
    if (copy >= 0 && fstat(file, &status) == 0 &&
        sendfile(copy, file, NULL, (size_t)status.st_size) == status.st_size)
        image = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, copy, 0);
    if (image == MAP_FAILED) {
        fault_format_errno(fault, LPSD_UNSUPPORTED, "cannot read the grammar engine %s", path);
    } else {
        char name[sizeof "/proc/self/fd/2147483647"];
        image_weaken(image, (size_t)status.st_size);
        munmap(image, (size_t)status.st_size);
        snprintf(name, sizeof name, "/proc/self/fd/%d", copy);
        library = dlopen(name, RTLD_NOW);
        if (!library)
            fault_format(fault, LPSD_UNSUPPORTED, "cannot load the grammar engine %s: %s", path,
                         dlerror());
    }
    if (copy >= 0)
        close(copy);
    if (file >= 0)
        close(file);
    return library;
}

static bool path_try(struct engine *engine, const char *first, const char *rest)
{
    struct stat status;
    return snprintf(engine->path, sizeof engine->path, "%s%s", first, rest) <
               (int)sizeof engine->path &&
           stat(engine->path, &status) == 0 && S_ISREG(status.st_mode);
}

static bool folder_leave(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

/* Code is not taken from a folder such as /tmp, where anyone could have put it. */
static bool folder_is_trusted(const char *folder)
{
    struct stat status;
    return stat(folder, &status) == 0 && !(status.st_mode & S_IWOTH);
}

static void *library_search(struct engine *engine, struct fault *fault)
{
    char home[PATH_MAX] = "";
    char folder[PATH_MAX];
    if (readlink("/proc/self/exe", home, sizeof home - 1) > 0)
        folder_leave(home);
    memcpy(folder, home, sizeof folder);
    for (int i = 0; i < SEARCHED_FOLDERS; i++, folder_leave(folder))
        if (folder_is_trusted(folder) && path_try(engine, folder, "/" PACKAGE "/" PACKAGE_LIBRARY))
            return library_open_without_python(engine->path, fault);

    snprintf(engine->path, sizeof engine->path, SYSTEM_LIBRARY);
    void *library = dlopen(SYSTEM_LIBRARY, RTLD_NOW);
    if (!library)
        fault_format(fault, LPSD_UNSUPPORTED,
                     "constraints need the grammar engine, " PACKAGE ", which is not installed; "
                     "run `python3 -m pip install --no-deps --target %s " PACKAGE "`, "
                     "or set LPSD_LLGUIDANCE to the folder of that Python package",
                     home);
    return library;
}

static void *library_open(struct engine *engine, const char *path, struct fault *fault)
{
    if (!*path)
        path = secure_getenv("LPSD_LLGUIDANCE");
    if (!path || !*path)
        return library_search(engine, fault);
    if (path_try(engine, path, "") || path_try(engine, path, "/" PACKAGE_LIBRARY) ||
        path_try(engine, path, "/" PACKAGE "/" PACKAGE_LIBRARY))
        return library_open_without_python(engine->path, fault);
    fault_format(fault, LPSD_UNSUPPORTED,
                 "the grammar engine is not at %s; name " SYSTEM_LIBRARY ", or the folder that "
                 "`python3 -m pip install " PACKAGE "` makes",
                 path);
    return NULL;
}

lpsd_code engine_load(struct engine *engine, const char *path, struct fault *fault)
{
#define FUNCTION(name) "llg_" #name, offsetof(struct engine, name)
    static const struct {
        const char *name;
        size_t offset;
    } FUNCTIONS[] = {{FUNCTION(new_tokenizer_v2)},
                     {FUNCTION(constraint_init_set_defaults)},
                     {FUNCTION(new_matcher)},
                     {FUNCTION(clone_matcher)},
                     {FUNCTION(free_matcher)},
                     {FUNCTION(matcher_get_error)},
                     {FUNCTION(matcher_compute_mask_into)},
                     {FUNCTION(matcher_consume_token)}};
#undef FUNCTION
    void *library = library_open(engine, path, fault);
    if (!library)
        return fault->code;
    for (size_t i = 0; i < sizeof FUNCTIONS / sizeof *FUNCTIONS; i++) {
        void *function = dlsym(library, FUNCTIONS[i].name);
        if (!function)
            return fault_set(fault, LPSD_UNSUPPORTED,
                             "%s lacks %s; constraints need " PACKAGE " 1.7 or later", engine->path,
                             FUNCTIONS[i].name);
        memcpy((char *)engine + FUNCTIONS[i].offset, &function, sizeof function);
    }
    const char *(*get_version)(void) = (const char *(*)(void))dlsym(library, "llg_get_version");
    engine->version = get_version ? get_version() : PACKAGE " before 1.7.4";
    return LPSD_OK;
}
