/* The adapter, compiled against this folder's llama.h. */
#include "clients/llama/lpsd_llama.c" // NOLINT(bugprone-suspicious-include)
