"""Mixtures, weighted episodes, the block shuffle and substitutes, over the datasets of `support.writers.mixtures`."""

from support.writers.mixtures import alone, mixed

ARM, ARM_RECIPE = alone(0)
BLOCKS = {"size": 4, "blocks": 3}
CASES = {
    "sizes": (".", mixed()),
    "weights": (".", mixed([5, 3, 2], epoch_samples=100)),
    "everything": (".", mixed([0.6, 0.3, 0.1], own={1: {"episode_weights": {"0": 2.5, "3": 0}}}, block_shuffle=BLOCKS)),
    "episodes": (ARM, {**ARM_RECIPE, "episode_weights": {"1": 7, "2": 0.3}}),
    "blocks": (ARM, {**ARM_RECIPE, "block_shuffle": BLOCKS}),
}
DIGESTS = {
    "sizes": "cfeaadefcb97a7edf46660f5764ac844e5387415019116de17f3b5423a68aad3",
    "weights": "5a10de65a5bcbecea6e4effa2188d1d83026f24444ae0e86bd2f8800129f5226",
    "everything": "e94ae7f7874a5a2ad98e5577b037df71ffa39f8e2d50dffc2b9bf128985ddd44",
    "episodes": "a0bb6f1f1ff76a911f71318fcbb42800a382c3df6e243f7aeac9bce4cfe255ef",
    "blocks": "72a75afbb5a17b23b8cfe2e69b5870f85fd3215d5a6d4d6389f85548b721911c",
    "substitutes": "13a4ade545790641715e525353b06596739a192fd6780fa455e320964c05a9c4",
}
