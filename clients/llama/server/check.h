/* The start-up check that the loaded llama.cpp means by each hooked function what lpsd does. */
#ifndef LPSD_LLAMA_CHECK_H
#define LPSD_LLAMA_CHECK_H

/* Runs each sampler in llama.cpp and in lpsd on a small row, and refuses the version if the
 * probabilities differ. */
void check_hooks(void);

#endif
