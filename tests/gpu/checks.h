/* The steps of gpu-check. Each has a process of its own, so its fatal error spares the rest. */
#ifndef LPSD_CHECKS_H
#define LPSD_CHECKS_H

#include "tests/gpu/model.h"
#include "tests/gpu/twin.h"

/* A batch that is quick even on the stand-in. */
#define SMALL_ROWS 5
#define SMALL_VOCAB 1003

/* step.c */
lpsd_sampler *step_open_sampler(void); /* embedded, after rig_open */

/* A small batch with penalties, which need scratch memory, and an offset for each row. */
void step_make(struct twin *twin, enum twin_place place, CUstream stream);

/* check_kernel.c */
void check_self(void);
void check_random(void);
void check_rounds(void);
void check_sizes(void);
void check_staging(void);

/* check_embedded.c */
void check_stream_order(void);
void check_timeouts(void);
void check_workspace(void);
void check_threads(void);
void check_misplaced(void);

/* check_graphs.c */
void check_graph(void);
void check_graph_instances(void);
void check_graph_allocations(void);
void check_free_during_capture(void);

/* check_daemon.c */
void check_ipc(void);
void check_daemon_apart(void);
void check_stalled_client(void);
void check_killed_client(void);
void check_restart(void);

/* check_regions.c */
void check_bad_regions(void);

#endif
