#!/bin/bash
# One hub's life, with two members. `run` starts this as the first process of its namespaces.
set -Eeuo pipefail
for part in supplies hosts members load; do
    # shellcheck source=/dev/null
    . "$REPO/tests/hosts/$part.sh"
done
cd "$WORK"
for name in $(compgen -e | grep -i '_proxy$'); do unset "$name"; done
export HOME=$WORK PATH=$WORK/bin:$PATH KUBECONFIG=$WORK/flotilla-ha/admin.kubeconfig
NODES=(a b c)

step() { printf '%4s s  %s\n' "$SECONDS" "$1"; }

show_logs() {
    local host
    for host in "${NODES[@]}"; do
        echo "--- $host ---"
        on "$host" journalctl --no-pager -u 'flotilla*' | grep -v '"level":"[iw]' | tail -25 | cut -c-250 || :
    done
    for host in east west; do
        [ -e "$host.kubeconfig" ] || continue
        echo "--- $host ---"
        inside "$host" --request-timeout=5s get pods,events -A | tail -25 | cut -c-250 || :
        inside "$host" --request-timeout=5s logs -n karmada-system -l app.kubernetes.io/name --tail 15 || :
        inside "$host" --request-timeout=5s logs -n flotilla-ingress -l app.kubernetes.io/name --tail 99 | grep -v '^{' || :
    done
}
trap 'echo "FAILED in ${FUNCNAME[0]:-the story}, at line $LINENO: $BASH_COMMAND" >&2' ERR
trap '[ $? = 0 ] || show_logs >&2' EXIT

# PROGRAM [FLAG...]: the one command line that the manual says to keep.
init() {
    "$1" init --node "a=$(address "${NODES[0]}"),b=$(address "${NODES[1]}"),c=$(address "${NODES[2]}")" \
        --endpoint hub.test "${@:2}" 2>&1 >>init.log | sed "/clock is not synchronized/d" >&2
}

new_nodes() {
    local etcd=$1 pair
    for pair in "${@:2}"; do
        host_new "${pair%:*}" "${pair#*:}" "$etcd"
        boot "${pair%:*}"
    done
}

is_healthy() { within 120 flotilla status --nodes flotilla-ha/cluster.yaml; }

leader() { flotilla status --nodes flotilla-ha/cluster.yaml | awk '$3 == "ready" && $4 == "leader" {print $1}'; }

install_the_last_release() {
    local old=$CACHE/release-$LAST_RELEASE/flotilla node
    if [ ! -e "$old" ]; then
        echo "*** THE UPGRADE FROM THE LAST RELEASE IS NOT TESTED: this checkout lacks $LAST_RELEASE ***" >&2
        old=$WORK/bin/flotilla
    fi
    new_nodes 3.5 a:11 b:12 c:13
    resolve a b c
    init "$old"
    for node in "${NODES[@]}"; do
        on "$node" sh -c 'systemctl mask etcd && apt-get update && apt-get install -y --no-install-recommends etcd-server' &>>init.log
        scp -rp "flotilla-ha/$node" "$old" "$(address "$node"):"
        ssh -n "$(address "$node")" "sudo ./flotilla install $node
        rm -r $node flotilla" &>>init.log
    done
    is_healthy
    says " 3.5." flotilla status --nodes flotilla-ha/cluster.yaml
    for node in "${NODES[@]}"; do
        echo '{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, verbs: [create]}]}' |
            on "$node" tee /etc/flotilla/audit.yaml >/dev/null
        printf '%s\n' 'audit-policy-file: audit.yaml' 'audit-log-path: /var/log/flotilla/audit.log' |
            on "$node" tee -a /etc/flotilla/serve.yaml >/dev/null
    done
}

has_audited_the_operator() { cat ./*/root/var/log/flotilla/audit.log | grep '"configmaps"' | grep -F '"sourceIPs":["10.77.0.1"]'; }

upgrade() {
    init flotilla --ssh
    for node in "${NODES[@]}"; do cmp bin/flotilla "$node/root/usr/local/bin/flotilla"; done
    is_healthy
    check_writes
    within 30 has_audited_the_operator
    local unit pid key
    for unit in flotilla-etcd flotilla-proxy; do
        pid=$(on a systemctl show --value --property MainPID "$unit")
        says "$unit" on a ps -o user:20= "$pid"
        for key in pki/ca.key pki/etcd/ca.key pki/etcd/client.key encryption.yaml; do
            on a test -r "/var/lib/flotilla/$key"
            ! on a setpriv --reuid "$unit" --regid "$unit" --groups flotilla test -r "/var/lib/flotilla/$key" || fail "$unit reads $key"
            ! on a nsenter --target "$pid" --mount setpriv --reuid "$unit" --regid "$unit" --groups flotilla \
                test -r "/var/lib/flotilla/$key" || fail "$unit reads $key"
        done
    done
}

# etcd's database takes 3 s for each commit, on every node, while its log stays quick.
slow_disks() {
    local before node pid tracers=()
    before=$(terms)
    for node in "${NODES[@]}"; do
        pid=$(pgrep -x etcd -P "$(init_of "$node")")
        strace -qq -f -o "$node/stalls" -p "$pid" -P /var/lib/flotilla-etcd/member/snap/db -e trace=fdatasync \
            -e inject=fdatasync:delay_enter=1500ms 2>/dev/null &
        tracers+=($!)
    done
    sleep 12
    kill "${tracers[@]}" && { wait "${tracers[@]}" || :; }
    grep -q DELAYED a/stalls || fail "the disks were not slowed"
    is_healthy
    check_writes
    [ "$(terms)" = "$before" ] || fail "slow disks have unseated the leader"
}

terms() { for node in "${NODES[@]}"; do on "$node" journalctl -u flotilla --grep 'this replica leads' -q || :; done | wc -l; }

power_cuts() {
    local node
    node=$(leader)
    cut_power "$node"
    check_writes
    within 30 says leader leader_among_the_rest
    boot "$node"
    is_healthy
    cut_power a b c
    boot a
    says "until etcd runs on most of the nodes" on a flotilla status
    on a systemctl is-active --quiet flotilla-etcd
    boot b
    boot c
    is_healthy
    check_writes
}

leader_among_the_rest() { flotilla status --nodes flotilla-ha/cluster.yaml | grep ' ready '; }

replace_a_node() {
    cut_power c
    new_nodes 3.5 c2:14
    NODES=(a b c2)
    init flotilla --ssh
    resolve "${NODES[@]}"
    is_healthy
    check_writes
    grep -q audit-log-path a/root/etc/flotilla/serve.yaml
}

add_members() {
    local register servers=() node
    member_up east 21 "$REPO/.tools/bin"
    member_up west 22 "$REPO/.tools/oldest/bin"
    # Pods have no DNS here. The nodes that a restore brings take over these addresses.
    for node in "${NODES[@]}"; do servers+=(--server "https://$(address "$node"):32443"); done
    flotilla join east --cluster-kubeconfig east.kubeconfig
    read -ra register <<<"$(flotilla token create --cluster-name west "${servers[@]}")"
    "${register[@]}" --cluster-kubeconfig west.kubeconfig
    helm --kubeconfig west.kubeconfig install agent "$REPO/deploy/chart" -n karmada-system \
        --set agent.enabled=true,agent.replicas=2 --wait --timeout 120s
    kubectl wait cluster/west --for condition=Ready --timeout 120s

    kubectl apply -f "$REPO/deploy/ingress/hub.yaml" -f "$REPO/tests/hosts/shop.yaml"
    flotilla kubeconfig --user ingress --namespace karmada-system --role flotilla-ingress "${servers[@]}" --out ingress.kubeconfig
    inside east apply -f "$REPO/deploy/ingress/member.yaml"
    inside east -n flotilla-ingress create secret generic hub --from-file=kubeconfig=ingress.kubeconfig
    inside east -n flotilla-ingress rollout status deploy/ingress --timeout 180s
    kubectl -n shop rollout status deploy/web --timeout 180s
    SHOP=http://$(address east):$(inside east -n flotilla-ingress get service ingress -o 'jsonpath={.spec.ports[0].nodePort}')
    export SHOP
    within 60 is_served_from west
} >>members.log

use_pods() {
    local pod
    # west is older than the protocol that can end a command's input.
    within 60 flotilla exec deployment/web -n shop --cluster west -- hostname
    [ "$(head -c 3000000 /dev/zero | timeout 60 flotilla exec -i deployment/web -n shop --cluster west -- wc -c)" = 3000000 ]
    says "exit code 7" timeout 60 flotilla exec -i deployment/web -n shop --cluster west -- sh -c 'cat; exit 7' </dev/null
    pod=$(kubectl -n shop exec deploy/web -- hostname)
    inside west -n shop get pod "$pod" >/dev/null
    pod=$(inside east -n flotilla-ingress get pods -o 'jsonpath={.items[0].status.podIP}')
    says 401 curl --silent --output /dev/null --write-out '%{http_code}' "http://$pod:10254/metrics"
}

agent_leader() { inside west -n karmada-system get lease flotilla-agent -o 'jsonpath={.spec.holderIdentity}' | cut -d_ -f1; }

has_another_agent_leader() { [[ $(agent_leader) == flotilla-agent-* && $(agent_leader) != "$1" ]]; }

hand_the_agent_over() {
    local first address
    first=$(agent_leader)
    for address in $(inside west -n karmada-system get pods -o 'jsonpath={.items[*].status.podIP}'); do
        curl --silent --fail "http://$address:10357/metrics"
    done >agents.metrics
    [ "$(grep -c '^flotilla_agent_standby 1' agents.metrics)$(grep -c '^flotilla_agent_hub_up 1' agents.metrics)" = 11 ]
    inside west -n karmada-system delete pod "$first" >/dev/null
    within 60 has_another_agent_leader "$first"
}

run_a_hub_in_a_pod() {
    on east install -d -o 65532 /srv/hub
    inside east apply -f - <<<'{apiVersion: v1, kind: PersistentVolume, metadata: {name: hub},
        spec: {capacity: {storage: 10Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv/hub}}}'
    helm --kubeconfig east.kubeconfig install hub "$REPO/deploy/chart" -n hub --create-namespace --wait --timeout 120s \
        --set "hub.enabled=true,hub.serviceType=NodePort,hub.url=https://$(address east):32443"
    inside east -n hub patch service hub -p '{"spec": {"ports": [{"port": 32443, "nodePort": 32443}]}}'
    inside east -n hub exec hub-0 -- flotilla certs admin-kubeconfig --data-dir /data/hub >pod.kubeconfig
    within 30 inside pod create configmap kept
    helm --kubeconfig east.kubeconfig uninstall hub -n hub --wait
    says Bound inside east -n hub get pvc data-hub-0
} >>members.log

stored_credentials() {
    inside east -n flotilla-ingress get secret hub -o 'jsonpath={.data.kubeconfig}' | base64 -d >ingress-now.kubeconfig
    inside west -n karmada-system get secret flotilla-agent -o 'jsonpath={.data.kubeconfig}' | base64 -d >agent-now.kubeconfig
}

have_followed() {
    stored_credentials
    [ "$(grep token: ingress-now.kubeconfig)" != "$(grep token: ingress.kubeconfig)" ] || return
    inside agent-now config view --raw -o 'jsonpath={.users[0].user.client-certificate-data}' | base64 -d |
        openssl verify -CAfile <(openssl x509 -in flotilla-ha/shared.keys/pki/ca.crt)
}

rotate_every_key() {
    cp flotilla-ha/admin.kubeconfig old.kubeconfig
    cp -r flotilla-ha stale-ha
    start_requests
    flotilla certs rotate-ca --keys all --ssh flotilla-ha >>init.log
    is_healthy
    inside old get clusters >/dev/null
    inside ingress get clusters >/dev/null
    within 60 have_followed
    flotilla certs rotate-ca --finish --ssh flotilla-ha >>init.log
    is_healthy
    check_writes
    local node key
    for node in "${NODES[@]}"; do
        for key in old ingress; do
            says "logged in" inside "$key" --server "https://$(address "$node"):32444" --insecure-skip-tls-verify get clusters
        done
        for key in ca.key front-proxy-ca.key etcd/ca.key sa.key; do
            cmp "flotilla-ha/shared.keys/pki/$key" "$node/root/var/lib/flotilla/pki/$key"
            ! cmp -s "flotilla-ha/shared.keys/pki/$key" "stale-ha/shared.keys/pki/$key" || fail "$key is as it was"
        done
    done
    says "has other keys" init flotilla --ssh --out stale-ha
    init flotilla --ssh
    # What they have stored is what their next pods would start with.
    stored_credentials
    inside ingress-now get clusters >/dev/null
    inside agent-now get cluster west >/dev/null
    check_no_request_failed
}

has_no_pods() { [ -z "$(inside "$1" -n shop get pods -o name)" ]; }

is_stopping() { [ -n "$(inside "$1" -n shop get pod "$LONG_POD" -o 'jsonpath={.metadata.deletionTimestamp}')" ]; }

# OLD NEW: the members. New requests go to the new one, and the old one's pods are left alone until the long one has ended.
check_the_move_waits() {
    within 120 says "to Service web have yet to end" flotilla explain -n shop deployment/web
    for _ in 1 2 3 4 5 6 7 8; do is_served_from "$2"; done
    check_the_last_request_ends_the_wait "$1" has_no_pods "$1"
}

# CLUSTER CHECK...: CHECK holds once the copy has left CLUSTER.
check_the_last_request_ends_the_wait() {
    ! is_stopping "$1" || fail "a pod was told to stop with a request in flight"
    finish_long_request "$1"
    within 30 "${@:2}"
    [ -z "$(kubectl -n shop get events --field-selector reason=TrafficNotDrained -o name)" ] || fail "the wait ran out"
}

# The long request's own route goes.
change_routes() {
    start_requests
    start_long_request --header 'Host: closed.test'
    kubectl -n shop patch mci web --type json >/dev/null --patch '[{"op": "add", "path": "/spec/rules/-", "value": {
        "host": "closed.test",
        "http": {"paths": [{"path": "/ready", "pathType": "Exact", "backend": {"service": {"name": "web", "port": {"number": 80}}}}]}}}]'
    within 30 says 404 curl --silent --output /dev/null --write-out '%{http_code}' --header 'Host: closed.test' "$SHOP"
    finish_long_request west
    check_no_request_failed
}

release() { kubectl -n shop set env deployment/web "RELEASE=$1" >/dev/null; }

roll_out() {
    start_requests
    start_long_request
    release second
    within 60 is_stopping west
    flotilla rollout status -n shop deployment/web --timeout 120s &>>members.log
    finish_long_request west
    says second curl --silent "$SHOP"
    check_no_request_failed
}

runs_only() { [ "$(inside west -n shop get pods -o 'jsonpath={.items[*].spec.containers[0].env[0].value}')" = "$1 $1" ]; }

undo_a_bad_release() {
    start_requests
    release bad
    says "requests to Service web failed, and 5% may" flotilla rollout status -n shop deployment/web --timeout 120s
    within 10 says RolloutUndone kubectl -n shop get events
    within 60 runs_only second
    stop_requests
    says second curl --silent "$SHOP"
    release second
}

drain() {
    local drain
    start_requests
    start_long_request
    flotilla drain west --timeout 120s &>drain.log &
    drain=$!
    within 120 grep -q "waits: requests from ingress-" drain.log
    check_the_move_waits west east
    wait "$drain"
    check_no_request_failed
    flotilla uncordon west >>members.log
}

pods() { inside east -n shop get pods -o 'jsonpath={.items[*].metadata.uid} {..restartCount}'; }

restore_onto_new_nodes() {
    local before node octets=()
    kubectl create secret generic kept --from-literal=word=swordfish >/dev/null
    stop_writes
    flotilla backup hub.backup >>init.log
    before=$(pods)
    start_requests
    for node in "${NODES[@]}"; do octets+=("${OCTET[$node]}"); done
    cut_power "${NODES[@]}"
    NODES=(x y z)
    new_nodes 3.4 "x:${octets[0]}" "y:${octets[1]}" "z:${octets[2]}"
    ip neighbour flush all
    for node in east west; do ip -n "$node" neighbour flush all; done
    init flotilla --ssh --restore hub.backup
    check_nothing_lost
    [ "$(kubectl get secret kept -o 'jsonpath={.data.word}' | base64 -d)" = swordfish ]
    within 120 flotilla approve --yes
    flotilla approve --credentials --yes >>init.log
    is_healthy
    says " 3.4." flotilla status --nodes flotilla-ha/cluster.yaml
    [ "$(pods)" = "$before" ] || fail "the restore has restarted pods"
    check_no_request_failed
    cp flotilla.deb x/root/root/
    on x dpkg --install /root/flotilla.deb >>init.log
    on x /usr/bin/flotilla backup /root/hub.backup >>init.log
}

runs_only_its_own() { [ "$(inside east -n shop get pods -o name)" = pod/own ]; }

# east has a pod of its own behind the Service, which keeps its traffic.
move_home() {
    start_requests
    start_long_request
    inside east -n shop apply -f - >/dev/null <<<'{apiVersion: v1, kind: Pod, metadata: {name: own, labels: {app: web}},
        spec: {containers: [{name: web, image: "shell:1", command: [sh, /bin/shop], env: [{name: RELEASE, value: own}],
        readinessProbe: {httpGet: {port: 8080, path: /ready}, periodSeconds: 1}}]}}'
    within 60 says own curl --silent "$SHOP"
    kubectl apply -f - >/dev/null <<<'{apiVersion: apps.karmada.io/v1alpha1, kind: WorkloadRebalancer, metadata: {name: home},
        spec: {workloads: [{apiVersion: apps/v1, kind: Deployment, namespace: shop, name: web}]}}'
    within 120 says "to Service web have yet to end" flotilla explain -n shop deployment/web
    curl --silent "$SHOP/?[1-40]" >sample
    grep -q ' own$' sample || fail "the pod that stays has lost its traffic"
    ! grep "^10.78.${OCTET[east]}.* second$" sample || fail "the pods that leave still get requests"
    check_the_last_request_ends_the_wait east runs_only_its_own
    check_no_request_failed
    inside east -n shop delete pod own >/dev/null
}

fail_over() {
    start_requests
    cut_power west
    within 180 is_served_from east
    stop_requests
}

network_up
step "install the last release, on etcd 3.5"
install_the_last_release
: >acknowledged && start_writes
for chapter in upgrade slow_disks power_cuts replace_a_node add_members use_pods hand_the_agent_over run_a_hub_in_a_pod \
    rotate_every_key change_routes roll_out undo_a_bad_release drain restore_onto_new_nodes move_home fail_over; do
    step "${chapter//_/ }"
    "$chapter"
done
step "passed"
