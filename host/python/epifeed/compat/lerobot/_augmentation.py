"""LeRobot's `--dataset.image_transforms` as a recipe's `augment`, where it has that form."""

from typing import Any

_JITTERS = {"brightness", "contrast", "saturation", "hue"}
_AFFINE_KEYS = {"degrees": "rotate", "translate": "shift", "scale": "scale"}


def as_steps(config: Any) -> list[dict[str, Any]] | None:
    """None unless the transforms are equally likely, keep their order, and are each one that a recipe has."""
    transforms = [transform for transform in config.tfs.values() if transform.weight > 0]
    picked = min(len(transforms), config.max_num_transforms)
    if picked == 0:
        return []
    choices = [_choice(transform.type, transform.kwargs) for transform in transforms]
    if config.random_order or None in choices or len({transform.weight for transform in transforms}) > 1:
        return None
    return [{"pick": picked, "of": choices}]


def _choice(kind: str, arguments: dict[str, Any]) -> dict[str, Any] | None:
    if not arguments or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in arguments.values()):
        return None
    if kind == "ColorJitter" and arguments.keys() <= _JITTERS:
        return {"jitter": arguments}
    if kind == "SharpnessJitter" and arguments.keys() == {"sharpness"}:
        return arguments
    if kind == "RandomAffine" and arguments.keys() <= _AFFINE_KEYS.keys():
        # torchvision's `translate` has the width first.
        pairs = {name: pair[::-1] if name == "translate" else pair for name, pair in arguments.items()}
        return {"affine": {_AFFINE_KEYS[name]: pair for name, pair in pairs.items()}}
    return None
