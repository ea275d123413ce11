#!/usr/bin/env bash
# For scripts that build for either architecture. They source this file.

# Sets `triple` and `debian_architecture` for x86_64 or aarch64. If this machine is of the other kind, it also tells
# cargo to link with Debian's cross compiler.
choose_architecture() {
  # shellcheck disable=SC2034 # The caller reads it.
  case $1 in
    x86_64) debian_architecture=amd64 ;;
    aarch64) debian_architecture=arm64 ;;
    *)
      echo "byleave is built for x86_64 and aarch64, and not for $1." >&2
      exit 2
      ;;
  esac
  triple=$1-unknown-linux-gnu
  if [[ ! -d $(rustc --print target-libdir --target "$triple") ]]; then
    echo "This Rust has no standard library for $1. Run \`rustup target add $triple\`." >&2
    exit 1
  fi
  if [[ $1 != "$(uname -m)" ]]; then
    if ! command -v "$1-linux-gnu-gcc" >/dev/null; then
      echo "There is no C compiler for $1. Install gcc-${1/_/-}-linux-gnu and libc6-dev-$debian_architecture-cross." >&2
      exit 1
    fi
    export "CARGO_TARGET_${1^^}_UNKNOWN_LINUX_GNU_LINKER=$1-linux-gnu-gcc"
  fi
}
