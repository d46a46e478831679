#!/usr/bin/env bash
# Builds the core's unit tests and golden digests for aarch64 Linux, and runs them under QEMU.
set -euo pipefail
cd "$(dirname "$0")/../.."
compiler=aarch64-conda-linux-gnu-gcc
sysroot=$($compiler -print-sysroot)
runtime=$(dirname "$($compiler -print-file-name=libgcc_s.so.1)")

export CC_aarch64_unknown_linux_gnu=$compiler
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$compiler
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-execve-aarch64 -L $sysroot -E LD_LIBRARY_PATH=$runtime"
# These are for x86-64.
unset CFLAGS CPPFLAGS LDFLAGS

# The standard library is built from source, so that any version of Rust will do, with or without a package for Arm.
# Only the core and its mathematics are optimised. They are what is tested, and the rest takes long to compile.
RUSTC_BOOTSTRAP=1 cargo test -Zbuild-std --target aarch64-unknown-linux-gnu --target-dir target/arm \
  --config 'profile.release.package."*".opt-level=0' --config profile.release.package.libm.opt-level=3 \
  --release --package epifeed-core --lib --tests
