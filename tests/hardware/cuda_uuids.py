"""Prints the UUID of each GPU that the CUDA driver shows this process, in CUDA's order."""

import ctypes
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


call("cuInit", 0)
count = ctypes.c_int()
call("cuDeviceGetCount", ctypes.byref(count))
# Only the newer call tells a MIG instance from its card.
get_uuid = "cuDeviceGetUuid_v2" if hasattr(cuda, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
for ordinal in range(count.value):
    device, digits = ctypes.c_int(), ctypes.create_string_buffer(16)
    call("cuDeviceGet", ctypes.byref(device), ordinal)
    call(get_uuid, digits, device)
    print(uuid.UUID(bytes=digits.raw))
