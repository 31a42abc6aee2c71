#include "dist/launch.h"

#include "base/error.h"
#include "parts.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char library_name[] = BXI_DIST_LIBRARY;

static int read_count(const char *variable) {
    const char *text = getenv(variable);
    long count = text ? strtol(text, NULL, 10) : 0;
    return count > 0 && count <= INT_MAX ? (int)count : 0;
}

int bxi_launched_size(void) {
    int size = read_count("OMPI_COMM_WORLD_SIZE");
    if (size) return size;
    /* Slurm sets these for a lone task too, such as an interactive shell, whose commands are not MPI jobs. */
    size = read_count("PMI_SIZE");
    if (!size) size = read_count("SLURM_STEP_NUM_TASKS");
    return size > 1 ? size : 0;
}

/* The one beside this code was built with it, so it comes before the system's search. */
static const char *find_library(char path[PATH_MAX]) {
    const char *chosen = secure_getenv("BORAX_DIST_LIBRARY");
    if (chosen && *chosen) return chosen;
    Dl_info here;
    const char *slash = dladdr(library_name, &here) && here.dli_fname ? strrchr(here.dli_fname, '/') : NULL;
    if (!slash) return library_name;
    (void)snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - here.dli_fname), here.dli_fname, library_name);
    return access(path, F_OK) == 0 ? path : library_name;
}

const bxi_transport *bxi_transport_load(void) {
    char path[PATH_MAX];
    /* Some MPIs have plug-ins that expect to find their symbols globally. */
    void *library = dlopen(find_library(path), RTLD_NOW | RTLD_GLOBAL);
    const bxi_transport *transport = library ? dlsym(library, BXI_TRANSPORT_NAME) : NULL;
    const char *remedy = BORAX_HAVE_MPI ? "the borax-mpi package, or the MPI that Borax was built with"
                                        : "openmpi-bin and libopenmpi-dev, and build Borax again";
    if (!transport)
        bxi_raise(BX_ERROR_UNSUPPORTED, "several processes need MPI: install %s (%s)", remedy, dlerror());
    return transport;
}

double bxi_share_of_cores(const bxi_placement *all, int size, int rank) {
    double share = 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, &all[rank].cores)) continue;
        int users = 1;
        for (int other = 0; other < size; other++)
            users += other != rank && all[other].machine == all[rank].machine &&
                     CPU_ISSET(core, &all[other].cores);
        share += 1.0 / users;
    }
    return share;
}
