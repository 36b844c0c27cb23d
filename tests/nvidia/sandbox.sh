# shellcheck shell=bash
# What `host` and `amd-host` share. Sourcing this starts the script again in namespaces of its own, with no network.

fail() { echo "${0##*/}: $*" >&2; exit 1; }
[[ $EUID == 0 ]] || fail "this needs root, to mount a private /dev and /sys"
[[ -f kernel.so ]] || fail "start this in a scratch folder that holds kernel.so"
[[ $1 == --inside ]] || exec unshare --mount --net "$0" --inside "$@"
shift
umask 022

# make_device NAME...: each is a true device file, and a twin of /dev/zero. kernel.so answers its ioctls.
make_device() {
    local name
    for name; do mknod -m 666 "/dev/$name" c 1 5; done
}

# The machine's own GPUs, if it has any, are out of reach from here on.
mount -t tmpfs -o mode=755 tmpfs /dev
mount -t tmpfs tmpfs /sys/module
mount -t tmpfs tmpfs /sys/class
mount -t tmpfs tmpfs /sys/bus/pci/devices
mount -t tmpfs tmpfs /proc/driver
make_device zero
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/urandom c 1 9
mkdir -m 1777 /dev/shm
ln -s /proc/self/fd /dev/fd

# load_module NAME...
load_module() {
    local name
    for name; do
        mkdir "/sys/module/$name"
        echo live > "/sys/module/$name/initstate"
        echo "$name 4096 0 - Live 0x0000000000000000" >> /proc/driver/modules
    done
}

# run_as_nobody GPURUN [VARIABLE=VALUE...] COMMAND...: for two minutes at most, and with no other variables.
run_as_nobody() {
    # The checkout may be closed to that user.
    [[ -e bin/gpurun ]] || install -D -m 755 "$1" bin/gpurun
    shift
    find . -maxdepth 1 ! -name driver -exec chown --no-dereference nobody {} +
    exec timeout --verbose --kill-after 5 120 \
        setpriv --reuid nobody --regid nogroup --clear-groups --no-new-privs \
        env --ignore-environment PATH="$PWD/bin:$PWD/driver:/usr/bin:/bin" HOME="$PWD/home" \
        GPURUN_CLAIM_DIR="$PWD/claims" LD_PRELOAD="$PWD/kernel.so" "$@"
}
