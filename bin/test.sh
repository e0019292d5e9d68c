#!/bin/sh
# Installs what the tests need, and runs them all. Arguments go to `cargo test`, and the Maven tests are then left out.
# A test whose tool is missing says SKIPPED; with BELFRY_TEST_NO_SKIP=1 it fails instead.
set -eu
cd "$(dirname -- "$0")/.."
tools=${CARGO_TARGET_DIR:-$PWD/target}/test-tools
packages='apache2-utils bash-static binutils buildah busybox-static bzip2 chromium curl debootstrap default-jdk-headless
    docker-registry firefox-esr iproute2 jq libfaketime mariadb-client-core mariadb-server-core maven nftables openssl pgbouncer
    postgresql procps prometheus python3-aiosmtpd python3-jsonschema python3-pyftpdlib python3-venv qemu-system-x86 runc shellcheck skopeo strace umoci
    python3-yaml xz-utils zip zookeeper'
# Debian has runc there.
PATH=$PATH:/usr/sbin

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
    missing=
    for package in $packages; do
        dpkg-query -W -f '${Status}' "$package" 2> /dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "Installing:$missing"
    # shellcheck disable=SC2086
    as_root apt-get update -qq &&
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing > /dev/null
}

# For the test of cgroup v2. It is only unpacked here, not installed.
fetch_kernel() (
    mkdir -p "$tools" && cd "$tools" &&
        image=$(apt-cache depends linux-image-cloud-amd64 2> /dev/null | awk '/Depends: linux-image/ { print $2; exit }') &&
        [ -n "$image" ] && apt-get download -qq "$image" 2> /dev/null &&
        dpkg-deb --fsys-tarfile "$image"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' > kernel.part &&
        mv kernel.part kernel && rm "$image"_*.deb
)

# For the test of the Kubernetes manifests.
fetch_kubernetes() {
    [ -x "$tools/kubernetes/bin/kube-apiserver" ] ||
        micromamba create -q -y -p "$tools/kubernetes" -c conda-forge kubernetes-server kubernetes-client etcd
}

if command -v micromamba > /dev/null && fetch_kubernetes; then
    export BELFRY_TEST_KUBERNETES="$tools/kubernetes/bin"
fi

# Debian has only MariaDB.
fetch_mysql() {
    [ -x "$tools/mysql/bin/mysqld" ] ||
        micromamba create -q -y -p "$tools/mysql" -c conda-forge mysql-server=8.4 mysql-client=8.4
}

if command -v micromamba > /dev/null && fetch_mysql; then
    export BELFRY_TEST_MYSQL="$tools/mysql/bin"
fi

# An S3 server, for the files between steps.
fetch_seaweedfs() {
    [ -x "$tools/seaweedfs/bin/weed" ] || micromamba create -q -y -p "$tools/seaweedfs" -c conda-forge seaweedfs=4.18
}

if command -v micromamba > /dev/null && fetch_seaweedfs; then
    export BELFRY_TEST_SEAWEEDFS="$tools/seaweedfs/bin/weed"
fi

# A proxy before services.
fetch_traefik() {
    [ -x "$tools/traefik/bin/traefik" ] || micromamba create -q -y -p "$tools/traefik" -c conda-forge traefik=3.7
}

if command -v micromamba > /dev/null && fetch_traefik; then
    export BELFRY_TEST_TRAEFIK="$tools/traefik/bin/traefik"
fi

# For the tests of the console.
if command -v npm > /dev/null && ! npm ls > /dev/null 2>&1; then
    npm ci --silent --ignore-scripts || true
fi

if command -v apt-get > /dev/null && install_packages; then
    if [ -f "$tools/kernel" ] || fetch_kernel || { as_root apt-get update -qq && fetch_kernel; }; then
        export BELFRY_TEST_KERNEL="$tools/kernel"
    fi
else
    echo "Could not install the test tools, so some tests may be skipped. On Debian they are: $packages" >&2
fi

# A real Debian root, for the tests of images. It has no package sources, so no test can reach for one.
make_debian() {
    [ -f "$tools/debian.tar" ] || {
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --format '$(CODENAME) $(REPO_URI)' 'Label: Debian' | grep -v '^[a-z]*-' | head -n 1)
        root=$tools/debian
        as_root rm -rf "$root" &&
            as_root debootstrap --variant=minbase --include=ca-certificates "${mirror% *}" "$root" "${mirror#* }" > /dev/null &&
            as_root rm -rf "$root/etc/apt/sources.list" "$root/var/cache/apt/archives" "$root/var/lib/apt/lists" "$root/usr/share/doc" "$root/usr/share/locale" &&
            as_root tar -C "$root" -cf "$root.part" . && mv "$root.part" "$root.tar" && as_root rm -rf "$root"
    }
}

if command -v debootstrap > /dev/null && make_debian; then
    export BELFRY_TEST_DEBIAN="$tools/debian.tar"
fi

# Released versions of ElasticJob-Lite and ZooKeeper, with all that they need.
fetch_jars() {
    for pom in tests/java/*.xml; do
        folder=$tools/jars/$(basename "$pom" .xml)
        [ -d "$folder" ] || {
            mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$folder.part" && mv "$folder.part" "$folder"
        } || return
    done
}

if command -v mvn > /dev/null && fetch_jars; then
    export BELFRY_TEST_JARS="$tools/jars"
fi

# What the setup of examples/pipeline installs, so that its tests need no network.
fetch_wheels() {
    cmp -s examples/pipeline/app/requirements.txt "$tools/wheels/requirements.txt" || {
        /usr/bin/python3 -m venv "$tools/pip" &&
            "$tools/pip/bin/pip" download -q -d "$tools/wheels" -r examples/pipeline/app/requirements.txt &&
            cp examples/pipeline/app/requirements.txt "$tools/wheels"
    }
}

if fetch_wheels; then
    export BELFRY_TEST_WHEELS="$tools/wheels"
fi

# Most tests wait on processes, not on the CPU.
status=0
RUST_TEST_THREADS=${RUST_TEST_THREADS:-4} cargo test --workspace --locked --no-fail-fast "$@" || status=$?

if [ $# = 0 ]; then
    if command -v mvn > /dev/null; then
        BELFRY_BINARY=$(realpath "${CARGO_TARGET_DIR:-target}/debug/belfry") tests/java/run.sh || status=$?
    else
        echo "SKIPPED: the tests of the Java SDK need Maven" >&2
        [ "${BELFRY_TEST_NO_SKIP:-}" != 1 ] || status=1
    fi
fi
exit $status
