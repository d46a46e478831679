"""The dataset's settings as recipes: one for ALOHA's files, and one for a sample that is already in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..._arguments import whole
from ..._errors import UsageError

Table = dict[str, Any]

CAMERAS = ["cam_high", "cam_right_wrist", "cam_left_wrist"]
QPOS = "observations/qpos"
LEAST_STEPS = 128

# The left arm's joints and gripper, then the right's.
_PLACES = {"slots": [*range(50, 56), 60, *range(6), 10], "width": 128, "dtype": "float64"}
_STATE_DIVISORS = [*[1] * 6, 4.7908, *[1] * 6, 4.7888]
_ACTION_DIVISORS = [*[1] * 6, 11.8997, *[1] * 6, 13.9231]
_JITTER = {"brightness": [0.7, 1.3], "contrast": [0.6, 1.4], "saturation": [0.5, 1.5], "hue": [-0.03, 0.03]}
_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def stored_camera(name: str) -> str:
    return f"observations/images/{name}"


def picture_steps(processor: Any, aspect_ratio: str, image_size: Any, brightens: bool, augments: bool) -> Table:
    if int(processor.resample) not in _FILTERS:
        raise UsageError(f"the processor's resample is {processor.resample!r}; use 2 (bilinear) or 3 (bicubic)")
    mean, std = (_per_channel(values) for values in (processor.image_mean, processor.image_std))
    # The recipe's levels run from 0 to 1, whatever the processor's do.
    white = 255 * processor.rescale_factor if processor.do_rescale else 255
    steps: Table = {
        "prescale": _prescale(image_size),
        "brighten": {"below": 0.15, "gain": 1.75} if brightens else None,
        "augment": {"chance": 0.5, "jitter": _JITTER, "noise": {}, "blur": {}} if augments else None,
        "background": [min(int(255 * level), 255) for level in mean],
        "fit": "square" if aspect_ratio == "pad" else None,
        "layout": "chw",
        "mean": [level / white for level in mean] if processor.do_normalize else 0,
        "std": [level / white for level in std] if processor.do_normalize else 1 / white,
    }
    if processor.do_resize:
        steps.update(resize=processor_size(processor), filter=_FILTERS[int(processor.resample)])
    return steps


def processor_size(processor: Any) -> list[int]:
    try:
        return [int(processor.size[side]) for side in ("height", "width")]
    except (KeyError, TypeError):
        raise UsageError(f"the processor's size must have a height and a width, not {processor.size!r}") from None


def _prescale(image_size: Any) -> int | list[int] | None:
    if image_size is None:
        return None
    given = image_size if isinstance(image_size, Iterable) else [image_size]
    sides = [whole("image_size", side, least=1) for side in given]
    if len(sides) not in (1, 2):
        raise UsageError(f"image_size must be the short side, or a height and a width, not {image_size!r}")
    return sides if len(sides) == 2 else sides[0]


def _per_channel(values: Any) -> list[float]:
    return [float(value) for value in values] if isinstance(values, Iterable) else [float(values)] * 3


@dataclass(frozen=True)
class Recipes:
    picture: Table
    chance: float
    external_chance: float
    snr: float | None

    def _camera(self, number: int) -> Table:
        is_external = number == 0 and self.external_chance >= 0
        return {**self.picture, "drop": {"chance": self.external_chance if is_external else self.chance}}

    def _conditions(self, mean: Sequence[float], std: Any = None) -> tuple[Table, Table]:
        """The steps of the state, and a field that only says whether it was dropped."""
        noise = None if self.snr is None else {"snr": self.snr, "std": std}
        return {"noise": noise, "drop": {"chance": self.chance, "to": mean}}, {
            "constant": 1,
            "drop": {"chance": self.chance},
        }

    def of_files(self, cameras: dict[int, str], history: int, chunk: int, mean: Sequence[float]) -> Table:
        state, coin = self._conditions(mean)
        frames = {"offsets": {"start": 1 - history, "stop": 1}, "pad": "background", "channels": "bgr"}
        return {
            "filter": {"min_length": LEAST_STEPS},
            "anchors": {"skip_still": {"field": QPOS, "threshold": 0.01}},
            "fields": {
                "states": {"from": QPOS, "offsets": [0], "divide": _STATE_DIVISORS, **_PLACES, **state},
                "actions": {
                    "from": "action",
                    "offsets": {"start": 0, "stop": chunk},
                    "divide": _ACTION_DIVISORS,
                    **_PLACES,
                },
                "state_norm": {"from": QPOS, "summary": "rms", "divide": _STATE_DIVISORS, **_PLACES},
                "state_elem_mask": {**coin, "constant": [1] * 14, **_PLACES},
                "ctrl_freq": coin,
                "task": {"choose": True, "drop": coin["drop"]},
                **{name: {"from": stored_camera(name), **frames, **self._camera(at)} for at, name in cameras.items()},
            },
        }

    def of_sample(self, frames: dict[str, int], mean: Sequence[float], std: Any) -> Table:
        """`frames` gives each frame's camera. Every array is one step, so the rows of `states` share a coin."""
        state, coin = self._conditions(mean, std)
        fields = {"states": state, "state_elem_mask": {"drop": coin["drop"]}, "ctrl_freq": coin, "task": coin}
        return {"fields": {**fields, **{name: self._camera(camera) for name, camera in frames.items()}}}

    def of_background(self, size: list[int]) -> Table:
        return {"fields": {"frame": {**self.picture, "resize": size, "drop": {"chance": 1}}}}
