"""Makes a small recording in ./demo, streams batches from it, and writes a contact sheet.

A simulated gripper carries a block to a goal while two cameras watch. The files are laid out as
Diffusion Policy records them: steps in zarr, and faster video beside it.
"""

import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np
import zarr
from numpy.typing import NDArray

import epifeed

RECORDING = Path("demo/recording")
RECIPE = Path("demo/recipe.toml")
SHEET = Path("demo/sheet.png")
EPISODE_STEPS = (40, 52, 46, 38)
STEPS_A_SECOND = 10
FRAMES_A_STEP = 3
HEIGHT = 180
WIDTH = 240

RECIPE_TEXT = """\
[fields.action]
offsets = { start = 0, stop = 16 }  # this step and the next 15
normalize = "min-max"

[fields.state]
offsets = [-1, 0]                   # the previous step and this one

[fields.camera_0]
offsets = [-1, 0]
resize = [96, 128]
"""

Floats = NDArray[np.float64]
Picture = NDArray[np.uint8]


def simulate(episode: int, phases: Floats) -> tuple[Floats, Floats]:
    """The gripper's x, y and grip, and the block's x and y, as the episode goes from phase 0 to 1."""
    home = (0.5, 0.15)
    block = (0.15 + 0.07 * episode, 0.8 - 0.12 * episode)
    goal = (0.8, 0.7)

    def along(*places: tuple[float, float]) -> Floats:
        return np.column_stack([np.interp(phases, [0, 0.35, 0.8, 1], axis) for axis in zip(*places, strict=True)])

    grip = (phases >= 0.35) & (phases < 0.8)
    return np.column_stack([along(home, block, goal, home), grip]), along(block, block, goal, goal)


def draw(state: Floats, block: Floats, centre: Floats, zoom: float) -> Picture:
    x = centre[0] + np.linspace(-0.6, 0.6, WIDTH)[None, :] / zoom
    y = centre[1] + np.linspace(-0.45, 0.45, HEIGHT)[:, None] / zoom
    picture = np.full((HEIGHT, WIDTH, 3), 225, np.uint8)
    picture[(np.floor(x * 10) % 2) == (np.floor(y * 10) % 2)] = 205
    picture[(abs(x - 0.8) < 0.11) & (abs(y - 0.7) < 0.11)] = (110, 200, 120)
    picture[(abs(x - block[0]) < 0.07) & (abs(y - block[1]) < 0.07)] = (220, 60, 50)
    picture[(x - state[0]) ** 2 + (y - state[1]) ** 2 < (0.03 if state[2] else 0.05) ** 2] = (40, 80, 210)
    return picture


def write_video(path: Path, pictures: Iterable[Picture]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        # The encoder's output depends on its thread count, and the digest would follow.
        options = {"preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", rate=STEPS_A_SECOND * FRAMES_A_STEP, options=options)
        stream.cctx.height = HEIGHT
        stream.cctx.width = WIDTH
        stream.cctx.pix_fmt = "yuv420p"
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())


def record_episode(episode: int, steps: int) -> dict[str, Floats]:
    """Writes the episode's videos and returns its columns."""
    phases = np.arange(steps * FRAMES_A_STEP, dtype=np.float64) / (steps * FRAMES_A_STEP)
    states, blocks = simulate(episode, phases)
    scenes = list(zip(states, blocks, strict=True))
    folder = RECORDING / "videos" / str(episode)
    write_video(folder / "0.mp4", (draw(state, block, np.array([0.5, 0.5]), 1) for state, block in scenes))
    write_video(folder / "1.mp4", (draw(state, block, state[:2], 3) for state, block in scenes))
    return {
        "action": simulate(episode, phases[::FRAMES_A_STEP] + 1 / steps)[0],
        "state": states[::FRAMES_A_STEP],
        "block": blocks[::FRAMES_A_STEP],
        "timestamp": 1.7e9 + 60 * episode + np.arange(steps) / STEPS_A_SECOND,
    }


def record() -> None:
    shutil.rmtree(RECORDING, ignore_errors=True)
    episodes = [record_episode(episode, steps) for episode, steps in enumerate(EPISODE_STEPS)]
    buffer = zarr.open_group(str(RECORDING / "replay_buffer.zarr"), mode="w")
    buffer.array("meta/episode_ends", np.cumsum(EPISODE_STEPS))
    for name in episodes[0]:
        column = np.concatenate([columns[name] for columns in episodes])
        buffer.array(f"data/{name}", column.astype(np.float64 if name == "timestamp" else np.float32))


def stream() -> None:
    loader = epifeed.Loader(RECORDING, RECIPE, batch_size=32, seed=0)
    for epoch, source in enumerate(["decoded", "cached"]):
        start = time.perf_counter()
        samples = sum(len(batch["action"]) for batch in loader)
        rate = samples / (time.perf_counter() - start)
        print(f"epoch {epoch}: {samples} samples in {len(loader)} batches, {rate:,.0f} samples/s ({source})")


def main() -> None:
    record()
    RECIPE.write_text(RECIPE_TEXT)
    print(f"Wrote {len(EPISODE_STEPS)} episodes to {RECORDING}, and a recipe to {RECIPE}.\n")
    stream()

    command = ["epifeed", "sample", str(RECORDING), "--recipe", str(RECIPE), "--count", "12", "--sheet", str(SHEET)]
    print("\n$", *command, flush=True)
    subprocess.run(command, check=True)
    print(f"\nThat last line is the samples' digest. Their pictures are in {SHEET}.")


if __name__ == "__main__":
    main()
