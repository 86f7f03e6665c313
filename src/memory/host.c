#define _GNU_SOURCE

#include "memory/host.h"

#include "base/error.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATH_BYTES 4096

/* What a version of cgroups calls its file system, and the figures of a group. */
typedef struct version {
    const char *file_system;
    const char *usual_mount;
    const char *limit;
    const char *used;
    const char *idle;
} version;

static const version V1 = {"cgroup", "/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                           "memory.usage_in_bytes", "total_inactive_file "};
static const version V2 = {"cgroup2", "/sys/fs/cgroup", "memory.max", "memory.current",
                           "inactive_file "};

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_BYTES];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && length < PATH_BYTES ? fopen(path, "re") : NULL;
}

/* From the first line that starts with `key`. NaN if there is none, as where a limit is "max". */
static double number_after(const char *folder, const char *name, const char *key) {
    char line[256];
    FILE *file = open_in(folder, name);
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file)) {
        found = strncmp(line, key, strlen(key)) == 0;
    }
    if (file) {
        (void)fclose(file);
    }
    const char *text = found ? line + strlen(key) : "";
    char *end = NULL;
    double number = strtod(text, &end);
    return end > text ? number : NAN;
}

/* A group's page cache counts as used, but the idle part of it is given up on demand. Version 1
 * also tells the least limit of the groups above, which a container may not see. */
static double left_in_group(const version *cgroups, const char *folder) {
    double limit = fmin(number_after(folder, cgroups->limit, ""),
                        number_after(folder, "memory.stat", "hierarchical_memory_limit "));
    return limit - number_after(folder, cgroups->used, "") +
           fmax(number_after(folder, "memory.stat", cgroups->idle), 0);
}

/* The least that is left in the group at `path` below a mount, or in one above it. Slurm limits the
 * job, and runs its processes two groups further down. */
static double left_along(const version *cgroups, const char *root, const char *mount,
                         const char *path) {
    char folder[PATH_BYTES];
    int length = snprintf(folder, sizeof folder, "%s%s%s", root, mount, path);
    if (length < 0 || length >= PATH_BYTES) {
        return NAN;
    }
    char *below = folder + strlen(root) + strlen(mount);
    double left = NAN;
    for (char *end = folder + length; end; end = strrchr(below, '/')) {
        *end = '\0';
        left = fmin(left, left_in_group(cgroups, folder));
    }
    return left;
}

/* Whether a list such as "cpu,memory" names that controller. */
static bool lists_memory(const char *list) {
    for (const char *at = list; at; at = strchr(at, ',')) {
        at += *at == ',';
        if (strcspn(at, ",") == strlen("memory") && strncmp(at, "memory", strlen("memory")) == 0) {
            return true;
        }
    }
    return false;
}

/* mountinfo writes a space or a backslash in a path as a backslash and three octal digits. */
static void unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to =
            (char)(is_escape ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + from[3] - '0' : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
}

/* Whether this line of mountinfo mounts the memory controller. If so, `top` is the group that it
 * shows at `mount`. Both point into the line. */
static bool parse_mount(const version *cgroups, char *line, char **top, char **mount) {
    char *tail = strstr(line, " - ");
    char type[16];
    char options[512];
    if (!tail || sscanf(tail, " - %15s %*s %511s", type, options) != 2 ||
        strcmp(type, cgroups->file_system) != 0 || (cgroups == &V1 && !lists_memory(options))) {
        return false;
    }
    char *fields[5];
    char *rest = NULL;
    for (size_t i = 0; i < GS_COUNT(fields); i++) {
        fields[i] = strtok_r(i ? NULL : line, " ", &rest);
        if (!fields[i]) {
            return false;
        }
        unescape(fields[i]);
    }
    *top = fields[3];
    *mount = fields[4];
    return true;
}

/* The path from `top` down to the group. Empty if the group is not below it, as in a container that
 * has its own group mounted, and knows that by the host's path. */
static const char *path_below(const char *top, const char *group) {
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    bool is_below = strncmp(group, top, length) == 0 && group[length] == '/';
    return is_below && strncmp(group + length, "/..", 3) != 0 ? group + length : "";
}

/* NaN if nothing limits the group. */
static double left_for_group(const version *cgroups, const char *root, const char *group) {
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    char *line = NULL;
    size_t size = 0;
    double left = NAN;
    bool is_mounted = false;
    while (mounts && getline(&line, &size, mounts) > 0) {
        char *top = NULL;
        char *mount = NULL;
        if (parse_mount(cgroups, line, &top, &mount)) {
            left = fmin(left, left_along(cgroups, root, mount, path_below(top, group)));
            is_mounted = true;
        }
    }
    free(line);
    if (mounts) {
        (void)fclose(mounts);
    }
    return is_mounted ? left
                      : left_along(cgroups, root, cgroups->usual_mount, path_below("/", group));
}

/* Each line of /proc/self/cgroup is "number:controllers:group". That of version 2 has no
 * controllers. A hybrid system has both versions. */
static double left_in_control_groups(const char *root) {
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups) {
        return fmin(left_for_group(&V1, root, "/"), left_for_group(&V2, root, "/"));
    }
    char line[PATH_BYTES];
    double left = NAN;
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) {
            continue;
        }
        *group++ = '\0';
        if (!*controllers || lists_memory(controllers)) {
            left = fmin(left, left_for_group(*controllers ? &V1 : &V2, root, group));
        }
    }
    (void)fclose(groups);
    return left;
}

int64_t gs_host_available_below(const char *root) {
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double available = 1024 * number_after(root, "proc/meminfo", "MemAvailable:");
    available = isnan(available) ? installed / 2 : available;
    return (int64_t)fmax(fmin(available, left_in_control_groups(root)), 0);
}

int64_t gs_host_ranks(void) {
    /* By torchrun, DeepSpeed, Open MPI, MPICH and srun. */
    static const char *const names[] = {"LOCAL_WORLD_SIZE", "LOCAL_SIZE",
                                        "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                        "SLURM_STEP_TASKS_PER_NODE"};
    const char *setting = NULL;
    for (size_t i = 0; i < GS_COUNT(names) && !setting; i++) {
        setting = getenv(names[i]);
    }
    long ranks = setting ? strtol(setting, NULL, 10) : 0;
    return ranks > 0 ? ranks : 0;
}

int64_t gs_host_available(void) {
    int64_t ranks = gs_host_ranks();
    return gs_host_available_below("") / (ranks ? ranks : 1);
}

/* In processors. NaN or negative if there is none. Version 2 has both numbers on one line. */
static double processor_quota(const char *root) {
    char line[256] = "", *end = NULL;
    FILE *file = open_in(root, "sys/fs/cgroup/cpu.max");
    if (!file) {
        return number_after(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "") /
               number_after(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "");
    }
    (void)!fgets(line, sizeof line, file);
    (void)fclose(file);
    double quota = strtod(line, &end);
    return end > line ? quota / strtod(end, NULL) : NAN;
}

int64_t gs_host_processors_below(const char *root) {
    cpu_set_t allowed;
    bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    double count = is_known ? CPU_COUNT(&allowed) : (double)sysconf(_SC_NPROCESSORS_ONLN);
    double quota = processor_quota(root);
    return (int64_t)fmax(quota > 0 ? fmin(count, quota) : count, 1);
}
