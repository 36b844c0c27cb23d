"""The hardware check: what gpurun reports, against what the vendor's own tools and runtime say."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GPURUN = os.path.abspath(shutil.which(sys.argv[1]) or sys.argv[1])
CUDA_UUIDS = [sys.executable, str(Path(__file__).resolve().with_name("cuda_uuids.py"))]
results = []


def run(command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, universal_newlines=True)


def check(what, found, wanted):
    results.append(found == wanted)
    print(f"ok    {what}" if found == wanted else f"FAIL  {what}: {found!r}, but wanted {wanted!r}")


def launch(vendor, options, command):
    """The command's output and the report; or None where gpurun rightly refuses that way of naming GPUs."""
    Path("vendor.toml").write_text(f'vendor = "{vendor}"\n')
    done = run([GPURUN, "-p", "vendor.toml", "--allow-busy", "--report", "reports/last.json", *options, "--", *command])
    if done.returncode == 122 and re.search("could mislead|no UUID of its own", done.stderr):
        print(f"n/a   {' '.join(options)}: {done.stderr.splitlines()[0]}")
        return None
    if done.returncode:
        check(" ".join(options), f"exit {done.returncode}: {done.stderr}", "exit 0")
        return None
    return done.stdout, json.loads(Path("reports/last.json").read_text())


def launches(vendor, gpus, command):
    """Each GPU alone and then all the cards in reverse, by index and by UUID."""
    labels = [f"{gpu['driver_index']}" + (f":{gpu['mig_instance']['index']}" if gpu["mig"] else "") for gpu in gpus]
    cards = [label for label in labels if ":" not in label]
    for devices in labels + ([",".join(reversed(cards))] if len(cards) > 1 else []):
        for visible_as in ("auto", "index", "uuid"):
            launched = launch(vendor, ["--device", devices, "--visible-as", visible_as], command)
            if launched:
                yield (f"{vendor} {devices} as {visible_as}", *launched)


def check_nvidia(gpus):
    query = "--query-gpu=index,uuid,name,pci.bus_id,memory.total,driver_version"
    rows = [line.split(", ") for line in run(["nvidia-smi", query, "--format=csv,noheader,nounits"]).stdout.splitlines()]
    smi = {row[0]: row for row in rows if len(row) == 6}
    for what, output, report in launches("nvidia", gpus, CUDA_UUIDS):
        check(f"{what}: CUDA shows the report's GPUs", output.split(), [gpu["uuid"][4:] for gpu in report["gpus"]])
        gpu = report["gpus"][0]
        _, uuid, name, address, total, driver = smi.get(str(gpu["driver_index"]), [""] * 6)
        if gpu["mig"]:
            found, wanted = [gpu["mig_instance"]["parent_uuid"], gpu["mig_instance"]["parent_name"]], [uuid, name]
        else:
            found = [gpu["uuid"], gpu["name"], gpu["pci_address"], gpu["total_memory_mib"]]
            # nvidia-smi may round the total up, where gpurun rounds down.
            close = total.isdigit() and int(total) - 1 == gpu["total_memory_mib"]
            wanted = [uuid, name, address.lower()[-12:], int(total) - close if total.isdigit() else None]
        check(f"{what}: nvidia-smi agrees", [*found, report["driver_version"]], [*wanted, driver])


def rocm_agents(output):
    """The UUID and target of each GPU that rocminfo lists."""
    agents = [agent for agent in re.split(r"^Agent \d+", output, flags=re.M) if re.search(r"Device Type:\s+GPU", agent)]
    return [[re.search(rf"^\s*{field}:\s+(\S+)", agent, re.M).group(1) for field in ("Uuid", "Name")] for agent in agents]


def check_amd(gpus):
    for what, output, report in launches("amd", gpus, ["rocminfo"]):
        shown, masks = rocm_agents(output), report["masks"]["set"]
        # rocminfo is below HIP, so HIP's mask is applied here.
        if masks["ROCR_VISIBLE_DEVICES"] is None:
            shown = [shown[int(index)] for index in masks["HIP_VISIBLE_DEVICES"].split(",") if int(index) < len(shown)]
        wanted = [[gpu["uuid"] or "GPU-XX", gpu["architecture"]] for gpu in report["gpus"]]
        check(f"{what}: rocminfo shows the report's GPUs", shown, wanted)


def print_time(command):
    samples = []
    for _ in range(5):
        started = time.perf_counter()
        run(command)
        samples.append(time.perf_counter() - started)
    print(f"time  {statistics.median(samples) * 1000:.1f} ms, median of 5: {' '.join(command)}")


def main():
    listing = run([GPURUN, "list", "--json"])
    print(run([GPURUN, "--version"]).stdout + run([GPURUN, "list"]).stdout + listing.stderr)
    present = {gpu["vendor"] for gpu in json.loads(listing.stdout or "{}").get("gpus", [])}
    for vendor, check_vendor, tool in (("nvidia", check_nvidia, ["nvidia-smi", "-L"]), ("amd", check_amd, ["rocminfo"])):
        if vendor not in present:
            continue
        check(f"{tool[0]} is installed", bool(shutil.which(tool[0])), True)
        if results[-1]:
            Path("vendor.toml").write_text(f'vendor = "{vendor}"\n')
            gpus = json.loads(run([GPURUN, "list", "--json", "-p", "vendor.toml"]).stdout)["gpus"]
            check_vendor([gpu for gpu in gpus if gpu["status"] != "excluded"])
            print_time([GPURUN, "-p", "vendor.toml", "--allow-busy", "true"])
            print_time(tool)
    check("there was a launch, and every report verifies", run([GPURUN, "verify", "reports"]).returncode, 0)
    print(f"\n{results.count(True)} checks passed and {results.count(False)} failed")
    return 0 if all(results) else 1


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    # Its own claims and reports, so that nobody's queue sees these launches.
    os.environ.update(GPURUN_CLAIM_DIR=f"{scratch}/claims", GPURUN_REPORT_DIR=scratch)
    sys.exit(main())
