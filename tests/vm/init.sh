#!/bin/busybox sh
# shellcheck shell=sh
# The virtual machine's first process: runs jobs in a delegated v2 cgroup, as systemd would give one,
# and prints a RESULT line for each thing that the test checks.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp
mount -t cgroup2 cgroup /sys/fs/cgroup
ip link set lo up
unit=/sys/fs/cgroup/belfry.service
echo '+memory +cpu' > /sys/fs/cgroup/cgroup.subtree_control
mkdir $unit
sh -c "echo 0 > $unit/cgroup.procs; exec belfry scheduler --set data_dir=/tmp/data" &
scheduler=$!

get() { wget -qO- --header "accessToken: $token" "http://127.0.0.1:8899$1"; }
post() { wget -qO- --header "accessToken: $token" --post-data "$2" "http://127.0.0.1:8899$1"; }
field() { grep -o "\"$1\":\"[^\"]*" | tail -n 1 | cut -d'"' -f4; }

# Usage: run NAME SCRIPT TIMEOUT. Sets `run` to the path of the finished run.
run() {
    job="{\"command\":\"$2\",\"cpuCount\":0.5,\"memoryMB\":64,\"timeout\":\"$3\",\"killGrace\":\"200ms\"}"
    # BusyBox's wget cannot PUT.
    { printf 'PUT /api/v1/jobs/%s HTTP/1.0\r\naccessToken: %s\r\nContent-Length: %s\r\n\r\n%s' "$1" "$token" ${#job} "$job"
      until get "/api/v1/jobs/$1" > /dev/null 2>&1; do sleep 0.1; done; } | nc 127.0.0.1 8899 > /dev/null
    run=/api/v1/runs/$(post "/api/v1/jobs/$1/runs" '{}' | field id)
    while get "$run" | grep -q '"endedAt":null'; do sleep 0.1; done
}

token=
until token=$(post /api/login '{"username":"root","password":"pwd"}' 2> /dev/null | field accessToken) && [ "$token" ]; do
    sleep 0.2
done
until get /api/v1/agents | grep -q isolation; do sleep 0.2; done
echo "RESULT isolation $(get /api/v1/agents | field isolation)"

# shellcheck disable=SC2016
run limits 'cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); echo $(cat memory.max memory.swap.max cpu.weight)' 60s
echo "RESULT limits $(get "$run/logs")"
run hog 'sleep 300 & tail /dev/zero; sleep 300' 60s
echo "RESULT hog $(get "$run" | field state)"
# Prints whether the last run's figure is from $2 to $3.
within() { get "$run" | grep -o "\"$1\":[0-9.]*" | awk -F: "{ print (\$2 >= $2 && \$2 <= $3 ? \"yes\" : \$2) }"; }
run busy '(head -c 30000000 /dev/zero; ulimit -t 2; while :; do :; done) | tail -n 1 > /dev/null' 120s
echo "RESULT usage $(within cpuSeconds 1.8 60) $(within peakMemoryMB 28 64)"
run idle true 60s
echo "RESULT next $(within cpuSeconds 0 1) $(within peakMemoryMB 1 8)"
run slow "(trap '' TERM; setsid sleep 300 &); sleep 300" 2s
echo "RESULT slow $(get "$run" | field state)"
echo "RESULT survivors $(pidof sleep | wc -w)"

kill $scheduler
wait $scheduler
echo "RESULT cgroups $(find $unit -name 'belfry-attempts-*' | wc -l)"
poweroff -f
