import os

import pytest

from tfpipe.core import resources

MB = 1 << 20
MEMINFO = {"proc/meminfo": "MemTotal:  99999999 kB\nMemAvailable:   67108864 kB\n"}
V2 = MEMINFO | {"proc/self/cgroup": "0::/pod/job\n"}
V1 = MEMINFO | {"proc/self/cgroup": "4:memory:/docker/a1\n3:cpu,cpuacct:/docker/a1\n1:name=systemd:/\n"}
GROUPS = "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param({}, 64, id="not_linux"),
        pytest.param(V2 | {f"{GROUPS}/pod/job/cpu.max": "max 100000\n"}, 64, id="v2_unlimited"),
        pytest.param(V2 | {f"{GROUPS}/pod/job/cpu.max": "250000 100000\n"}, 3, id="v2_quota"),
        pytest.param(V2 | {f"{GROUPS}/pod/cpu.max": "50000 100000\n"}, 1, id="v2_quota_of_parent"),
        pytest.param(V2 | {f"{GROUPS}/cpu.max": "9900000 100000\n"}, 64, id="v2_quota_above_cores"),
        pytest.param(
            V1
            | {
                f"{GROUPS}/cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
                f"{GROUPS}/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            4,
            id="v1_container",
        ),
        pytest.param(
            V1
            | {f"{GROUPS}/cpu,cpuacct/cpu.cfs_quota_us": "-1\n", f"{GROUPS}/cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            64,
            id="v1_unlimited",
        ),
        pytest.param({"proc/meminfo": "MemAvailable:    1048576 kB\n"}, 8, id="host_memory"),
        pytest.param({"proc/meminfo": "MemAvailable:    1000 kB\n"}, 1, id="no_memory"),
        pytest.param(
            V2 | {f"{GROUPS}/memory.max": "max\n", f"{GROUPS}/memory.current": "1\n"}, 64, id="v2_no_memory_limit"
        ),
        pytest.param(
            V2
            | {
                f"{GROUPS}/memory.max": f"{1024 * MB}\n",
                f"{GROUPS}/memory.current": f"{1024 * MB}\n",
                f"{GROUPS}/memory.stat": f"anon {384 * MB}\ninactive_file {512 * MB}\nactive_file {128 * MB}\n",
            },
            5,
            id="v2_memory_with_page_cache",
        ),
        pytest.param(
            V1
            | {
                f"{GROUPS}/memory/memory.limit_in_bytes": f"{512 * MB}\n",
                f"{GROUPS}/memory/memory.usage_in_bytes": f"{256 * MB}\n",
                f"{GROUPS}/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {128 * MB}\n",
            },
            3,
            id="v1_memory",
        ),
    ],
)
def test_count_default_workers(tmp_path, monkeypatch, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_read_cpu_quotas", resources._read_cpu_quotas.__wrapped__)
    assert resources.count_default_workers() == expected
