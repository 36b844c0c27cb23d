#!/bin/sh
# hardware.sh BINARY [STEP...]
#
# Holds gpurun against this machine's real GPUs: nvidia-smi and the CUDA driver, or rocminfo. It needs Python 3,
# and no Rust or root. It may be run while others use the GPUs: only the step `watch` allocates memory, 512 MiB for a
# few seconds on one free GPU. The steps are the STEPS of hardware/nvidia.py and amd.py, and by default all run.
# It ends with a short block for a bug report, which names no user or host.
set -eu
[ $# -ge 1 ] || { echo "usage: $0 BINARY [STEP...]" >&2; exit 2; }
exec python3 -B "$(dirname "$0")/hardware/check.py" "$@"
