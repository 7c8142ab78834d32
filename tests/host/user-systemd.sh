#!/usr/bin/env bash
# Runs a real systemd for a test: `user-systemd.sh FOLDER`, with the unit files in FOLDER/units.
#
# Start it as the first process of new user, mount and PID namespaces. It then needs no privilege,
# touches nothing of the host's systemd, and all of its services end with it. It keeps the host's
# network, so that the test can reach the services on loopback.
set -euo pipefail

folder=$1
if (($$ != 1)); then
  echo 'this mounts over /run, so it must be started in namespaces of its own' >&2
  exit 2
fi

# systemd runs only on a system that it seems to have booted.
mount -t tmpfs tmpfs /run
mkdir -p /run/systemd/system

# The real control groups are not ours to change. These plain folders accept the writes that move a
# process, and forget them. So systemd knows only the main process of each service.
mount -t tmpfs tmpfs /sys/fs/cgroup
groups=(init.scope)
for unit in "$folder"/units/*; do
  groups+=("app.slice/$(basename "$unit")")
done
for group in "${groups[@]}"; do
  mkdir -p "/sys/fs/cgroup/systemd/$group"
  ln -s /dev/null "/sys/fs/cgroup/systemd/$group/cgroup.procs"
done

# No unit and no generator of the host is loaded, so the targets that units expect are empty ones.
for target in default basic sockets; do
  printf '[Unit]\n' >"$folder/units/$target.target"
done
mkdir -m 700 "$folder/runtime" "$folder/nothing"

# As process 1 systemd would be the system's manager, so this shell stays its parent.
env -i PATH=/usr/bin:/bin HOME="$folder" XDG_RUNTIME_DIR="$folder/runtime" \
  SYSTEMD_UNIT_PATH="$folder/units" SYSTEMD_GENERATOR_PATH="$folder/nothing" \
  SYSTEMD_ENVIRONMENT_GENERATOR_PATH="$folder/nothing" \
  /lib/systemd/systemd --user --log-target=console &
wait
