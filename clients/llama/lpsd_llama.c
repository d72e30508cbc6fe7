/* The whole adapter as one unit, so that a program compiles this file alone. */
// NOLINTBEGIN(bugprone-suspicious-include)
#include "batch.c"
#include "draw.c"
#include "error.c"
#include "probabilities.c"
#include "sampler.c"
#include "tokenizer.c"
// NOLINTEND(bugprone-suspicious-include)
