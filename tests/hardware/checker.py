"""Running gpurun and other programs, and keeping count of what was found."""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

# Waking eight cards without persistence mode takes a good part of a minute.
DEADLINE_SECONDS = 180
BUSY, UNQUALIFIED, TIMED_OUT = 121, 122, 124
CUDA = [sys.executable, str(Path(__file__).resolve().with_name("cuda.py"))]
REPORT = Path("reports/last.json")


def run(command):
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=DEADLINE_SECONDS)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, TIMED_OUT, "", f"no end after {DEADLINE_SECONDS} s")


def label(gpu):
    """What `--device` calls it."""
    return f"{gpu['driver_index']}" + (f":{gpu['mig_instance']['index']}" if gpu["mig_instance"] else "")


def device_lists(gpus):
    """Each GPU alone, and then all the whole cards in reverse."""
    cards = [label(gpu) for gpu in gpus if not gpu["mig_instance"]]
    return [label(gpu) for gpu in gpus] + ([",".join(reversed(cards))] if len(cards) > 1 else [])


def last_report():
    return json.loads(REPORT.read_text(encoding="utf-8"))


class Checker:
    def __init__(self, gpurun):
        self.gpurun = gpurun
        self.passed = 0
        self.failures = []
        self.times = []
        # By UUID: what gpurun and nvidia-smi made of a GPU at one moment.
        self.verdicts = {}

    def expect(self, what, found, wanted):
        if found == wanted:
            self.succeed(what)
        else:
            self.fail(what, f"{found!r}, but wanted {wanted!r}")
        return found == wanted

    def expect_between(self, what, found, least, most, unit):
        if found is not None and least <= found <= most:
            self.succeed(f"{what}, {found} {unit}")
        else:
            self.fail(what, f"{found} {unit}, but wanted {least} to {most}")

    def succeed(self, what):
        self.passed += 1
        print(f"ok    {what}")

    def fail(self, what, why):
        self.failures.append((what, why))
        print(f"FAIL  {what}: {why}")

    def skip(self, what, why):
        print(f"n/a   {what}: {why}")

    def profile(self, vendor):
        """Options that keep gpurun to one vendor, and the user's default profile out of it."""
        Path(f"{vendor}.toml").write_text(f'vendor = "{vendor}"\n')
        return ["-p", f"{vendor}.toml"]

    def listing(self, vendor=None):
        done = run([self.gpurun, "list", "--json", *(self.profile(vendor) if vendor else [])])
        return json.loads(done.stdout) if done.stdout else {"drivers": [], "gpus": []}

    def withheld(self, vendor):
        return {label(gpu) for gpu in self.listing(vendor)["gpus"] if "withheld" in (gpu["reason"] or "")}

    def launch_line(self, vendor, options, command):
        return [self.gpurun, "-q", *self.profile(vendor), "--report", str(REPORT), *options, "--", *command]

    def launch(self, vendor, options, command):
        return run(self.launch_line(vendor, options, command))

    def launch_even_if_busy(self, what, vendor, options, command):
        """The command's output; or None after a refusal, which is a failure unless gpurun is right to refuse."""
        done = self.launch(vendor, ["--allow-busy", *options], command)
        message = " ".join(done.stderr.split())
        cannot_name = done.returncode == UNQUALIFIED and re.search("could mislead|no UUID of its own", message)
        cannot_share = done.returncode == BUSY and "exclusive mode" in message
        cannot_confine = re.search("confine cannot go with|neither way works", message) and "in reach" not in message
        if cannot_name or cannot_share or cannot_confine:
            self.skip(what, message)
        elif done.returncode:
            self.fail(what, f"exit {done.returncode}: {message}")
        return None if done.returncode else done.stdout

    def launches(self, vendor, gpus, command):
        """A title, the output and the report for each list of devices, by index and by UUID."""
        for devices in device_lists(gpus):
            for visible_as in ("auto", "index", "uuid"):
                what = f"{vendor} {devices} as {visible_as}"
                output = self.launch_even_if_busy(what, vendor, ["--device", devices, "--visible-as", visible_as], command)
                if output is not None:
                    yield what, output, last_report()

    def time(self, what, command):
        samples = []
        for _ in range(5):
            started = time.perf_counter()
            code = run(command).returncode
            samples.append(time.perf_counter() - started)
            if code:
                return self.skip(f"the time of {what}", f"exit {code}")
        self.times.append(f"{statistics.median(samples) * 1000:.1f} ms, median of 5: {what}")
