"""Whether nvidia-smi shows a GPU as free or busy, by the documented rules and with none of gpurun's figures."""

import os
import re
from collections import namedtuple
from xml.etree import ElementTree

from checker import run

DISPLAY_SERVERS = {
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-desktop-daemon",
    "kwin_wayland",
    "kwin_x11",
    "plasmashell",
}
MPS_SERVER = "nvidia-cuda-mps-server"
LARGEST_DESKTOP_PROGRAM_MIB = 512
SMALLEST_JOB_MIB = 256
MOST_IDLE_MIB = 4096
MOST_DESKTOP_DRAWING_MIB = 2048
LOADED_PERCENT = 50
PROCESSES_SHOWN = 4

# The type is C (computes), G (draws) or M (computes through MPS), or several joined by +.
Process = namedtuple("Process", "pid type name mib")


class Unreadable(Exception):
    pass


def read(gpu):
    """The use of one of gpurun's GPUs now. Only the XML gives the processes' types in a form for programs."""
    done = run(["nvidia-smi", "-q", "-x", "-i", str(gpu["driver_index"])])
    try:
        card = ElementTree.fromstring(done.stdout).find("gpu")
    except ElementTree.ParseError as error:
        raise Unreadable(f"exit {done.returncode}, and no XML: {error}") from error
    if card is None:
        raise Unreadable("it shows no such card")
    processes = card.findall("processes/process_info")
    if not gpu["mig_instance"]:
        return Usage(card, card, processes)
    instance = card.find(f"mig_devices/mig_device[index='{gpu['mig_instance']['index']}']")
    if instance is None:
        raise Unreadable("it shows no such MIG instance")
    return Usage(card, instance, [process for process in processes if instance_ids(process) == instance_ids(instance)])


def instance_ids(element):
    return element.findtext("gpu_instance_id"), element.findtext("compute_instance_id")


def number(element, path):
    """The number in a text such as "300 MiB", or None for "N/A" and the like."""
    match = re.match(r"\d+", element.findtext(path, ""))
    return int(match.group()) if match else None


def program(process):
    """The file name alone. Some programs put their arguments in their name."""
    return os.path.basename(process.findtext("process_name", "").split(" ")[0])


class Usage:
    def __init__(self, card, memory_owner, processes):
        self.total, self.reserved, self.used = (
            number(memory_owner, f"fb_memory_usage/{figure}") for figure in ("total", "reserved", "used")
        )
        self.load = number(card, "utilization/gpu_util")
        self.is_exclusive = card.findtext("compute_mode", "").startswith("Exclusive")
        # Windows, or the page cache, holds memory that belongs to no process.
        has_page_cache = re.search(r"\b(GH200|GB200|GB300)\b", card.findtext("product_name", ""))
        self.has_ownerless_memory = bool(has_page_cache) or os.path.exists("/dev/dxg")
        self.processes = [
            Process(number(each, "pid"), each.findtext("type", "C"), program(each), number(each, "used_memory"))
            for each in processes
        ]

    def verdict(self):
        is_busy = any(map(self.is_job, self.processes)) or self.has_renderers() or self.hides_a_job()
        return "busy" if is_busy else "free"

    def is_loaded(self):
        return self.load is not None and self.load >= LOADED_PERCENT

    def has_renderers(self):
        held = sum(each.mib or 0 for each in self.processes if each.type == "G" and each.name not in DISPLAY_SERVERS)
        return held > MOST_DESKTOP_DRAWING_MIB and (self.is_loaded() or held > (self.total or 0) / 2)

    def is_job(self, process):
        if process.type == "G" or process.name == MPS_SERVER:
            return False
        is_small = process.mib is not None and process.mib < LARGEST_DESKTOP_PROGRAM_MIB
        is_resident = process.name in DISPLAY_SERVERS or ("G" in process.type and is_small)
        return self.is_exclusive or not is_resident

    def hides_a_job(self):
        """Whether memory that no listed process holds means a job, such as one in another container."""
        if self.used is None or not self.total:
            return False
        unexplained = self.used - sum(process.mib or 0 for process in self.processes)
        over_a_quarter = unexplained > self.total / 4
        # Drivers before 510 do not tell their own share, which a small amount may be.
        could_be_a_job = over_a_quarter or (self.reserved is not None and unexplained > SMALLEST_JOB_MIB)
        if self.has_ownerless_memory:
            return could_be_a_job and self.is_loaded()
        is_large = over_a_quarter or unexplained > MOST_IDLE_MIB
        return is_large or (could_be_a_job and (self.is_loaded() or self.is_exclusive))

    def __str__(self):
        """The evidence, without the programs' names, since it goes into a bug report."""

        def known(value):
            return "?" if value is None else value

        parts = [f"{known(self.used)} MiB used", f"{known(self.load)}% load"]
        if self.is_exclusive:
            parts.append("exclusive")
        parts += [f"{process.type} {known(process.mib)} MiB" for process in self.processes[:PROCESSES_SHOWN]]
        if len(self.processes) > PROCESSES_SHOWN:
            parts.append(f"{len(self.processes) - PROCESSES_SHOWN} more")
        return ", ".join(parts)
