#!/usr/bin/env bash
# Installs the last commit with pip and with cargo, from git and outside this clone, and has both read DATASET.
# It uses the tools on the path, and compiles everything afresh. CARGO_TARGET_DIR lets the two builds share their work.
set -euo pipefail
dataset=$(realpath "${1:?give a dataset, such as demo/recording}")
url="file://$(git -C "$(dirname "$0")" rev-parse --show-toplevel)"
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
# Outside pixi, the crates compile their own copies of these libraries.
unset TURBOJPEG_SOURCE TURBOJPEG_DYNAMIC ZSTD_SYS_USE_PKG_CONFIG
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$folder/target}"

cargo install --git "$url" epifeed --locked --root cargo
python3 -m venv pip
pip/bin/pip install "git+$url"

diff <(cargo/bin/epifeed sample "$dataset") <(pip/bin/epifeed sample "$dataset")
cargo/bin/epifeed bench "$dataset" --epochs 1
pip/bin/python -c 'import epifeed, sys; print(sum(1 for _ in epifeed.Loader(sys.argv[1])), "batches")' "$dataset"
