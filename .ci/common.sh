# shellcheck shell=bash
# What .ci/run and .ci/full share. They source it from the top of the repository.

# Tools are kept outside the checkout, so that several checkouts share them.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/lameduck-ci
export PATH=$tools/python/bin:$tools/cargo/bin:$PATH:$tools/peers/bin

# A build that is made once is quicker without it.
export CARGO_INCREMENTAL=${CARGO_INCREMENTAL:-0}

announce() {
  printf '\n== [%ss] %s\n' "$SECONDS" "$*"
}

# Takes pairs of PROGRAM:PACKAGE, and installs Debian's package for each program that is missing.
need_programs() {
  local pair
  local -a missing=()
  for pair in "$@"; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  apt-get update -qq
  # The tests start their own servers, so no package may start one.
  DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_python_packages() {
  [[ -x $tools/python/bin/pip ]] || python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install -q --disable-pip-version-check "$@"
}
