"""What a run needs of its dataset. LeRobot would find out only after loading the model, or never."""

from typing import Any

from ..._errors import UsageError, warn
from ._run_data import RunDataset

_STATISTICS_OF_MODES = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}


def require_folder_if_opened(cfg: Any, dataset: RunDataset) -> None:
    """Some parts of LeRobot open `dataset.root` themselves, and cannot read a URL."""
    model = cfg.trainable_config
    opens_it = {
        "--sample_weighting": getattr(cfg.sample_weighting, "type", None) == "rabc",
        "SARM with annotations": model.type == "sarm" and model.annotation_mode != "single_stage",
        "GR00T with relative actions": model.type == "groot" and model.use_relative_actions,
        "FineART-VLA with the FAST loss": model.type == "fineart_vla" and model.enable_fast_action_loss,
    }
    for part, is_used in opens_it.items():
        if is_used and isinstance(dataset.root, str):
            raise UsageError(f"{part} reads the dataset's folder itself; download it, and give --dataset.root")


def require_statistics(cfg: Any, dataset: RunDataset) -> None:
    """A resumed run takes those of its checkpoint."""
    from lerobot.utils.feature_utils import dataset_to_policy_features

    if cfg.resume:
        return
    modes = getattr(cfg.trainable_config, "normalization_mapping", {})
    stored = dataset.meta.stats or {}
    for name, feature in dataset_to_policy_features(dataset.features).items():
        needed = _STATISTICS_OF_MODES.get(modes.get(feature.type, ""), ())
        if needed and name not in stored:
            warn(f"{dataset.root}: no statistics of {name!r} are stored for all episodes, so it is not normalised")
        elif lacking := [statistic for statistic in needed if statistic not in stored[name]]:
            raise UsageError(
                f"{dataset.root}: the policy normalises {name!r} with {' and '.join(lacking)}, which are not stored; "
                "choose MEAN_STD in --policy.normalization_mapping, or convert the dataset to v3.0 and add quantiles"
            )
