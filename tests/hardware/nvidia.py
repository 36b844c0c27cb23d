"""NVIDIA GPUs, against nvidia-smi and the CUDA driver."""

import json
import re
import time

import usage
import watching
from checker import BUSY, CUDA, device_lists, label, last_report, run

ATTEMPTS = 3


def check_masks(checker, gpus):
    for what, output, report in checker.launches("nvidia", gpus, [*CUDA, "uuids"]):
        wanted = [re.sub("^(GPU|MIG)-", "", gpu["uuid"]) for gpu in report["gpus"]]
        checker.expect(f"{what}: CUDA shows the report's GPUs", output.split(), wanted)


def check_cuda_flag(checker, gpus):
    for devices in device_lists(gpus):
        what = f"nvidia {devices}: --check-cuda passes"
        if checker.launch_even_if_busy(what, "nvidia", ["--device", devices, "--check-cuda"], ["true"]) is not None:
            checker.expect(what, last_report()["cuda_checked"], True)


def check_confine(checker, gpus):
    """A script that drops its mask must still see only what it was given."""
    for devices in device_lists([gpu for gpu in gpus if not gpu["mig_instance"]]):
        what = f"nvidia {devices}: --confine leaves CUDA no other GPU"
        options = ["--device", devices, "--confine", "--check-cuda"]
        command = ["env", "-u", "CUDA_VISIBLE_DEVICES", *CUDA, "uuids"]
        output = checker.launch_even_if_busy(what, "nvidia", options, command)
        if output is not None:
            report = last_report()
            wanted = sorted(re.sub("^GPU-", "", gpu["uuid"]) for gpu in report["gpus"])
            checker.expect(f"{what} ({report['confined']})", sorted(output.split()), wanted)


def check_identity(checker, gpus):
    query = "--query-gpu=index,uuid,name,pci.bus_id,memory.total,driver_version"
    output = run(["nvidia-smi", query, "--format=csv,noheader,nounits"]).stdout
    rows = [line.split(", ") for line in output.splitlines()]
    cards = {row[0]: row for row in rows if len(row) == 6}
    for gpu in gpus:
        what = f"nvidia {label(gpu)}: nvidia-smi agrees with the report"
        if checker.launch_even_if_busy(what, "nvidia", ["--device", label(gpu)], ["true"]) is not None:
            checker.expect(what, *identities(last_report(), cards))


def check_busy(checker, gpus):
    preview = run([checker.gpurun, *checker.profile("nvidia"), "--allow-busy", "--dry-run"]).stdout
    in_job = bool(preview) and json.loads(preview)["job"] is not None
    for gpu in gpus:
        check_verdict(checker, gpu, in_job)


def identities(report, cards):
    """A GPU as the report has it, and as nvidia-smi does."""
    gpu = report["gpus"][0]
    _, uuid, name, address, total, driver = cards.get(str(gpu["driver_index"]), [""] * 6)
    if gpu["mig_instance"]:
        found, wanted = [gpu["mig_instance"]["parent_uuid"], gpu["mig_instance"]["parent_name"]], [uuid, name]
    else:
        found = [gpu["uuid"], gpu["name"], gpu["pci_address"], gpu["total_memory_mib"]]
        # nvidia-smi may round the total up, where gpurun rounds down.
        close = total.isdigit() and int(total) - 1 == gpu["total_memory_mib"]
        address = address.lower()[-12:] if "N/A" not in address else None
        wanted = [uuid, name, address, int(total) - close if total.isdigit() else None]
    return [*found, report["driver_version"]], [*wanted, driver]


def check_verdict(checker, gpu, in_job):
    """Holds `list` and a plain launch against nvidia-smi.

    Jobs start and end meanwhile, so nvidia-smi is read before and after, and a disagreement has to last.
    """
    title, disagreements = f"nvidia {label(gpu)}", []
    for attempt in range(ATTEMPTS):
        if attempt:
            # Load lags by a second.
            time.sleep(1)
        try:
            before = usage.read(gpu)
            status, code = ask_gpurun(checker, gpu)
            after = usage.read(gpu)
        except usage.Unreadable as error:
            return checker.fail(f"{title}: nvidia-smi tells who uses it", str(error))
        verdict = after.verdict()
        checker.verdicts[gpu["uuid"]] = f"gpurun {status}, nvidia-smi {verdict} ({after})"
        if before.verdict() != verdict:
            continue
        if in_job and verdict == "busy":
            return checker.skip(title, "it is busy, which in a job gpurun leaves to the scheduler")
        wanted_code = BUSY if verdict == "busy" else 0
        if (status, code) == (verdict, wanted_code):
            return checker.succeed(f"{title}: {verdict} for gpurun and nvidia-smi alike, and a launch exits {code}")
        disagreements.append(f"nvidia-smi says {verdict} ({after}), but gpurun lists it as {status} and exits {code}")
    if len(disagreements) == ATTEMPTS:
        checker.fail(f"{title}: free or busy", disagreements[-1])
    else:
        checker.skip(f"{title}: free or busy", "its use kept changing")


def ask_gpurun(checker, gpu):
    """The GPU's status in `list`, and the exit code of a launch that wants it idle."""
    statuses = {listed["uuid"]: listed["status"] for listed in checker.listing("nvidia")["gpus"]}
    launch = checker.launch("nvidia", ["--device", label(gpu)], ["true"])
    return statuses.get(gpu["uuid"], "absent"), launch.returncode


# A step is a function of the checker and the GPUs that it may use. They run in this order.
STEPS = {
    "masks": check_masks,
    "check-cuda": check_cuda_flag,
    "confine": check_confine,
    "identity": check_identity,
    "busy": check_busy,
    "watch": watching.check,
}
