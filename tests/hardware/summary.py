"""The block at the end, which is safe to paste in public."""

import getpass
import os
import platform
import re

from checker import label, run

FAILURES_SHOWN = 6
LONGEST_FAILURE = 300


def for_bug_report(checker, listing):
    system = [platform.system(), platform.release(), platform.machine(), listing.get("platform")]
    if any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv", "/.singularity.d"))):
        system.append("container")
    lines = [
        "---- for a bug report ----",
        f"version   {run([checker.gpurun, '--version']).stdout.strip()}",
        f"platform  {' '.join(filter(None, system))}",
        *(f"driver    {describe_driver(driver)}" for driver in listing["drivers"]),
        *(f"gpu       {describe_gpu(gpu, checker.verdicts.get(gpu['uuid']))}" for gpu in listing["gpus"]),
        *(f"failed    {failure}" for failure in describe_failures(checker.failures)),
        *(f"time      {time}" for time in checker.times),
        f"result    {checker.passed} checks passed and {len(checker.failures)} failed",
        "----",
    ]
    return "\n".join(lines)


def describe_driver(driver):
    parts = [f"{driver['vendor']} {driver['version'] or '?'}"]
    parts += [f"{name} {driver[key]}" for name, key in (("CUDA", "cuda_version"), ("ROCm", "rocm_version")) if driver[key]]
    parts += [words for words, key in (("MPS", "mps"), ("hides GPUs", "hides_gpus")) if driver[key]]
    if driver["fault"]:
        parts.append(anonymous(driver["fault"]["cause"]))
    return ", ".join(parts)


def describe_gpu(gpu, verdicts):
    verdicts = verdicts or f"gpurun {gpu['status']}"
    fault = f" ({anonymous(gpu['fault'])})" if gpu["fault"] else ""
    return f"{label(gpu)} {gpu['name'] or '?'}, {gpu['total_memory_mib'] or '?'} MiB: {verdicts}{fault}"


def describe_failures(failures):
    """A line for each cause, since one fault of the machine fails many checks."""
    by_cause = {}
    for what, why in failures:
        by_cause.setdefault(anonymous(why)[:LONGEST_FAILURE], []).append(what)
    for why, checks in list(by_cause.items())[:FAILURES_SHOWN]:
        others = f" (and {len(checks) - 1} more)" if len(checks) > 1 else ""
        yield f"{checks[0]}{others}: {why}"


def anonymous(message):
    """A message from gpurun or a library, less what could tell whose machine this is."""
    # NVIDIA's UUIDs, and AMD's. Eight digits are left, to tell one GPU from another.
    message = re.sub(r"\b([0-9a-f]{8})(-[0-9a-f-]{27}|[0-9a-f]{8,})", r"\1...", message, flags=re.I)
    message = re.sub(r"(?<![\w.])/(?!dev/|proc/|sys/)[^\s:'\"]*/", ".../", message)
    for name, stand_in in private_names():
        message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", stand_in, message)
    return message


def private_names():
    host = platform.node()
    names = [(host, "HOST"), (host.split(".")[0], "HOST")]
    try:
        names.append((getpass.getuser(), "USER"))
    except (KeyError, OSError):
        pass  # A container's user may have no name.
    return [(name, stand_in) for name, stand_in in names if name]
