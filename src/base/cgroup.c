#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_CAPACITY = 1024
};

/* The file's first or second number; 0 if it is absent, or "max". */
static long long read_number(const char *folder, const char *name, int position) {
    char path[3 * LINE_CAPACITY], line[64], *next = line;
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    if (!fgets(line, sizeof line, file)) line[0] = '\0';
    (void)fclose(file);
    long long number = strtoll(line, &next, 10);
    return position == 0 ? number : strtoll(next, NULL, 10);
}

static void apply_quota(bxi_cgroup_limits *limits, long long quota, long long period) {
    if (quota <= 0 || period <= 0 || quota / period >= INT_MAX) return;
    int cores = (int)((quota + period - 1) / period);
    if (!limits->cores || cores < limits->cores) limits->cores = cores;
}

static void apply_memory(bxi_cgroup_limits *limits, long long bytes) {
    if (bytes > 0 && (!limits->memory || (size_t)bytes < limits->memory)) limits->memory = (size_t)bytes;
}

static void apply_folder(bxi_cgroup_limits *limits, const char *folder) {
    apply_quota(limits, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
    apply_quota(limits, read_number(folder, "cpu.cfs_quota_us", 0),
                read_number(folder, "cpu.cfs_period_us", 0));
    apply_memory(limits, read_number(folder, "memory.max", 0));
    apply_memory(limits, read_number(folder, "memory.limit_in_bytes", 0));
}

bxi_cgroup_limits bxi_cgroup_read(const char *membership, const char *root) {
    bxi_cgroup_limits limits = {0};
    FILE *file = fopen(membership, "re");
    if (!file) return limits;

    /* Each line is "id:controllers:/group"; version 2 leaves the controllers empty. */
    char line[LINE_CAPACITY], folder[2 * LINE_CAPACITY];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        if (*controllers && !strstr(controllers, "cpu") && !strstr(controllers, "memory")) continue;
        for (char *last = group + strlen(group); last; last = strrchr(group, '/')) {
            *last = '\0';
            (void)snprintf(folder, sizeof folder, "%.512s/%s%s", root, controllers, group);
            apply_folder(&limits, folder);
        }
    }
    (void)fclose(file);
    return limits;
}
