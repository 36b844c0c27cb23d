#!/bin/sh
# hardware.sh BINARY
#
# Holds gpurun against this machine's real GPUs: nvidia-smi and the CUDA driver, or rocminfo. It needs Python 3,
# and no Rust or root. It allocates no GPU memory, and may be run while others use the GPUs.
# It ends with a short block for a bug report, which names no user or host.
set -eu
[ $# -eq 1 ] || { echo "usage: $0 BINARY" >&2; exit 2; }
exec python3 -B "$(dirname "$0")/hardware/check.py" "$1"
