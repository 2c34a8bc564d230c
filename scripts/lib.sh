# Functions that the scripts share.
# shellcheck shell=bash

have() { command -v "$1" >/dev/null; }
fail() { echo "$0: $*" >&2; exit 1; }

# Installs Debian packages.
install() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  have apt-get || fail "install these with your package manager: $*"
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}
