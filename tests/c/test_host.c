#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "check.h"
#include "memory/host.h"

#define FREE (8000 * 1024)
#define NO_LIMIT "9223372036854771712\n"

static char root[32];

static void put(const char *folder, const char *name, const char *text) {
    char path[256];
    (void)snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void new_host(const char *groups, const char *mounts) {
    (void)snprintf(root, sizeof root, "host-XXXXXX");
    CHECK(mkdtemp(root) && gs_host_available_below(root) > 0);
    put("proc", "meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
    put("proc/self", "cgroup", groups);
    if (mounts) {
        put("proc/self", "mountinfo", mounts);
    }
}

static void limit_v1(const char *folder, const char *limit, const char *used) {
    put(folder, "memory.limit_in_bytes", limit);
    put(folder, "memory.usage_in_bytes", used);
}

static void test_a_limit_on_any_group_of_version_2_counts(void) {
    new_host("0::/job/task\n", NULL);
    put("sys/fs/cgroup/job/task", "memory.max", "max\n");
    put("sys/fs/cgroup/job/task", "memory.current", "100\n");
    CHECK(gs_host_available_below(root) == FREE);
    put("sys/fs/cgroup/job", "memory.max", "5000\n");
    put("sys/fs/cgroup/job", "memory.current", "4000\n");
    put("sys/fs/cgroup/job", "memory.stat", "anon 3000\ninactive_file 500\n");
    CHECK(gs_host_available_below(root) == 1500);
}

static void test_a_limit_on_any_group_of_version_1_counts(void) {
    new_host("6:cpuset:/other\n5:memory:/slurm/job/step\n1:name=memory:/other\n", NULL);
    limit_v1("sys/fs/cgroup/memory", NO_LIMIT, "1\n");
    limit_v1("sys/fs/cgroup/memory/other", "10\n", "1\n");
    CHECK(gs_host_available_below(root) == FREE);
    limit_v1("sys/fs/cgroup/memory/slurm/job", "5000\n", "4000\n");
    put("sys/fs/cgroup/memory/slurm/job", "memory.stat",
        "inactive_file 1\ntotal_inactive_file 500\n");
    CHECK(gs_host_available_below(root) == 1500);
    limit_v1("sys/fs/cgroup/memory/slurm/job/step", "700\n", "100\n");
    CHECK(gs_host_available_below(root) == 600);
}

static void test_joined_controllers_in_a_hybrid_hierarchy(void) {
    new_host("3:cpu,memory:/job\nnonsense\n0::/user\n",
             "cut short - cgroup cgroup memory\n"
             "30 25 0:26 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw\n"
             "31 25 0:27 / /pids rw - cgroup cgroup rw,pids\n"
             "32 25 0:28 / /my\\040groups/cpu,memory rw shared:5 - cgroup none rw,cpu,memory\n");
    limit_v1("pids/job", "10\n", "1\n");
    limit_v1("my groups/cpu,memory/job", "5000\n", "4000\n");
    CHECK(gs_host_available_below(root) == 1000);
    put("sys/fs/cgroup/unified/user", "memory.max", "300\n");
    put("sys/fs/cgroup/unified/user", "memory.current", "100\n");
    CHECK(gs_host_available_below(root) == 200);
}

static void test_a_container_sees_only_its_own_groups(void) {
    new_host("5:memory:/docker/abc/worker\n",
             "40 35 0:28 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
    limit_v1("sys/fs/cgroup/memory", NO_LIMIT, "1000\n");
    put("sys/fs/cgroup/memory", "memory.stat", "hierarchical_memory_limit 9000\n");
    CHECK(gs_host_available_below(root) == 8000);
    limit_v1("sys/fs/cgroup/memory/worker", "700\n", "100\n");
    CHECK(gs_host_available_below(root) == 600);
    put("proc/self", "cgroup", "5:memory:/docker/abcd/worker\n");
    CHECK(gs_host_available_below(root) == 8000);
}

static void test_a_quota_limits_the_processors(void) {
    new_host("0::/\n", NULL);
    int64_t all = gs_host_processors_below(root);
    put("sys/fs/cgroup/cpu", "cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "-1\n");
    CHECK(all >= 1 && gs_host_processors_below(root) == all);
    put("sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "150000\n");
    CHECK(gs_host_processors_below(root) == 1);
    put("sys/fs/cgroup", "cpu.max", "max 100000\n");
    CHECK(gs_host_processors_below(root) == all);
    put("sys/fs/cgroup", "cpu.max", "50000 100000\n");
    CHECK(gs_host_processors_below(root) == 1);
}

int main(void) {
    test_a_quota_limits_the_processors();
    test_a_limit_on_any_group_of_version_2_counts();
    test_a_limit_on_any_group_of_version_1_counts();
    test_joined_controllers_in_a_hybrid_hierarchy();
    test_a_container_sees_only_its_own_groups();
    return check_result();
}
