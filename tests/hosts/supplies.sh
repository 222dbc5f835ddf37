# shellcheck shell=bash
# What the hosts are made of. All that needs the network is fetched here, once, into $CACHE.

LAST_RELEASE=5425b99
ROOT_PACKAGES=systemd,systemd-sysv,dbus,sudo,iproute2,procps,openssh-server,containerd,runc,containernetworking-plugins
ROOT_PACKAGES+=,iptables,adduser,pipexec,sysvinit-utils

can_run() {
    [ "$(id -u)" = 0 ] || { echo "they need root"; return 1; }
    grep -qsx ID=debian /etc/os-release || { echo "they need Debian"; return 1; }
    [ -d /sys/fs/cgroup/memory ] || { echo "they need cgroup v1"; return 1; }
    unshare --mount --net --pid --fork ip link add probe type bridge
}

fetch_supplies() {
    local wanted=() pair
    for pair in systemd-nspawn:systemd-container mmdebstrap:mmdebstrap ssh:openssh-client strace:strace; do
        command -v "${pair%:*}" >/dev/null || wanted+=("${pair#*:}")
    done
    if [ ${#wanted[@]} != 0 ]; then
        apt-get update -qq || :
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${wanted[@]}" >/dev/null
    fi
    scripts/get-tools kubectl kube-apiserver helm curl
    scripts/get-tools oldest-kubernetes
    once root make_root
    once etcd-3.4 make_repository bookworm etcd-server
    once etcd-3.5 make_repository trixie etcd-server
    once busybox make_repository bookworm busybox-static
    once "release-$LAST_RELEASE" build_last_release
}

# NAME COMMAND...: has COMMAND fill a directory, unless an earlier run has done so.
once() {
    [ ! -d "$CACHE/$1" ] || return 0
    echo "Making $1" >&2
    rm -rf --one-file-system "$CACHE/$1.part"
    mkdir "$CACHE/$1.part"
    "${@:2}" "$CACHE/$1.part"
    mv "$CACHE/$1.part" "$CACHE/$1"
}

make_root() {
    mmdebstrap --quiet --mode=root --variant=apt --dpkgopt=force-unsafe-io --include="$ROOT_PACKAGES" bookworm "$1"
    rm -f "$1"/etc/systemd/system/*.wants/{containerd.service,*.timer}
    chroot "$1" useradd --create-home --password '*' --user-group --shell /bin/sh op
    echo 'op ALL=(ALL) NOPASSWD: ALL' >"$1/etc/sudoers.d/op"
    echo 'deb [trusted=yes] file:/srv/apt ./' >"$1/etc/apt/sources.list"
}

# SUITE PACKAGE DIRECTORY: a repository of that one package, unpacked in `files` too. This machine's apt is left alone.
make_repository() (
    mirror=$(apt-get indextargets --no-release-info --format "\$(REPO_URI)" | grep '/debian/$' | sed -n 1p)
    cd "$3" || exit
    mkdir -p lists/partial
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >sources
    apt=(apt-get -qq -o "Dir::Etc::sourcelist=$PWD/sources" -o Dir::Etc::sourceparts=- -o "Dir::State::lists=$PWD/lists"
        -o "Dir::Cache=$PWD/lists" -o APT::Sandbox::User=root)
    "${apt[@]}" update && "${apt[@]}" download "$2"
    mv ./*.deb package.deb
    rm -r lists sources
    dpkg-deb --field package.deb >Packages
    printf 'Filename: ./package.deb\nSize: %s\nSHA256: %s\n' "$(wc -c <package.deb)" "$(sha256sum package.deb | cut -c-64)" >>Packages
    dpkg-deb --extract package.deb files
)

build_last_release() {
    if ! git cat-file -e "$LAST_RELEASE^{commit}" 2>/dev/null; then
        return
    fi
    mkdir "$1/source"
    git archive "$LAST_RELEASE" | tar --extract --directory "$1/source"
    # In the same target directory, for the dependencies that are built already.
    (cd "$1/source" && CARGO_INCREMENTAL=0 cargo build --quiet --locked --bin flotilla --target-dir "$CACHE/..")
    strip -o "$1/flotilla" "$CACHE/../debug/flotilla"
    rm -r "$1/source"
}

# The packages are made as a release makes them.
pack_this_build() {
    mkdir -p "$WORK"/{bin,images,shell/bin,shell/tmp}
    [ -n "${FLOTILLA:-}" ] || cargo build --quiet --locked
    strip -o "$WORK/bin/flotilla" "${FLOTILLA:-$CACHE/../debug/flotilla}"
    FLOTILLA_GZIP_LEVEL=1 scripts/package "$WORK/bin/flotilla" "$WORK/images" >/dev/null
    mv "$WORK"/images/*.deb "$WORK/flotilla.deb"
    cp "$CACHE/busybox/files/bin/busybox" "$WORK/shell/bin"
    cp tests/hosts/shop.sh "$WORK/shell/bin/shop"
    for program in cat chmod hostname httpd mkdir sh sleep wc; do ln -s busybox "$WORK/shell/bin/$program"; done
    scripts/image shell:1 "$WORK/shell" '{"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]}' "$WORK/images/shell.tar"
}
