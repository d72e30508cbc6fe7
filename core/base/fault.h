/* An error with its cause, as every layer hands it upward. */
#ifndef LPSD_FAULT_H
#define LPSD_FAULT_H

#include "lpsd_batch.h"

#define FAULT_MESSAGE_SIZE 1024

struct fault {
    lpsd_code code;
    char message[FAULT_MESSAGE_SIZE];
};

void fault_format(struct fault *fault, lpsd_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Records the cause and yields `code`. A macro, so that analysers see what is returned. */
#define fault_set(fault, code, ...) (fault_format(fault, code, __VA_ARGS__), (lpsd_code)(code))

/* As fault_set, with ": " and the text of errno appended. */
void fault_format_errno(struct fault *fault, lpsd_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define fault_errno(fault, code, ...) \
    (fault_format_errno(fault, code, __VA_ARGS__), (lpsd_code)(code))

#endif
