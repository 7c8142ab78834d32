#!/usr/bin/env bash
# Deploys servers on one host under the drill, and prints what each loses. It needs systemd, nginx,
# gunicorn and user namespaces, and sends load only within a network namespace of its own.
#
#   cargo build --features cli --bin lameduck --example testbed
#   benches/one_host.sh target/debug [ROW...]
#
# TESTBED names another build of the testbed, and RELOADS and RESTARTS other counts.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
  exec unshare --map-root-user --mount --mount-proc --net --pid --fork --kill-child \
    "$0" --inside "$(mktemp -d)" "$(realpath "${1:?give the folder of the build}")" "${@:2}"
fi
folder=$2 build=$3 rows=("${@:4}")
root=$(realpath "$(dirname "$0")/..")
testbed=${TESTBED:-$build/examples/testbed} reloads=${RELOADS:-100} restarts=${RESTARTS:-20}
trap 'rm -rf "$folder"' EXIT
ip link set lo up

await() {
  for _ in {1..300}; do
    if "$@" &>/dev/null; then return; fi
    sleep 0.1
  done
  echo "never succeeded: $*" >&2
  exit 2
}

# drill ROW PORT COUNT COMMAND: each of 200 kept-alive connections carries a POST every 2 s.
# The pause is longer than that, so that each deploy meets connections that are being reused.
drill() {
  ((${#rows[@]} == 0)) || [[ " ${rows[*]} " == *" $1 "* ]] || return 0
  await curl -sf "http://127.0.0.1:$2/"
  echo "== $1, $3 times"
  "$build/lameduck" drill --url "http://127.0.0.1:$2/" --body hello --round-trip 50ms --rate 200 \
    --connections 200 --during "for _ in \$(seq $3); do sleep 2.5; $4 || exit; done" || true
}

# start_nginx NAME DIRECTIVES
# It gets a temporary folder of its own, because another user may own the system's.
start_nginx() {
  local paths
  paths=$(printf '%s_temp_path nginx-temp; ' client_body fastcgi proxy scgi uwsgi)
  echo "daemon off; user root; pid $1.pid; error_log $1.log; events { worker_connections 4096; }
    http { access_log off; keepalive_requests 1000000; $paths $2 }" >"$folder/$1.conf"
  nginx -p "$folder" -c "$1.conf" -e stderr &
}

# The shipped units, without the options that only the system's manager can apply.
mkdir "$folder/units"
sed 's/=8080/=127.0.0.1:8080/' "$root/examples/systemd/hello.socket" >"$folder/units/hello.socket"
{
  sed -E "s|/usr/local/bin/hello|$testbed|; /^(DynamicUser|Protect|Private|Capability)/d" \
    "$root/examples/systemd/hello.service"
  printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\nStandardOutput=append:%s\n' "$folder/log"
} >"$folder/units/hello.service"
unshare --mount --mount-proc --pid --fork --kill-child \
  "$root/tests/host/user-systemd.sh" "$folder" 2>"$folder/systemd.log" &
systemctl="env XDG_RUNTIME_DIR=$folder/runtime nsenter --mount=/proc/$!/ns/mnt \
  --pid=/proc/$!/ns/pid_for_children systemctl --user"
await test -e "$folder/runtime/systemd/private"
$systemctl start hello

start_nginx proxy 'upstream app { server 127.0.0.1:8080; keepalive 200; }
  server { listen 127.0.0.1:8081; location / {
    proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; } }'
drill reload 8080 "$reloads" "$systemctl reload hello"
drill restart 8080 "$restarts" "$systemctl restart hello"
drill proxied-reload 8081 "$reloads" "$systemctl reload hello"
drill proxied-restart 8081 "$restarts" "$systemctl restart hello"

start_nginx nginx 'server { listen 127.0.0.1:8082; return 200 hello; }'
drill nginx 8082 "$reloads" "kill -HUP $!"

# Its default worker keeps no connection alive.
PYTHONDONTWRITEBYTECODE=1 gunicorn --chdir "$root/tests/drill/servers" --bind 127.0.0.1:8083 \
  --workers 2 --worker-class gthread --threads 4 --log-level error wsgi:app &
drill gunicorn 8083 "$reloads" "kill -HUP $!"
