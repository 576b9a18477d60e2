"""The cores and the memory that this process may use. A container limits both through Linux's control groups."""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

WORKER_BYTES = 128 << 20  # A build's worker takes about 70 MB. The rest is left for the vocabulary.
_ROOT = Path("/")
_V1_CPU_FILES = ("quota", "period")
# For versions 2 and 1 of control groups: the limit, the usage, and the prefix of the statistics that include children.
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def count_usable_cores() -> int:
    """Returns the number of cores in this process's affinity mask, or its CPU quota rounded up if that is lower."""
    return min([os.process_cpu_count() or 1, *_read_cpu_quotas()])


def count_default_workers() -> int:
    """Returns the number of usable cores, or fewer if the available memory would not hold a worker on each."""
    return max(1, min([count_usable_cores(), *(size // WORKER_BYTES for size in _read_available_memory())]))


@functools.cache
def _read_cpu_quotas() -> list[int]:
    """Returns the quota, in cores, of each enclosing control group that has one."""
    quotas = []
    for group in _list_control_groups("cpu"):
        text = _read_file(group / "cpu.max") or " ".join(_read_file(group / f"cpu.cfs_{x}_us") for x in _V1_CPU_FILES)
        if match := re.fullmatch(r"(\d+) (\d+)", text):  # Without a quota, the first value is "max" or -1.
            quotas.append(math.ceil(int(match[1]) / int(match[2])))
    return quotas


def _read_available_memory() -> Iterator[int]:
    """Yields the bytes that are available on the machine and in each enclosing control group that has a limit."""
    if kilobytes := _read_statistic(_ROOT / "proc/meminfo", "MemAvailable:"):
        yield kilobytes << 10
    for group in _list_control_groups("memory"):
        for limit_name, usage_name, prefix in _MEMORY_FILES:
            limit, usage = _read_file(group / limit_name), _read_file(group / usage_name)
            if limit.isdigit() and usage.isdigit():
                # The usage includes the page cache, which the kernel releases on demand.
                cached = sum(
                    _read_statistic(group / "memory.stat", f"{prefix}{x}_file") for x in ("active", "inactive")
                )
                yield int(limit) - int(usage) + cached


def _list_control_groups(controller: str) -> Iterator[Path]:
    """Yields the directories of this process's control group and its ancestors. A container sees only some of them."""
    for line in _read_file(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2 has one hierarchy, without a name.
            group = Path(name.lstrip("/"))
            yield from (_ROOT / "sys/fs/cgroup" / controllers / path for path in (group, *group.parents))


def _read_statistic(path: Path, name: str) -> int:
    """Returns the number on the line of the file that starts with `name`, or 0 if there is none."""
    match = re.search(rf"^{name} +(\d+)", _read_file(path), re.MULTILINE)
    return int(match[1]) if match else 0


def _read_file(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:  # Another system than Linux, or another version of control groups.
        return ""
