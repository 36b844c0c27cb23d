"""A watched run that holds some memory on one free NVIDIA GPU, against what nvidia-smi shows meanwhile."""

import os
import re
import select
import subprocess
import time
from collections import namedtuple

import usage
from checker import CUDA, DEADLINE_SECONDS, label, last_report, run

HELD_MIB = 512
# gpurun samples every second, and says that something did not happen only after two samples.
HELD_SECONDS = 4
# The two read one counter at different moments, and a context can grow a little after it is made.
MEMORY_TOLERANCE_MIB = 32
# Power moves between nvidia-smi's readings. This factor still catches a wrong unit.
ENERGY_TOLERANCE = 2

# What nvidia-smi showed while the job held its memory: the job's entries, whether it showed another job, and the watts.
Seen = namedtuple("Seen", "job has_others watts")


class Failed(Exception):
    pass


def check(checker, gpus):
    try:
        # The run takes memory, so it goes only where nobody would miss it.
        gpu = next((gpu for gpu in gpus if gpu["status"] == "free" and usage.read(gpu).verdict() == "free"), None)
        if gpu is None:
            return checker.skip("nvidia: a watched run", "no GPU is free")
        log_before = kernel_log()
        seen = run_watched(checker, gpu)
    except (Failed, usage.Unreadable) as error:
        return checker.fail("nvidia: a watched run", str(error))
    title, recorded = f"nvidia {label(gpu)} watched", last_report()["run"]
    figures = recorded["gpus"][0]
    checker.expect(f"{title}: the run ended well", [recorded["state"], recorded["exit_code"]], ["exited", 0])
    check_attribution(checker, title, recorded, seen)
    check_peak(checker, title, figures["peak_memory_mib"], seen)
    check_energy(checker, title, figures["energy_joules"], recorded["seconds"], seen)
    check_xids(checker, title, figures["xids"], xids_in(kernel_log() - log_before, gpu))


def run_watched(checker, gpu):
    command = checker.launch_line("nvidia", ["--watch", "--device", label(gpu)], [*CUDA, "hold", str(HELD_MIB)])
    pipe = subprocess.PIPE
    launch = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace")
    try:
        has_answered = select.select([launch.stdout], [], [], DEADLINE_SECONDS)[0]
        pid = launch.stdout.readline().strip() if has_answered else ""
        seen = observe(gpu, int(pid)) if pid else None
        # This closes the job's input, which ends it.
        _, messages = launch.communicate(timeout=DEADLINE_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise Failed(f"no end after {DEADLINE_SECONDS} s") from error
    finally:
        launch.kill()
    if seen is None or launch.returncode:
        raise Failed(f"exit {launch.returncode}: {' '.join(messages.split())}")
    return seen


def observe(gpu, pid):
    job, has_others, watts = [], False, []
    end = time.monotonic() + HELD_SECONDS
    while time.monotonic() < end:
        now = usage.read(gpu)
        job += [process for process in now.processes if process.pid == pid]
        has_others |= any(now.is_job(process) for process in now.processes if process.pid != pid)
        query = ["nvidia-smi", "--query-gpu=power.draw", "--format=csv,noheader,nounits", "-i", str(gpu["driver_index"])]
        power = re.match(r"[\d.]+", run(query).stdout)
        if power:
            watts.append(float(power.group()))
        time.sleep(0.5)
    return Seen(job, has_others, watts)


def check_attribution(checker, title, recorded, seen):
    """Where nvidia-smi lists the job by its own pid, gpurun must know it. Elsewhere it must say nothing false."""
    used, shared = (recorded["gpus"][0][name] for name in ("used", "shared"))
    if seen.job:
        checker.expect(f"{title}: the job was seen on its GPU", used, True)
    else:
        checker.expect(f"{title}: a job that nvidia-smi does not list by its pid is not called unused", used is False, False)
    checker.expect(f"{title}: the job did not stray", recorded["strayed_to"] or [], [])
    what = f"{title}: whether the GPU was shared"
    if shared is None:
        checker.skip(what, "gpurun cannot tell here")
    else:
        # The job itself, under the host's pid, would look like another.
        checker.expect(what, shared, seen.has_others and bool(seen.job))


def check_peak(checker, title, peak, seen):
    what = f"{title}: the peak of its memory"
    shown = [process.mib for process in seen.job if process.mib is not None]
    if not shown:
        return checker.skip(what, "nvidia-smi does not show the job's memory")
    least, most = max(HELD_MIB, max(shown) - MEMORY_TOLERANCE_MIB), max(shown) + MEMORY_TOLERANCE_MIB
    checker.expect_between(what, peak, least, most, "MiB")


def check_energy(checker, title, joules, seconds, seen):
    what = f"{title}: its energy"
    if not seen.watts:
        return checker.skip(what, "nvidia-smi shows no power")
    # The card may have idled while CUDA started, so only the time with the memory held is sure to count.
    least = min(seen.watts) * HELD_SECONDS / ENERGY_TOLERANCE
    most = max(seen.watts) * seconds * ENERGY_TOLERANCE
    checker.expect_between(what, joules, round(least), round(most), "J")


def check_xids(checker, title, xids, logged):
    """nvidia-smi shows no Xids, so the kernel's log is the witness. Where that is closed, none is expected."""
    what = f"{title}: its Xid errors"
    if xids is None and os.path.exists("/dev/dxg"):
        return checker.skip(what, "WSL tells of none")
    checker.expect(what, xids and sorted(xids), logged)


def kernel_log():
    """Its lines, or none for a user who may not read it."""
    return set(run(["sh", "-c", "dmesg"]).stdout.splitlines())


def xids_in(lines, gpu):
    """From lines such as "NVRM: Xid (PCI:0000:1a:00): 31, pid=..."."""
    card = re.escape((gpu["pci_address"] or "").split(".")[0])
    matches = (re.search(rf"NVRM: Xid \(PCI:{card}[^)]*\): (\d+)", line, re.I) for line in lines)
    return sorted({int(match.group(1)) for match in matches if match})
