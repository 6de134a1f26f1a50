import zlib

import numpy as np
import pytest

from bitkiln.arithmetic import random


def block(key, counter):
    words = random.threefry(
        *(tuple(np.array([n], np.uint32) for n in pair) for pair in (key, counter))
    )
    return tuple(int(word[0]) for word in words)


# The known-answer vectors of Random123 (Salmon et al., 2011) for threefry2x32 with 20 rounds.
@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_matches_its_published_vectors(key, counter, expected):
    assert block(key, counter) == expected


@pytest.mark.parametrize(("bits", "slot"), [(1, 8), (8, 8), (13, 16), (32, 32)])
def test_draws_are_cut_from_blocks_as_documented(bits, slot):
    drawn, per_block = random.draws(7, "noise", 3, (3, 11), bits), 64 // slot
    for (row, column), value in np.ndenumerate(drawn):
        number = row * -(-11 // per_block) + column // per_block
        low, high = block((7, zlib.crc32(b"noise")), (3, number))
        assert value == (high << 32 | low) >> column % per_block * slot & (1 << bits) - 1


def test_shuffles_are_permutations_that_differ_by_epoch():
    first, second = (random.permutation(0, "shuffle", epoch, 1000) for epoch in (0, 1))
    assert sorted(first) == list(range(1000))
    assert (first == second).mean() < 0.02


def test_initial_values_have_the_stated_moments():
    normal, uniform = random.normal(0, "w", (300, 300)), random.uniform(0, "w", (300, 300))
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.01)
    assert (uniform.mean(), uniform.var()) == pytest.approx((0, 1 / 3), abs=0.01)
