# shellcheck shell=bash
# Starts an HTCondor pool of one machine.

install -d -o condor "$CLUSTER"/condor{,-pilot}/{,spool,execute,log}

# What condor_gpu_discovery would say of the cards of tests/rig/cards.rs.
ids=()
for slot in {0..7}; do ids+=("GPU-${slot}f1c000$slot"); done
(IFS=, && echo "DetectedGPUs=\"${ids[*]}\"") > "$CLUSTER/condor/gpus"
(IFS=, && echo "DetectedGPUs=\"${ids[*]:0:2}\"") > "$CLUSTER/condor-pilot/gpus"

cat > "$CONDOR_CONFIG" <<END
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = $CLUSTER/condor
LOCAL_CONFIG_DIR =
LOCK = \$(LOG)
RUN = \$(LOG)
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD

# It reports to nobody, and trusts whoever can reach it.
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
ENABLE_IPV6 = false
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
TRUST_UID_DOMAIN = true

# Jobs get no cgroup and no mounts, and start within seconds.
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
RUNBENCHMARKS = false
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 5
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 5
CLAIM_WORKLIFE = 0

START = WantsPilot =!= true
NUM_CPUS = 16
MEMORY = 16000
MACHINE_RESOURCE_INVENTORY_GPUs = /bin/cat \$(LOCAL_DIR)/gpus
# As "use feature : GPUs" has them.
ENVIRONMENT_FOR_AssignedGPUs = GPU_DEVICE_ORDINAL=/(CUDA|OCL)// CUDA_VISIBLE_DEVICES=/CUDA//
ENVIRONMENT_VALUE_FOR_UnAssignedGPUs = 10000
END

# For a Slurm job with the first two GPUs: it joins the pool, and runs the jobs that ask for it.
cat "$CONDOR_CONFIG" - > "$CLUSTER/pilot.conf" <<END
LOCAL_DIR = $CLUSTER/condor-pilot
DAEMON_LIST = MASTER STARTD
MASTER_NAME = pilot
STARTD_NAME = pilot
USE_SHARED_PORT = false
# It would take the collector, which is on its own address, for one of its own daemons.
SEC_USE_FAMILY_SESSION = false
START = WantsPilot =?= true
JOB_INHERITS_STARTER_ENVIRONMENT = true
END
printf '#!/bin/sh\nCONDOR_CONFIG=%s exec /usr/sbin/condor_master -f\n' "$CLUSTER/pilot.conf" > "$CLUSTER/pilot"
chmod 755 "$CLUSTER/pilot"

ln -s "$CLUSTER/condor/log/StartLog" "$CLUSTER/condor-startd.log"
ln -s "$CLUSTER/condor/log/SchedLog" "$CLUSTER/condor-schedd.log"
condor_master
until [[ $(condor_status -autoformat Name) && $(condor_status -schedd -autoformat Name) ]]; do sleep 0.5; done
