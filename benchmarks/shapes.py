"""Each detector's AUROC on made streams, in each of which 2% of the events are odd in one known way."""

import argparse

import numpy as np

from benchmarks.records import auroc
from stream_ad.detectors import registry

EVENTS, FIELDS = 6000, 8


def one_field_of_many(table, odd, random):
    table = np.hstack([table, random.normal(size=(EVENTS, 56))])
    table[odd, random.integers(0, 64, odd.sum())] = 4.5
    return table


def broken_relation(table, odd, random):
    table[:, 1] = np.where(odd, -table[:, 0], table[:, 0]) + table[:, 1] / 10
    table[:, 2:] = table[:, :1] * 2 + table[:, 2:]
    return table


def tight_group(table, odd, random):
    table[odd] = table[odd] / 20 + 1.5
    return table


def beside_a_dense_cluster(table, odd, random):
    dense = odd | (random.random(EVENTS) < 0.5)
    table[dense] = 5 + table[dense] * np.where(odd[dense], 0.4, 0.1)[:, None]
    return table


def between_clusters(table, odd, random):
    return table + np.where(odd, 0, random.choice([-3, 3], EVENTS))[:, None]


def inside_a_ring(table, odd, random):
    angles, radii = random.uniform(0, 2 * np.pi, EVENTS), np.where(odd, random.uniform(0, 7, EVENTS), 10)
    return table[:, :2] / 2 + np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])


def gap_in_one_field(table, odd, random):
    table[:, 0] += np.where(odd, 0, random.choice([-8, 8], EVENTS))
    return table


SHAPES = [
    one_field_of_many,
    broken_relation,
    tight_group,
    beside_a_dense_cluster,
    between_clusters,
    inside_a_ring,
    gap_in_one_field,
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detectors", nargs="*", help="by default all but `river`")
    names = parser.parse_args().detectors or [name for name in list(registry.SETTINGS) if name != "river"]
    choices = {"default": [], **{name: [name] for name in names}}
    print(f"{'':24}", *(f"{name:>8}" for name in choices))
    for shape in SHAPES:
        random = np.random.default_rng(0)
        odd = random.random(EVENTS) < 0.02
        table = np.column_stack([shape(random.normal(size=(EVENTS, FIELDS)), odd, random), odd])
        print(
            f"{shape.__name__:24}",
            *(f"{auroc(table[:, :-1], table[:, -1], one):8.1f}" for one in choices.values()),
            flush=True,
        )


if __name__ == "__main__":
    main()
