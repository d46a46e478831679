"""`lerobot-train` with epifeed's loader: `python -m epifeed.compat.lerobot.train`, or `epifeed-lerobot-train`.

It replaces the functions with which LeRobot's trainer makes its datasets and loaders. If their names or parameters are
not those of LeRobot 0.7.1, it stops with status 2 and says what differs. Another version that passes this check runs
with a warning. See `docs/guides/lerobot.md`.

LeRobot's flags:
    - `--num_workers`, `--prefetch_factor`, `--persistent_workers`, `--dataloader_multiprocessing_context` and
      `--dataset.video_backend` have no effect, and `--tolerance_s` applies only to windows.
    - `--dataset.streaming` is refused, since the Hub is read in place without it. So are `--dataset.repo_type=bucket`,
      `--dataset.storage_options`, and a `--job.target` that is not local, since that job would run `lerobot-train`.
    - Some parts of LeRobot open the dataset's folder themselves, and are refused unless `--dataset.root` is a folder.
      They are `--sample_weighting.type=rabc`, SARM with annotations, FineART-VLA with the FAST loss, and GR00T with
      relative actions, which also needs v3.0.
    - LeRobot chooses the episodes and samples that are held out for evaluation. They get a memory cache of their own,
      of `--dataset.eval_split` times `--epifeed.cache_bytes`.

Statistics:
    A policy that needs statistics which are not stored, such as quantiles, is refused. A feature that has none at all
    gets a warning, where LeRobot would silently leave it as it is.

Augmentation:
    epifeed's threads apply `--dataset.image_transforms.tfs` if they have equal weights and a fixed order, and each is a
    `ColorJitter`, a `SharpnessJitter`, or a `RandomAffine` of `degrees`, `translate` and `scale`, with pairs as its
    arguments. The draws have LeRobot's ranges and chances, but the affine step is bilinear, where LeRobot takes the
    nearest pixel. Any other list runs as LeRobot's own code in the training loop. With
    `--dataset.image_transforms.backend=gpu`, the trainer augments as it always does.
"""

import sys

from ..._errors import Error, UsageError
from ._flags import split_flags
from ._seam import attach

__all__ = ["main"]


def main() -> None:
    try:
        settings, sys.argv[1:] = split_flags(sys.argv[1:])
        attach(settings).main()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


if __name__ == "__main__":
    main()
