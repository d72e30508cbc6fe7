/* Opens and closes a sampler. Only the constructors include this; core.h has what the rest share.
 */
#ifndef LPSD_SAMPLER_H
#define LPSD_SAMPLER_H

#include "clients/lib/core.h"

/* What lpsd_connect and lpsd_embedded do. */
lpsd_code sampler_open(const struct sampler_ops *ops, const char *path, const lpsd_options *options,
                       lpsd_sampler **sampler);

#endif
