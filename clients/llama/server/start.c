/* liblpsd-llama.so makes a stock llama-server sample through lpsd; see docs/llama-server.md.
 *   start.c     reads the environment and opens the sampler
 *   check.c     refuses a llama.cpp whose functions differ from llama.h here
 *   hooks.c     the functions that LD_PRELOAD replaces
 *   chain.c     swaps the tail of each request's chain for a stand-in
 *   tail_plan.c decides how much of a chain that tail is; breakers.c serves its DRY
 *   stand_in.c  draws through ../lpsd_llama.h, or with the replaced samplers
 *   grammar.c   masks by an lpsd constraint in the place of llama.cpp's grammar sampler;
 *               vocabulary.c keeps its tokenizer, and triggers.c starts a lazy one
 *   stock.c     finds llama.cpp's own functions
 *   report.c    the log and the counts */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "clients/llama/server/chain.h"
#include "clients/llama/server/check.h"
#include "clients/llama/server/grammar.h"
#include "clients/llama/server/report.h"
#include "clients/llama/server/stock.h"

/* Whether a variable that has two values holds `first`. */
static bool variable_is(const char *name, const char *first, const char *second, bool otherwise)
{
    const char *value = getenv(name);
    if (!value || !*value)
        return otherwise;
    if (strcmp(value, first) != 0 && strcmp(value, second) != 0)
        report_fatal("%s is '%s'; it must be %s or %s", name, value, first, second);
    return strcmp(value, first) == 0;
}

static void start(void)
{
    const char *socket = getenv("LPSD_SOCKET");
    bool daemon = variable_is("LPSD_SAMPLER", "daemon", "embedded", socket && *socket);
    bool race = variable_is("LPSD_DRAW", "race", "cdf", true);
    bool grammars = variable_is("LPSD_GRAMMAR", "1", "0", false);
    check_hooks();

    lpsd_sampler *lpsd;
    lpsd_options options = {
        .size = sizeof options, .backend = LPSD_BACKEND_CPU, .fallback = daemon};
    if ((daemon ? lpsd_connect(NULL, &options, &lpsd) : lpsd_embedded(&options, &lpsd)) != LPSD_OK)
        report_fatal("%s", lpsd_error_message());
    report_line("version %s samples %s, with the %s draw%s", lpsd_version(),
                daemon ? "through the daemon" : "in this process", race ? "race" : "cdf",
                grammars ? ", and enforces grammars" : "");
    report_start(lpsd);
    chain_configure(lpsd, race ? LPSD_DRAW_RACE : LPSD_DRAW_CDF);
    grammar_configure(grammars ? lpsd : NULL);
}

/* Other programs that inherit LD_PRELOAD never call this, and are left alone. */
void llama_backend_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    STOCK(llama_backend_init)();
    pthread_once(&once, start);
}

/* No hook would ever run in a server that holds libllama inside itself. */
__attribute__((constructor)) static void refuse_static_server(void)
{
    if (strcmp(program_invocation_short_name, "llama-server") == 0 &&
        !stock_has("llama_backend_init"))
        stock_refuse("libllama", "is linked statically; build it with -DBUILD_SHARED_LIBS=ON");
}
