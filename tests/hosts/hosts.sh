# shellcheck shell=bash
# Hosts on 10.77.0.0/24, seen from the operator's machine, which is this namespace and 10.77.0.1.

declare -A OCTET

address() { echo "10.77.0.${OCTET[$1]}"; }

network_up() {
    mount -t tmpfs tmpfs /run
    mkdir /run/netns
    ip link set lo up
    ip link add lan type bridge
    ip addr add 10.77.0.1/24 dev lan
    ip link set lan up
    sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.{all,lan}.send_redirects=0
    ssh-keygen -q -t ed25519 -N '' -f "$WORK/id"
    printf '%s\n' 'User op' "IdentityFile $WORK/id" 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' \
        'LogLevel ERROR' 'BatchMode yes' >"$WORK/ssh_config"
    mount --bind "$WORK/ssh_config" /etc/ssh/ssh_config
    resolve
    mount --bind "$WORK/names" /etc/hosts
}

# HOST...: the records of hub.test, for the operator and every host.
resolve() {
    { echo "127.0.0.1 localhost"; for host; do echo "$(address "$host") hub.test"; done; } >"$WORK/names"
}

# NAME OCTET ETCD: a machine that is off, whose apt has that version of etcd.
host_new() {
    local dir=$WORK/$1
    OCTET[$1]=$2
    mkdir -p "$dir"/{upper,work,root}
    mount -t overlay overlay -o "lowerdir=$CACHE/root,upperdir=$dir/upper,workdir=$dir/work" "$dir/root"
    echo localhost >"$dir/root/etc/hostname"
    tr -d - </proc/sys/kernel/random/uuid >"$dir/root/etc/machine-id"
    : >"$dir/root/etc/resolv.conf"
    install -Dm644 "$WORK/id.pub" "$dir/root/home/op/.ssh/authorized_keys"
    echo "$CACHE/etcd-$3" >"$dir/apt"
    ip netns add "$1"
    ip link add "to-$1" type veth peer name eth0 netns "$1"
    ip link set "to-$1" master lan up
    ip -n "$1" addr add "$(address "$1")/24" dev eth0
    ip -n "$1" link set lo up
}

# NAME [FLAG...], with flags for systemd-nspawn.
boot() {
    local name=$1 group
    ip -n "$name" link set eth0 up
    ip -n "$name" route replace default via 10.77.0.1
    (
        # Below this process's own cgroups, so that its limits hold.
        while IFS=: read -r _ controller path; do
            group=/sys/fs/cgroup/${controller#name=}
            group=${group/%cgroup\//cgroup/unified}$path/flotilla-${WORK##*.}-$name
            mkdir -p "$group"
            echo "$group" >>"$WORK/cgroups"
            [ ! -f "$group/cpuset.cpus" ] || for file in cpus mems; do cat "$group/../cpuset.$file" >"$group/cpuset.$file"; done
            echo 0 >"$group/cgroup.procs"
        done <<<"$(cat /proc/self/cgroup)"
        echo "$BASHPID" >"$WORK/$name/pid"
        exec setsid systemd-nspawn --quiet --boot --directory "$WORK/$name/root" --machine "$name" --register=no --keep-unit \
            --network-namespace-path="/run/netns/$name" --resolv-conf=off --timezone=off --link-journal=no --console=passive \
            --bind-ro="$WORK/names:/etc/hosts" --bind-ro="$(cat "$WORK/$name/apt"):/srv/apt" "${@:2}"
    ) </dev/null >>"$WORK/$name/console" 2>&1 &
    disown
    within 60 on "$name" systemctl is-active --quiet ssh
}

init_of() { pgrep -x systemd -P "$(cat "$WORK/$1/pid")"; }

# NAME COMMAND...: as root there.
on() {
    local init
    init=$(init_of "$1") || return
    nsenter --target "$init" --mount --uts --ipc --net --pid --cgroup --root --wd \
        env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin SYSTEMD_PAGER= "${@:2}"
}

# The link goes first, so that no peer is told.
cut_power() {
    local name init
    for name; do ip -n "$name" link set eth0 down; done
    for name; do
        init=$(init_of "$name")
        kill -9 "$init"
        within 60 test ! -d "/proc/$(cat "$WORK/$name/pid")/fd/0"
        within 60 test ! -d "/proc/$init"
        grep -- "-$name\$" "$WORK/cgroups" | xargs -I{} find {} -depth -type d -delete 2>/dev/null || :
    done
}

# SECONDS COMMAND...: tries until it succeeds, and shows the last failure if it never does.
within() {
    local end=$((SECONDS + $1)) said
    until said=$("${@:2}" 2>&1); do
        [ "$SECONDS" -lt "$end" ] || fail "not within $1 s: ${*:2}"$'\n'"$said"
        sleep 0.3
    done
}

# TEXT COMMAND...: succeeds if the command prints the text, whatever its exit code.
says() {
    local said
    said=$("${@:2}" 2>&1) || :
    [[ $said == *"$1"* ]] || { echo "expected \"$1\" from ${*:2}, which said: $said" >&2; return 1; }
}

fail() {
    echo "FAILED: $*" >&2
    exit 1
}
