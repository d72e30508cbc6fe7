/* Embeds the fatbin that IMAGE_FILE names. A build without nvcc has none. */
#include "kernels/cuda/host/module.h"

#ifdef IMAGE_FILE
const bool image_is_present = true;
#define IMAGE_BYTES ".incbin \"" IMAGE_FILE "\"\n"
#else
const bool image_is_present = false;
#define IMAGE_BYTES ""
#endif

__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        ".globl image_bytes\n"
        ".hidden image_bytes\n"
        "image_bytes:\n" IMAGE_BYTES ".zero 64\n"
        ".popsection\n");
