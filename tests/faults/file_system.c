#include "faults/file_system.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    NOBODY = 65534
};

/* The linker's --wrap sends this program's calls here. */
int real_fsync(int descriptor) __asm__("__real_fsync");
int real_flock(int descriptor, int operation) __asm__("__real_flock");
int faulty_fsync(int descriptor) __asm__("__wrap_fsync");
int faulty_flock(int descriptor, int operation) __asm__("__wrap_flock");

static int files_until_full = -1;
static bool refuses_locks, is_limited;
static struct rlimit usual_limit;

int faulty_fsync(int descriptor) {
    if (files_until_full == 0) {
        errno = ENOSPC;
        return -1;
    }
    if (files_until_full > 0) files_until_full--;
    return real_fsync(descriptor);
}

int faulty_flock(int descriptor, int operation) {
    if (!refuses_locks) return real_flock(descriptor, operation);
    errno = ENOSYS;
    return -1;
}

void limit_file_size(size_t bytes) {
    require(!is_limited && getrlimit(RLIMIT_FSIZE, &usual_limit) == 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, usual_limit.rlim_max}) == 0);
    is_limited = true;
}

void fill_disk_after(int files) {
    files_until_full = files;
}

void lift_disk_faults(void) {
    files_until_full = -1;
    if (is_limited) require(setrlimit(RLIMIT_FSIZE, &usual_limit) == 0);
    (void)signal(SIGXFSZ, SIG_DFL);
    is_limited = false;
}

void refuse_locks(bool refuse) {
    refuses_locks = refuse;
}

pid_t in_a_child(bool (*succeeds)(void)) {
    pid_t child = fork();
    require(child >= 0);
    if (child == 0) _exit(succeeds() ? 0 : 1);
    return child;
}

bool succeeded(pid_t child) {
    int status = 1;
    return waitpid(child, &status, 0) == child && status == 0;
}

bool become_an_ordinary_user(void) {
    return geteuid() != 0 || seteuid(NOBODY) == 0;
}
