# shellcheck shell=bash
# Writes to the hub and requests to the shop, in the background, and the verdicts on them.

start_writes() {
    local number=0
    touch "$WORK/writing"
    while [ -e "$WORK/writing" ]; do
        number=$((number + 1))
        kubectl --request-timeout=5s create configmap "write-$number" -o name >>"$WORK/acknowledged" 2>/dev/null || :
        sleep 0.5
    done &
    WRITER=$!
}

# Waits for the write that is under way, which could otherwise land after a backup.
stop_writes() { rm "$WORK/writing" && wait "$WRITER"; }

has_new_write() { [ "$(wc -l <"$WORK/acknowledged")" -gt "$1" ]; }

# The hub takes writes, and has every one that it has acknowledged.
check_writes() {
    local lost
    within 60 has_new_write "$(wc -l <"$WORK/acknowledged")"
    check_nothing_lost
}

check_nothing_lost() {
    sort "$WORK/acknowledged" >"$WORK/expected"
    within 30 sh -c "kubectl --request-timeout=10s get configmaps -o name >'$WORK/found'"
    lost=$(sort "$WORK/found" | comm -23 "$WORK/expected" -)
    [ -z "$lost" ] || fail "acknowledged writes were lost: $lost"
    echo "    $(wc -l <"$WORK/expected") writes acknowledged so far, none lost"
}

start_requests() {
    curl --silent --rate 20/s --max-time 10 --output /dev/null --write-out '%{stderr}%{http_code}\n' "$SHOP/?[1-99999]" \
        2>"$WORK/answers" >/dev/null &
    REQUESTER=$!
    within 20 grep -q . "$WORK/answers"
}

# Prints how many there were, and how many failed.
stop_requests() {
    kill "$REQUESTER" && { wait "$REQUESTER" || :; }
    FAILED=$(grep -cv '^200$' "$WORK/answers") || :
    echo "    $(wc -l <"$WORK/answers") requests, $FAILED failed"
}

check_no_request_failed() {
    stop_requests
    [ "$FAILED" = 0 ] || fail "requests failed: $(sort "$WORK/answers" | uniq -c)"
}

# [CURL ARGUMENT...]: a request that lasts until `finish_long_request`. Sets LONG_POD to the pod that has it.
start_long_request() {
    : >"$WORK/long"
    curl --silent --show-error --no-buffer --max-time 180 "$@" "$SHOP/cgi-bin/long" >"$WORK/long" &
    LONG_REQUESTER=$!
    within 20 grep -q '^web-' "$WORK/long"
    LONG_POD=$(head -1 "$WORK/long")
}

# MEMBER: the one with that pod.
finish_long_request() {
    kill -0 "$LONG_REQUESTER" || fail "the long request has ended early: $(cat "$WORK/long")"
    inside "$1" -n shop exec "$LONG_POD" -- sh -c 'echo now >/tmp/finish'
    wait "$LONG_REQUESTER" || fail "the long request has failed"
    [ "$(tail -1 "$WORK/long")" = finished ] || fail "the long request was cut off: $(cat "$WORK/long")"
    echo "    a long request has finished"
}

is_served_from() { says "10.78.${OCTET[$1]}." curl --silent --max-time 10 "$SHOP"; }
