"""Makes a raw Diffusion Policy recording that has another's episodes several times over. Its videos are links."""

import argparse
from pathlib import Path

import numpy as np
import zarr

BUFFER = "replay_buffer.zarr"


def enlarge(source: Path, target: Path, times: int) -> None:
    given = zarr.open_group(str(source / BUFFER), mode="r")
    lengths = np.diff(given["meta/episode_ends"][:], prepend=0)
    target.mkdir(parents=True)
    made = zarr.open_group(str(target / BUFFER), mode="w-")
    made.array("meta/episode_ends", np.tile(lengths, times).cumsum())
    for name, array in given["data"].arrays():
        made.array(f"data/{name}", np.concatenate([array[:]] * times), chunks=array.chunks, compressor=array.compressor)
    for episode in range(times * len(lengths)):
        folder = target / "videos" / str(episode)
        folder.mkdir(parents=True)
        for video in (source / "videos" / str(episode % len(lengths))).glob("*.mp4"):
            (folder / video.name).symlink_to(video.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--times", type=int, default=20)
    arguments = parser.parse_args()
    enlarge(arguments.source, arguments.target, arguments.times)


if __name__ == "__main__":
    main()
