#include "grammar/worker/engine.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "grammar/worker/elf.h"

#define PACKAGE "llguidance"
#define PACKAGE_LIBRARY "_lib.abi3.so"
/* A free-threaded Python has no abi3, so its package has _lib.cpython-314t-ARCH.so or the like. */
#define ANY_PACKAGE_LIBRARY "_lib.*.so"
#define SYSTEM_LIBRARY "libllguidance.so"

/* From lpsd/libexec/lpsd, this many folders reach site-packages. */
#define SEARCHED_FOLDERS 4

static bool path_try(struct engine *engine, const char *first, const char *rest)
{
    struct stat status;
    return snprintf(engine->path, sizeof engine->path, "%s%s", first, rest) <
               (int)sizeof engine->path &&
           stat(engine->path, &status) == 0 && S_ISREG(status.st_mode);
}

static int entry_is_library(const struct dirent *entry)
{
    return fnmatch(ANY_PACKAGE_LIBRARY, entry->d_name, 0) == 0;
}

/* Looks for the library in the Python package whose folder is `first` and `rest` joined. */
static bool package_try(struct engine *engine, const char *first, const char *rest)
{
    char folder[PATH_MAX];
    struct dirent **entries = NULL;
    if (snprintf(folder, sizeof folder, "%s%s/", first, rest) >= (int)sizeof folder)
        return false;
    bool found = path_try(engine, folder, PACKAGE_LIBRARY);
    int count = found ? 0 : scandir(folder, &entries, entry_is_library, alphasort);
    for (int i = 0; i < count; i++) {
        found = found || path_try(engine, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return found;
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
        if (folder_is_trusted(folder) && package_try(engine, folder, "/" PACKAGE))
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
    if (path_try(engine, path, "") || package_try(engine, path, "") ||
        package_try(engine, path, "/" PACKAGE))
        return library_open_without_python(engine->path, fault);
    fault_format(fault, LPSD_UNSUPPORTED,
                 "the grammar engine is not at %s; name " SYSTEM_LIBRARY ", or the folder that "
                 "`python3 -m pip install " PACKAGE "` makes",
                 path);
    return NULL;
}

/* The engine gives its version as "llguidance@1.9.1 derivre@0.3.13". */
static bool version_is_tested(const char *version)
{
    char number[32];
    return sscanf(version, PACKAGE "@%31s", number) == 1 &&
           strverscmp(number, LLGUIDANCE_TESTED) <= 0;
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
                     {FUNCTION(matcher_consume_token)},
                     {FUNCTION(matcher_rollback)},
                     {FUNCTION(matcher_is_accepting)}};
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
    engine->before_1_8 = !get_version || strstr(engine->version, PACKAGE "@1.7.");
    engine->caveat = !get_version || version_is_tested(engine->version)
                         ? ""
                         : " (untested: lpsd is tested up to " PACKAGE " " LLGUIDANCE_TESTED ")";
    return LPSD_OK;
}
