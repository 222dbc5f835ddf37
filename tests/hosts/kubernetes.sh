#!/bin/bash
# Runs in a test host, and makes it a Kubernetes cluster of one node: kubernetes.sh NAME OCTET
set -eux
name=$1 address=10.77.0.$2 pods=10.78.$2.0/24 home=/etc/kubernetes
pki=$home/pki admin=$home/super-admin.conf

# The host has a cgroup namespace, so these are its own.
for hierarchy in /sys/fs/cgroup/*/; do ! mountpoint -q "$hierarchy" || mount -o remount,bind,rw "$hierarchy"; done
mount --make-rshared /
# The kubelet must not tune the machine, so /proc/sys stays read-only, and it finds what it wants in plain files.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=$(mktemp -p /run) && echo "${setting#*=}" >"$file" && mount --bind "$file" "/proc/sys/${setting%=*}"
done
ln -s /dev/null /dev/kmsg
hostname "$name"

version=$(kubeadm version -o short | cut -d- -f1)
for phase in certs kubeconfig; do
    kubeadm init phase "$phase" all --apiserver-advertise-address "$address" --kubernetes-version "$version"
done
# Without CAP_SYS_RESOURCE, nothing may ask for a lower OOM score.
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "shell:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}
END
mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >$home/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $pki/ca.crt}}
authorization: {mode: AlwaysAllow}
failSwapOn: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
END

start() { systemd-run --quiet --unit "${1##*/}" -p Restart=always -p RestartSec=1 "$@"; }
start /srv/apt/files/usr/bin/etcd --data-dir /run/etcd
start kube-apiserver --etcd-servers=http://localhost:2379 --advertise-address="$address" --client-ca-file=$pki/ca.crt \
    --tls-cert-file=$pki/apiserver.crt --tls-private-key-file=$pki/apiserver.key --authorization-mode=Node,RBAC \
    --service-cluster-ip-range=10.96.0.0/12 --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=$pki/sa.pub --service-account-signing-key-file=$pki/sa.key \
    --kubelet-preferred-address-types=InternalIP --kubelet-client-certificate=$pki/apiserver-kubelet-client.crt \
    --kubelet-client-key=$pki/apiserver-kubelet-client.key
systemctl start containerd
for image in /images/*.tar; do ctr --namespace k8s.io images import "$image"; done
start kube-controller-manager --kubeconfig=$admin --leader-elect=false --root-ca-file=$pki/ca.crt \
    --service-account-private-key-file=$pki/sa.key
start kube-scheduler --kubeconfig=$admin --leader-elect=false
start kubelet --kubeconfig=$admin --config=$home/kubelet.yaml --node-ip="$address" --hostname-override="$name"
start kube-proxy --kubeconfig=$admin --hostname-override="$name" --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0
