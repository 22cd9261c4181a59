"""NumPy's indexing, shapes and dtypes where they change from trip to trip, which a one-line case cannot show."""

import copy

import numpy as np
import pytest
from corpora import assert_same
from numpy_cases import wavy

import loopgrad as lg


def slices_that_grow_meet_in_products(table):
    for k in range(len(table)):
        table[k, k] += table[k, :k] @ table[:k, k] - np.dot(table[k + 1 :, 0], table[0, k + 1 :])


def a_prefix_is_updated_from_its_own_reverse(x):
    for k in range(len(x)):
        x[:k] -= 0.5 * np.flip(x[:k])


def one_value_goes_to_a_row_and_a_column(table, x):
    for k in range(len(x) - 1, -1, -1):
        table[k, k:] = table[k:, k] = x[k] * table[0, k:]


def arrays_shrink_under_a_mask(balance, months):
    balance = balance + 0.1
    owner, closed_in = np.arange(balance.size), np.ndarray(balance.size, np.int32)
    closed_in[:] = -1
    owner.shape = balance.shape = balance.size
    for month in range(months):
        if not len(owner):
            break
        np.subtract(balance, 0.3, balance)
        spent = balance < -1
        closed_in[owner[spent]] = month
        np.logical_not(spent, spent)
        owner, balance = owner[spent], balance[spent]
    return closed_in, balance


def complex_elements_change_under_a_mask(z, turns):
    for k in range(turns):
        inner = np.less(abs(z), 0.9)
        z[inner] = np.power(1.1j, k / 2) * z[inner] ** 2 + z[inner]


def each_group_has_its_mean(rows, group, groups):
    return np.array([rows[group == g].mean(axis=0) for g in range(groups)]), rows[range(len(group)), group]


def unsigned_integers_bound_slices(cuts, picks, x):
    return [x[picks[cuts[k] : cuts[k + 1]]].sum() for k in range(cuts.size - 1)]


def bytes_mix_with_python_ints(data):
    digest = 5
    for byte in data:
        digest = (digest << 3 & 0xFF) ^ (byte & 0x7F) if byte & 1 else ~digest & 0x3F
    return int(digest)


def a_shape_depends_on_the_trip(x, levels):
    for level in range(levels):
        blocks = np.reshape(x, (2**level, 2, len(x) // 2 ** (level + 1)))
        weights = np.repeat(np.mgrid[0 : 2**level, 0:2][1][:, :, None], blocks.shape[2], axis=2)
        x[:] = np.reshape(np.transpose(blocks + weights, axes=(2, 0, 1)), len(x))


def a_step_depends_on_the_trip(lit):
    for k in range(1, len(lit) + 1):
        lit[k - 1 :: k] ^= True
    return np.nonzero(lit)[0]


def rows_change_places(table):
    for k in range(len(table)):
        least = k + np.argmin(table[k:, 0])
        table[[k, least]] = table[[least, k]]
        table[np.arange(len(table)) != k, 1:] += table[k, 1:]


def windows_keep_single_precision(clips, taps):
    heard = np.empty((len(clips), clips.shape[1] - len(taps) + 1, 2), np.float32)
    for t in range(heard.shape[1]):
        window = clips[:, t : t + len(taps), np.newaxis]
        heard[:, t] = np.sum(window * taps, axis=1) + np.max(window, axis=(1, 2))[:, None]
    return heard


def shifts_come_from_arrays(grid, shifts):
    for layer, shift in zip(np.arange(len(shifts)), shifts, strict=True):
        grid[:, :, layer] = np.roll(np.roll(grid[:, :, layer], shift, axis=0), -shift, axis=1)


CALLS = {
    slices_that_grow_meet_in_products: (wavy(9, 9),),
    a_prefix_is_updated_from_its_own_reverse: (wavy(11),),
    one_value_goes_to_a_row_and_a_column: (wavy(9, 9), wavy(9)),
    arrays_shrink_under_a_mask: (wavy(3, 4), 5),
    complex_elements_change_under_a_mask: (wavy(3, 4) + 0.2j, 4),
    each_group_has_its_mean: (wavy(10, 3), np.arange(10) % 3, 3),
    unsigned_integers_bound_slices: (np.uint32([0, 3, 3, 7]), np.uint32([4, 0, 9, 2, 2, 8, 1]), wavy(10)),
    bytes_mix_with_python_ints: (np.uint8([2, 7, 200, 33, 255, 8, 19, 64, 91, 3]),),
    a_shape_depends_on_the_trip: (wavy(16), 4),
    a_step_depends_on_the_trip: (np.zeros(30, bool),),
    rows_change_places: (wavy(9, 3),),
    windows_keep_single_precision: (np.float32(wavy(2, 14)), np.float32(wavy(3, 2))),
    shifts_come_from_arrays: (wavy(4, 5, 3), np.array([0, 2, -1])),
}


@pytest.mark.parametrize("function", CALLS)
def test_a_loop_over_arrays_does_what_numpy_does(function, backend):
    ours, theirs = copy.deepcopy(CALLS[function]), copy.deepcopy(CALLS[function])
    assert_same(lg.jit(function, backend=backend)(*ours), function(*theirs))
    assert_same(ours, theirs)
