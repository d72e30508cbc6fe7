/* What `doctor` finds out. */
#ifndef LPSCTL_DOCTOR_H
#define LPSCTL_DOCTOR_H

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

/* Looks at the path that a connection failed on, and finds the cause. */
void socket_diagnose(struct finding *finding, const char *path, const struct fault *failure);

#endif
