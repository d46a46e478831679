"""LeRobot's dataset classes, for reading. `train` runs its trainer on them. See `docs/lerobot-train.md`."""

try:
    import torch as _torch  # noqa: F401
except ImportError as error:
    raise ImportError(f"LeRobot's drop-in needs PyTorch ({error}); install epifeed in LeRobot's environment") from error

from ._dataset import LeRobotDataset
from ._metadata import LeRobotDatasetMetadata

__all__ = ["LeRobotDataset", "LeRobotDatasetMetadata"]
