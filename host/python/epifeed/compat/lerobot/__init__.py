"""LeRobot's dataset classes, for reading. `train` runs its trainer on them. See `docs/lerobot-train.md`."""

from ._dataset import LeRobotDataset
from ._metadata import LeRobotDatasetMetadata

__all__ = ["LeRobotDataset", "LeRobotDatasetMetadata"]
