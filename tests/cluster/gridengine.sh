# shellcheck shell=bash
# Starts Grid Engine with one queue, which counts out eight GPUs and does not say which.

# Grid Engine refuses a host that is called localhost. The other schedulers keep that name.
echo "127.0.0.1 grid localhost" > /etc/hosts
echo grid > "$SGE_ROOT/$SGE_CELL/common/act_qmaster"
install -d -o sgeadmin /run/gridengine
/usr/lib/gridengine/sge_qmaster
until qconf -sh; do sleep 0.5; done

# configure SHOW LOAD SED_ARGUMENT...: edits one of the tables that qconf shows and loads.
configure() {
    qconf "$1" | sed -E "${@:3}" > "$CLUSTER/table"
    qconf "$2" "$CLUSTER/table"
}
# qsub -V would drop the loader's variables, which the stand-ins need.
cat > "$CLUSTER/starter" <<'END'
#!/bin/sh
. "$SGE_O_WORKDIR/variables"
exec sh "$@"
END
chmod 755 "$CLUSTER/starter"

qconf -as grid
configure -sc -Mc -e '/^gpu /d' -e '1i gpu gpu INT <= YES JOB 0 0'
configure -ssconf -Msconf -e 's/^(schedule_interval) .*/\1 0:0:1/'
configure -sq -Aq -e 's/^(qname) .*/\1 all.q/' -e 's/^(hostlist) .*/\1 grid/' -e 's/^(slots) .*/\1 16/' \
    -e 's/^(complex_values) .*/\1 gpu=8/' -e 's/^(load_thresholds|pe_list) .*/\1 NONE/' \
    -e 's|^(shell) .*|\1 /bin/sh|' -e "s|^(starter_method) .*|\1 $CLUSTER/starter|"

/usr/lib/gridengine/sge_execd
# The queue is in state "u" until its host has reported.
until [[ $(qstat -f -qs u) == "" ]]; do sleep 0.5; done
