"""AMD GPUs, against rocminfo."""

import re


def rocm_agents(output):
    """The UUID and target of each GPU that rocminfo lists."""
    agents = [agent for agent in re.split(r"^Agent \d+", output, flags=re.M) if re.search(r"Device Type:\s+GPU", agent)]
    return [[re.search(rf"^\s*{field}:\s+(\S+)", agent, re.M).group(1) for field in ("Uuid", "Name")] for agent in agents]


def check_masks(checker, gpus):
    for what, output, report in checker.launches("amd", gpus, ["rocminfo"]):
        shown, masks = rocm_agents(output), report["masks"]["set"]
        # rocminfo is below HIP, so HIP's mask is applied here.
        if masks["ROCR_VISIBLE_DEVICES"] is None:
            shown = [shown[int(index)] for index in masks["HIP_VISIBLE_DEVICES"].split(",") if int(index) < len(shown)]
        wanted = [[gpu["uuid"] or "GPU-XX", gpu["architecture"]] for gpu in report["gpus"]]
        checker.expect(f"{what}: rocminfo shows the report's GPUs", shown, wanted)


STEPS = {"masks": check_masks}
