#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that the tests use. Accel itself needs none of them.
set -euo pipefail

packages=(
  build-essential cmake                # the CPU kernels, and the stand-in drivers
  qemu-user libsimde-dev clang         # the CPU kernels on other CPUs and another compiler
  libze1 libze-dev                     # the Level Zero loader
  iproute2 util-linux libatomic1       # oneCCL, in namespaces of its own
)

# A cross compiler for the Arm kernels.
[[ $(uname -m) != x86_64 ]] || packages+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update --quiet=2
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install --quiet=2 --yes --no-install-recommends "${missing[@]}"
