"""The hardware check: what gpurun reports, against what the vendor's own tools and runtime say."""

import os
import shutil
import sys
import tempfile

import amd
import nvidia
import summary
from checker import Checker, label, run

VENDORS = (("nvidia", nvidia.STEPS, ["nvidia-smi", "-L"]), ("amd", amd.STEPS, ["rocminfo"]))
STEP_NAMES = list({**nvidia.STEPS, **amd.STEPS})


def main(checker, wanted_steps):
    # This narrow, the table leaves out UUIDs, which people may not want in a bug report.
    table = run([checker.gpurun, "list", "--width", "100"])
    print(table.stdout + table.stderr)
    listing = checker.listing()
    # nvidia-smi knows nothing of the host file, so its only part in this is to keep the checks off withheld GPUs.
    withheld = {vendor: checker.withheld(vendor) for vendor, _, _ in VENDORS}
    os.environ["GPURUN_HOST_FILE"] = os.devnull
    for vendor, steps, tool in VENDORS:
        if all(gpu["vendor"] != vendor for gpu in listing["gpus"]):
            continue
        if checker.expect(f"{tool[0]} is installed", bool(shutil.which(tool[0])), True):
            gpus = [gpu for gpu in checker.listing(vendor)["gpus"] if gpu["status"] != "excluded"]
            gpus = [gpu for gpu in gpus if label(gpu) not in withheld[vendor]]
            for name, step in steps.items():
                if name in wanted_steps:
                    step(checker, gpus)
            checker.time(f"a launch on {vendor}", [checker.gpurun, *checker.profile(vendor), "--allow-busy", "true"])
            checker.time(" ".join(tool), tool)
    checker.expect("there was a launch, and every report verifies", run([checker.gpurun, "verify", "reports"]).returncode, 0)
    print("\n" + summary.for_bug_report(checker, listing))
    return 1 if checker.failures else 0


if __name__ == "__main__":
    binary = shutil.which(sys.argv[1])
    if not binary:
        sys.exit(f"{sys.argv[1]} is not a program that can be run")
    binary = os.path.abspath(binary)
    wanted_steps = sys.argv[2:] or STEP_NAMES
    for name in wanted_steps:
        if name not in STEP_NAMES:
            sys.exit(f"no step is called {name}; there are {', '.join(STEP_NAMES)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        # Its own claims and reports, so that nobody's queue sees these launches.
        os.environ.update(GPURUN_CLAIM_DIR=f"{scratch}/claims", GPURUN_REPORT_DIR=scratch)
        sys.exit(main(Checker(binary), wanted_steps))
