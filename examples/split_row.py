"""Normalizes rows that are split over several parts, as over the devices of a sharded model.

Only each part's mean and variance have to travel.
"""

import numpy as np

import normkit

PART_WIDTHS = [1000, 7, 0, 3089]


def main() -> None:
    generator = np.random.default_rng(0)
    width = sum(PART_WIDTHS)
    x = generator.normal(1e6, 1.0, (4, width)).astype(np.float32)
    weight = generator.uniform(0.5, 1.5, width).astype(np.float32)
    cuts = np.cumsum(PART_WIDTHS)[:-1]
    parts, part_weights = np.split(x, cuts, axis=-1), np.split(weight, cuts)

    # They are float64: a float32 mean near 1e6 would be off by up to 0.03, as would every result.
    means, variances = zip(*(normkit.moments(part) for part in parts), strict=True)
    # The empty part's moments are NaN, but a part with count 0 is ignored.
    mean, variance = normkit.merge_moments(np.stack(means), np.stack(variances), PART_WIDTHS)
    normalized = [
        normkit.normalize(part, mean, variance, part_weight)
        for part, part_weight in zip(parts, part_weights, strict=True)
    ]

    difference = np.abs(np.concatenate(normalized, axis=-1) - normkit.layer_norm(x, weight)).max()
    print(f"Rows of {width} in parts of {PART_WIDTHS}")
    print(f"Largest difference from layer_norm: {difference:.1e}")


if __name__ == "__main__":
    main()
