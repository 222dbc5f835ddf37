# shellcheck shell=bash
# One-node Kubernetes clusters with real pods, on a flat network.

# NAME OCTET PROGRAMS: leaves $WORK/NAME.kubeconfig. Its pods get 10.78.OCTET.0/24.
member_up() {
    local dir=$WORK/$1
    host_new "$1" "$2" 3.4
    mkdir -p "$dir"/{containerd,kubelet}
    SYSTEMD_NSPAWN_API_VFS_WRITABLE=network boot "$1" --capability=all --system-call-filter='@keyring bpf' \
        --hostname "$1" --bind-ro="$3:/usr/local/bin" --bind-ro="$WORK/images:/images" \
        --bind-ro="$REPO/tests/hosts/kubernetes.sh:/kubernetes.sh" \
        --bind="$dir/containerd:/var/lib/containerd" --bind="$dir/kubelet:/var/lib/kubelet"
    on "$1" bash /kubernetes.sh "$1" "$2" >"$dir/setup.log" 2>&1 || fail "$(cat "$dir/setup.log")"
    cp "$dir/root/etc/kubernetes/super-admin.conf" "$WORK/$1.kubeconfig"
    ip route replace "10.78.$2.0/24" via "$(address "$1")"
    within 90 inside "$1" get serviceaccount default
}

# NAME ARGUMENT...: kubectl, straight to a member.
inside() { kubectl --kubeconfig "$WORK/$1.kubeconfig" "${@:2}"; }
