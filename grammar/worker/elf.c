#include "grammar/worker/elf.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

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

void *library_open_without_python(const char *path, struct fault *fault)
{
    void *library = NULL;
    struct stat status;
    char *image = MAP_FAILED;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    int copy = file < 0 ? -1 : memfd_create("llguidance", MFD_CLOEXEC);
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
