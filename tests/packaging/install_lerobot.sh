#!/usr/bin/env bash
# Makes a virtual environment with LeRobot, by default target/venvs/lerobot, and installs any further arguments there.
set -euo pipefail
cd "$(dirname "$0")/../.."
venv=${1:-target/venvs/lerobot}
install() { python -m pip --python "$venv/bin/python" install --quiet --no-warn-conflicts "$@"; }

# Borrows torch, FFmpeg and pytest from this environment, since PyPI's torch alone is 5 GB.
python -m venv --clear --without-pip --system-site-packages "$venv"
# PyPI's later builds of torchcodec need CUDA's libraries.
install 'lerobot[dataset]==0.7.1' 'accelerate==1.16.*' 'torchcodec==0.13.*'
# LeRobot imports transformers if it finds it, and this environment's does not run with LeRobot's huggingface_hub.
packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cat >"$packages/sitecustomize.py" <<'END'
import sys
from importlib.machinery import PathFinder


class WithoutTransformers(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "transformers" else super().find_spec(name, path, target)


sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutTransformers
END

if [ $# -gt 1 ]; then
  install --ignore-installed --no-deps "${@:2}"
fi
