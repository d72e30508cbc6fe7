/* The result of one of `doctor`'s checks. */
#ifndef LPSCTL_FINDING_H
#define LPSCTL_FINDING_H

#include "core/base/fault.h"

enum verdict {
    VERDICT_OK,
    VERDICT_ABSENT, /* an optional part; sampling works without it */
    VERDICT_FAILED
};

struct finding {
    const char *subject;
    enum verdict verdict;
    char detail[FAULT_MESSAGE_SIZE];
    char remedy[FAULT_MESSAGE_SIZE];
};

void finding_set(struct finding *finding, enum verdict verdict, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void finding_advise(struct finding *finding, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
