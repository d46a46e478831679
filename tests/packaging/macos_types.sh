#!/usr/bin/env bash
# Type-checks all Rust code for Apple silicon, from Linux. Nothing is linked or run, so this needs no Apple SDK.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p target/macos

# Stands in for the C compiler and the archiver. The crates that bundle C only want their output files to exist.
stub="$PWD/target/macos/stub"
cat >"$stub" <<'STUB'
#!/bin/sh
for argument; do case $argument in *.o | *.a) touch "$argument" ;; esac; done
STUB
chmod +x "$stub"
export CC_aarch64_apple_darwin=$stub CXX_aarch64_apple_darwin=$stub AR_aarch64_apple_darwin=$stub SDKROOT=/
export AWS_LC_SYS_CMAKE_BUILDER=0 PYO3_CROSS_PYTHON_VERSION=3.10

# FFmpeg's bindings come from this machine's headers.
export PKG_CONFIG_ALLOW_CROSS=1 BINDGEN_EXTRA_CLANG_ARGS_aarch64_apple_darwin=--target=x86_64-conda-linux-gnu

cargo check --target aarch64-apple-darwin --target-dir target/macos --workspace "$@"
