/* Chooses the instruction set at run time. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/view.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx2(void)
{
    /* Not every compiler's builtin knows F16C. */
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

/* The instruction sets that this processor runs, fastest first. */
static size_t list_isas(const struct cpu_ops *isas[3])
{
    size_t count = 0;
#if defined(__x86_64__)
    bool avx2 = has_avx2();
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw"))
        isas[count++] = &cpu_ops_avx512;
    if (avx2)
        isas[count++] = &cpu_ops_avx2;
#elif defined(__aarch64__)
    isas[count++] = &cpu_ops_neon;
#endif
    isas[count++] = &cpu_ops_scalar;
    return count;
}

lpsd_code cpu_ops_find(const char *name, const struct cpu_ops **ops, struct fault *fault)
{
    const struct cpu_ops *isas[3];
    size_t count = list_isas(isas);
    const char *wanted = name ? name : getenv("LPSD_ISA");
    char offered[32] = "";
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (!wanted || !*wanted || strcmp(wanted, isas[i]->name) == 0) {
            *ops = isas[i];
            return LPSD_OK;
        }
        used += (size_t)snprintf(offered + used, sizeof offered - used, "%s%s", used ? ", " : "",
                                 isas[i]->name);
    }
    bool known = !strcmp(wanted, "avx2") || !strcmp(wanted, "avx512") || !strcmp(wanted, "neon");
    return fault_set(fault, known ? LPSD_UNSUPPORTED : LPSD_INVALID_ARGUMENT,
                     "%s is \"%.40s\", %s; this processor runs %s",
                     name ? "the instruction set" : "LPSD_ISA", wanted,
                     known ? "which this processor lacks" : "which is unknown", offered);
}

const char *cpu_ops_name(const struct cpu_ops *ops)
{
    return ops->name;
}
