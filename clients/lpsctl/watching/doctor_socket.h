/* Why a connection to the daemon failed. */
#ifndef LPSCTL_DOCTOR_SOCKET_H
#define LPSCTL_DOCTOR_SOCKET_H

#include "clients/lpsctl/watching/finding.h"

/* Looks at the path that a connection failed on, and finds the cause. */
void socket_diagnose(struct finding *finding, const char *path, const struct fault *failure);

#endif
