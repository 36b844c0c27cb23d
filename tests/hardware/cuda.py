"""Commands for gpurun to launch, which talk to the CUDA driver and need nothing else installed.

cuda.py uuids      prints the UUID of each GPU that CUDA shows this process, in CUDA's order
cuda.py hold MIB   fills that much memory on the first GPU, prints its pid, and stays until its input ends
"""

import ctypes
import os
import sys
import uuid

try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    sys.exit(f"CUDA cannot be loaded: {error}")


def call(name, *arguments):
    code = getattr(cuda, name)(*arguments)
    if code:
        sys.exit(f"{name} failed with CUDA error {code}")


def device_at(ordinal):
    device = ctypes.c_int()
    call("cuDeviceGet", ctypes.byref(device), ordinal)
    return device


def print_uuids():
    count = ctypes.c_int()
    call("cuDeviceGetCount", ctypes.byref(count))
    # Only the newer call tells a MIG instance from its card.
    get_uuid = "cuDeviceGetUuid_v2" if hasattr(cuda, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    for ordinal in range(count.value):
        digits = ctypes.create_string_buffer(16)
        call(get_uuid, digits, device_at(ordinal))
        print(uuid.UUID(bytes=digits.raw))


def hold(mib):
    context, address, size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(mib << 20)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device_at(0))
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(address), size)
    # Some platforms give memory only once it is written to.
    call("cuMemsetD8_v2", address, ctypes.c_ubyte(1), size)
    call("cuCtxSynchronize")
    print(os.getpid(), flush=True)
    sys.stdin.read()


call("cuInit", 0)
if sys.argv[1] == "hold":
    hold(int(sys.argv[2]))
else:
    print_uuids()
