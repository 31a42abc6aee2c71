#include "dist/launcher.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RANK_MARK "BORAX_TEST_RANK"

enum {
    MOST_ARGUMENTS = 40
};

/* Debian's name for it, or else the mpirun that has Open MPI's other programs beside it. */
static bool find_mpirun(char path[PATH_MAX]) {
    for (const char *folder = getenv("PATH"); folder && *folder; folder += *folder == ':') {
        int length = (int)strcspn(folder, ":");
        (void)snprintf(path, PATH_MAX, "%.*s/ompi_info", length, folder);
        bool is_open_mpi = path[0] == '/' && access(path, X_OK) == 0;
        for (int i = 0; i < 2 && is_open_mpi; i++) {
            (void)snprintf(path, PATH_MAX, "%.*s/mpirun%s", length, folder, i ? "" : ".openmpi");
            if (access(path, X_OK) == 0) return true;
        }
        folder += length;
    }
    return false;
}

static void configure_ranks(void) {
    static const char *const settings[][2] = {
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_osc", "sm"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        /* Containers forbid reading another process's memory. */
        {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        {"NCCL_SOCKET_IFNAME", "lo"},
        {"NCCL_IB_DISABLE", "1"},
        {"HWLOC_COMPONENTS", "-gl,-opencl"},
        /* Open MPI leaks from plug-ins that it has unloaded, which no suppression can name. */
        {"LSAN_OPTIONS", "detect_leaks=0"},
        {RANK_MARK, "1"},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        const char *now = getenv(settings[i][0]);
        if (!now || strcmp(now, settings[i][1]) != 0) test_set_environment(settings[i][0], settings[i][1]);
    }
}

outcome run_on_ranks(int ranks, const char *program, const char *const *arguments) {
    char mpirun[PATH_MAX];
    test_needs("MPI");
    if (!find_mpirun(mpirun)) test_skip("openmpi-bin is not installed");
    if (access(test_build_path(program), X_OK) != 0) test_skip("the programs are not built");
    configure_ranks();
    char count[16];
    (void)snprintf(count, sizeof count, "%d", ranks);
    const char *all[MOST_ARGUMENTS] = {"-n",        count,  "--host",    "localhost", "--oversubscribe",
                                       "--bind-to", "none", "--timeout", "120"};
    size_t used = 0;
    while (all[used]) used++;
    if (geteuid() == 0) all[used++] = "--allow-run-as-root";
    all[used++] = test_build_path(program);
    for (; *arguments; arguments++) {
        require(used + 1 < MOST_ARGUMENTS);
        all[used++] = *arguments;
    }
    return run_program(mpirun, all);
}

bool is_a_rank(void) {
    return getenv(RANK_MARK) && getenv("OMPI_COMM_WORLD_RANK");
}

outcome rerun_on_ranks(int ranks, const char *test, bx_device device) {
    return MPIRUN(ranks, "borax-tests", "--in-process", "--device",
                  device.kind == BX_DEVICE_CPU ? "cpu" : "cuda", test);
}

bx_dist *join_or_launch(int ranks, const char *test, bx_device device, const bx_dist_opts *opts) {
    if (is_a_rank()) {
        bx_dist *group = bx_dist_join(opts);
        assert_ok(bx_scope_status());
        assert_int_equal(bx_dist_size(group), ranks);
        return group;
    }
    outcome result = rerun_on_ranks(ranks, test, device);
    if (result.status != 0 || count_occurrences(result.out, "1 passed, 0 failed") != ranks)
        test_fail("status %d:\n%s%s", result.status, result.out, result.err);
    return NULL;
}

int count_occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}
