"""What a build from source says on a machine that lacks FFmpeg."""

import os
import subprocess
from pathlib import Path


def test_a_build_without_ffmpeg_names_the_packages_to_install(tmp_path):
    def check(**variables):
        command = ["cargo", "check", "--offline", "--package", "epifeed-preflight", "--target-dir", tmp_path]
        environment = {**os.environ, **variables}
        return subprocess.run(command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True)

    # conda-forge's pkg-config always searches its own prefix, so `false` stands in for one that finds nothing.
    for pkg_config in ["false", str(tmp_path / "no-pkg-config")]:
        without = check(PKG_CONFIG=pkg_config)
        assert without.returncode != 0
        assert "libavcodec-dev" in without.stderr
    assert check().returncode == 0
