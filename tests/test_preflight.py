"""What a build from source says on a machine that lacks FFmpeg."""

import os
import subprocess
from pathlib import Path


def test_a_build_without_ffmpeg_names_the_packages_to_install(tmp_path):
    def check(**variables):
        command = ["cargo", "check", "--offline", "--package", "epifeed-preflight", "--target-dir", tmp_path]
        environment = {**os.environ, **variables}
        return subprocess.run(command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True)

    without = check(PKG_CONFIG="pkg-config", PKG_CONFIG_LIBDIR=str(tmp_path), PKG_CONFIG_PATH="")
    assert without.returncode != 0
    assert "libavcodec-dev" in without.stderr
    assert check().returncode == 0
