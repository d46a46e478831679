#!/usr/bin/env bash
# Installs the wheel in dist/ into three new virtual environments in target/venvs.
set -euo pipefail
cd "$(dirname "$0")/../.."
install() { python -m pip --python "target/venvs/$1/bin/python" install --quiet "${@:2}"; }

# The oldest Python, with nothing but what the wheel asks for.
.pixi/envs/wheel/bin/python -m venv --clear --without-pip target/venvs/bare
install bare dist/epifeed-*.whl

# openpi holds NumPy below 2.
.pixi/envs/wheel/bin/python -m venv --clear --without-pip target/venvs/openpi
install openpi dist/epifeed-*.whl 'numpy==1.26.*'

# Borrows torch, h5py, PyAV and pytest from this environment, since PyPI's torch alone is 5 GB.
python -m venv --clear --without-pip --system-site-packages target/venvs/training
install training --ignore-installed --no-deps dist/epifeed-*.whl 'opencv-python-headless==4.*'
