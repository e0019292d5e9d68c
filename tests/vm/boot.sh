#!/bin/sh
# Usage: boot.sh KERNEL BELFRY
# Boots a machine without a network that runs `init.sh`, and prints its console. Writes to the current folder.
set -eu
mkdir -p root/bin root/dev root/proc root/sys root/tmp
cp "$(command -v busybox)" root/bin/busybox
strip -o root/bin/belfry "$2"
ldd "$2" | grep -o '/[^ ]*' | xargs cp -L --parents -t root
cp "$(dirname "$0")/init.sh" root/init
(cd root && find . | busybox cpio -o -H newc) > initramfs
timeout 300 qemu-system-x86_64 -m 1024 -cpu max -nographic -nic none -no-reboot -kernel "$1" -initrd initramfs \
    -append 'console=ttyS0 quiet loglevel=1 panic=-1' < /dev/null
