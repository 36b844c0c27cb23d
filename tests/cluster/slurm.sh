# shellcheck shell=bash
# Starts Slurm with two nodes, n1 and n2.

# A cluster cannot have both kinds of share: with MPS configured, a job on shards gets no mask.
if [[ $CLUSTER_DEBIAN == 13 ]]; then
    tracking=cgroup share=shard shares=32
else
    tracking=linuxproc share=mps shares=800
fi

mkdir "$CLUSTER"/{state,n1,n2}

# Real nodes do not share a /tmp, and may differ in their GPUs.
cat > "$CLUSTER/prolog" <<'END'
#!/bin/sh
[ -n "$RIG" ] || exit 0
echo "export GPURUN_CLAIM_DIR=$RIG/claims-$SLURMD_NODENAME"
if [ -e "$RIG/machine-$SLURMD_NODENAME" ]; then echo "export STANDIN_MACHINE=$RIG/machine-$SLURMD_NODENAME"; fi
END
chmod 755 "$CLUSTER/prolog"

printf '%s\n' "Name=gpu File=$CLUSTER/gpu[0-7]" "Name=$share Count=$shares" > "$CLUSTER/gres.conf"
printf '%s\n' CgroupPlugin=cgroup/v1 "ConstrainDevices=$CLUSTER_CONSTRAINED" > "$CLUSTER/cgroup.conf"
cat > "$SLURM_CONF" <<END
ClusterName=kestrel
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$CLUSTER/munge.socket,cred_expire=5
StateSaveLocation=$CLUSTER/state
SlurmctldPidFile=$CLUSTER/controller.pid
SlurmctldLogFile=$CLUSTER/controller.log
SlurmdSpoolDir=$CLUSTER/%n
SlurmdPidFile=$CLUSTER/%n.pid
SlurmdLogFile=$CLUSTER/%n.log
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
MessageTimeout=30
ProctrackType=proctrack/$tracking
TaskPlugin=$([[ $CLUSTER_CONSTRAINED == yes ]] && echo task/cgroup || echo task/none)
TaskProlog=$CLUSTER/prolog
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
KillWait=5
GresTypes=gpu,$share
NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=16 Gres=gpu:8,$share:$shares
PartitionName=all Nodes=ALL Default=YES MaxTime=5
END

mungekey --create --keyfile "$CLUSTER/munge.key"
munged --key-file "$CLUSTER/munge.key" --socket "$CLUSTER/munge.socket" --pid-file "$CLUSTER/munge.pid" \
    --log-file "$CLUSTER/munge.log" --seed-file "$CLUSTER/munge.seed"
slurmctld
slurmd -N n1
slurmd -N n2
until [[ $(sinfo --noheader --states idle --format %D) == 2 ]]; do sleep 0.2; done
