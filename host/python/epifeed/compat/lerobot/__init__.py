"""LeRobot's dataset classes, for reading. `train` runs its trainer on them. See `docs/guides/lerobot.md`.

`LeRobotDataset` and `LeRobotDatasetMetadata` take the arguments of LeRobot 0.7.1, and need torch but not LeRobot. The
dataset adds `threads`, `cache_bytes`, `disk_cache` and `disk_cache_bytes`. An item has every column as a tensor,
`task`, and `NAME_is_pad` for each window. A subclass may override `__getitem__`.

Where a dataset is found:
    - A `root` that holds `meta/info.json` is read. Files that it lacks are an error, and are not downloaded.
    - A `root` that is a URL is read in place. Write a revision in the URL, since `revision` is then refused.
    - Without `root`, $HF_LEROBOT_HOME/REPO_ID is read if it holds a dataset, unless that is one of LeRobot's older
      downloads.
    - Otherwise, or with `force_cache_sync=True`, `repo_id` is read on the Hub at `revision`. By default that is the
      first of the tags v3.0, v2.1 and v2.0 that exists, or else `main`. `root` is then a URL that names the commit.

Differences from the original:
    - Nothing is downloaded, not even into `root`. Files that LeRobot has downloaded are used, and work offline too.
    - The classes also read v2.0 and v2.1. Both read the tables as well as `meta/`.
    - They only read. For recording, `push_to_hub` and `hf_dataset`, use LeRobot's classes.
    - Arguments that choose a decoder or an encoder have no effect. A video's pixels differ by a level or two on
      average, as epifeed converts colour itself.
    - `tolerance_s` applies only to `delta_timestamps`. `docs/reference/formats.md` says which frame a row gets.
    - The Hub's token comes from the environment. A `token` that asks for another, or for none, is refused, and so are
      `repo_type="bucket"` and `storage_options`.
    - `meta.stats` are the stored statistics. Those of v2.1 are pooled over its episodes, and have no quantiles.
    - Where the episode numbers have gaps, each missing number is an episode of no steps in `meta.episodes`, and counts
      in `total_episodes`. So row e is always episode e.
    - `episode_index`, `frame_index` and `task` cannot have windows.
    - A camera that has no files, or a column that cannot be read, is left out with a warning. If no camera has any
      files, opening fails unless `download_videos=False`.
"""

try:
    import torch as _torch  # noqa: F401
except ImportError as error:
    raise ImportError(f"LeRobot's drop-in needs PyTorch ({error}); install epifeed in LeRobot's environment") from error

from ._dataset import LeRobotDataset
from ._metadata import LeRobotDatasetMetadata

__all__ = ["LeRobotDataset", "LeRobotDatasetMetadata"]
