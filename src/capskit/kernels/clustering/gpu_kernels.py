"""Triton kernels that form a tile of votes, use it and drop it.

They know no windows: `poses` are `(row, child, D)`, and child n has the weights `n % voters` of
`(voter, parent, E, D)`. A vote's *deviation* is the vote minus `centre` `(row, parent, E)`. A tile
has ROWS rows, and a column for each entry of PARENTS parents. D and E are padded to powers of two.
Every program writes its own partial sums, so there are no atomics.
"""

import triton
import triton.language as tl

# Triton would compile anew for some values of these, and the trial would not cover that.
COUNTS = ("rows", "children", "voters", "parents", "chunk")


@triton.jit
def _columns(block, parents, E: tl.constexpr, PARENTS: tl.constexpr, E_PADDED: tl.constexpr):
    """Each column's parent, its place in a `(parent, E)` table, and whether it is real."""
    column = tl.arange(0, PARENTS * E_PADDED)
    parent, entry = block * PARENTS + column // E_PADDED, column % E_PADDED
    return parent, parent * E + entry, (parent < parents) & (entry < E)


@triton.jit
def _rows(block, ROWS: tl.constexpr):
    return block.to(tl.int64) * ROWS + tl.arange(0, ROWS)


@triton.jit
def _tile(table, starts, places, real_rows, real_places):
    real = real_rows[:, None] & real_places[None, :]
    return tl.load(table + starts[:, None] + places[None, :], mask=real, other=0.0)


@triton.jit
def _store(table, starts, places, real_rows, real_places, values):
    real = real_rows[:, None] & real_places[None, :]
    tl.store(table + starts[:, None] + places[None, :], values, mask=real)


@triton.jit
def _product(left, right):
    """The default precision keeps only ten bits. `tf32x3` spills registers, and ROCm lacks it."""
    return tl.dot(left, right, input_precision="ieee")


@triton.jit(do_not_specialize=COUNTS)
def quadratic(
    poses, weight, centre, linear, square, out,
    rows, children, voters, parents, chunk,
    D: tl.constexpr, E: tl.constexpr, D_PADDED: tl.constexpr, E_PADDED: tl.constexpr,
    ROWS: tl.constexpr, PARENTS: tl.constexpr,
):  # fmt: skip
    """`out` `(row, child, parent)` is `linear . deviation + square . deviation²`."""
    row, d = _rows(tl.program_id(0), ROWS), tl.arange(0, D_PADDED)
    _, place, real = _columns(tl.program_id(1), parents, E, PARENTS, E_PADDED)
    parent = tl.program_id(1) * PARENTS + tl.arange(0, PARENTS)
    live = row < rows
    start = row * parents * E
    middle = _tile(centre, start, place, live, real)
    first, second = _tile(linear, start, place, live, real), _tile(square, start, place, live, real)
    begin = tl.program_id(2) * chunk
    for child in range(begin, tl.minimum(begin + chunk, children)):
        pose = _tile(poses, (row * children + child) * D, d, live, d < D)
        matrix = _tile(weight + (child % voters) * parents * E * D, d, place * D, d < D, real)
        deviation = _product(pose, matrix) - middle
        terms = tl.reshape(deviation * (first + second * deviation), (ROWS, PARENTS, E_PADDED))
        _store(
            out,
            (row * children + child) * parents,
            parent,
            live,
            parent < parents,
            tl.sum(terms, 2),
        )


@triton.jit(do_not_specialize=COUNTS)
def moments(
    poses, weight, centre, shares, firsts, seconds,
    rows, children, voters, parents, chunk,
    D: tl.constexpr, E: tl.constexpr, D_PADDED: tl.constexpr, E_PADDED: tl.constexpr,
    ROWS: tl.constexpr, PARENTS: tl.constexpr,
):  # fmt: skip
    """The sums `(chunk, row, parent, E)` of the deviations and their squares, under `shares`."""
    row, d = _rows(tl.program_id(0), ROWS), tl.arange(0, D_PADDED)
    parent, place, real = _columns(tl.program_id(1), parents, E, PARENTS, E_PADDED)
    live = row < rows
    middle = _tile(centre, row * parents * E, place, live, real)
    first, second = tl.zeros_like(middle), tl.zeros_like(middle)
    begin = tl.program_id(2) * chunk
    for child in range(begin, tl.minimum(begin + chunk, children)):
        pose = _tile(poses, (row * children + child) * D, d, live, d < D)
        matrix = _tile(weight + (child % voters) * parents * E * D, d, place * D, d < D, real)
        deviation = _product(pose, matrix) - middle
        weighted = _tile(shares, (row * children + child) * parents, parent, live, real) * deviation
        first += weighted
        second += weighted * deviation
    start = (tl.program_id(2) * rows + row) * parents * E
    _store(firsts, start, place, live, real, first)
    _store(seconds, start, place, live, real, second)


@triton.jit
def _factors(factors, start, size, place, live, real):
    return (
        _tile(factors, start, place, live, real),
        _tile(factors + size, start, place, live, real),
        _tile(factors + 2 * size, start, place, live, real),
        _tile(factors + 3 * size, start, place, live, real),
    )


@triton.jit(do_not_specialize=COUNTS)
def pose_gradients(
    poses, weight, centre, shares, pulls, factors, of_poses, of_votes,
    rows, children, voters, parents, chunk,
    D: tl.constexpr, E: tl.constexpr, D_PADDED: tl.constexpr, E_PADDED: tl.constexpr,
    ROWS: tl.constexpr, PARENTS: tl.constexpr,
):  # fmt: skip
    """A vote's gradient is `shares * (a + b * deviation) + pulls * (c + e * deviation)`, with those
    `factors` `(4, row, parent, E)`. It is summed over children into `of_votes`
    `(chunk, row, parent, E)`, and carried back to `of_poses` `(parent block, row, child, D)`.
    """
    row, d = _rows(tl.program_id(0), ROWS), tl.arange(0, D_PADDED)
    parent, place, real = _columns(tl.program_id(1), parents, E, PARENTS, E_PADDED)
    live = row < rows
    middle = _tile(centre, row * parents * E, place, live, real)
    a, b, c, e = _factors(factors, row * parents * E, rows * parents * E, place, live, real)
    total = tl.zeros_like(middle)
    begin = tl.program_id(2) * chunk
    for child in range(begin, tl.minimum(begin + chunk, children)):
        pair = row * children + child
        matrix = _tile(weight + (child % voters) * parents * E * D, d, place * D, d < D, real)
        deviation = _product(_tile(poses, pair * D, d, live, d < D), matrix) - middle
        gradient = _tile(shares, pair * parents, parent, live, real) * (a + b * deviation)
        gradient += _tile(pulls, pair * parents, parent, live, real) * (c + e * deviation)
        total += gradient
        start = ((tl.program_id(1) * rows + row) * children + child) * D
        _store(of_poses, start, d, live, d < D, _product(gradient, tl.trans(matrix)))
    _store(of_votes, (tl.program_id(2) * rows + row) * parents * E, place, live, real, total)


@triton.jit(do_not_specialize=COUNTS)
def weight_gradients(
    poses, weight, centre, shares, pulls, factors, of_weight,
    rows, children, voters, parents, chunk,
    D: tl.constexpr, E: tl.constexpr, D_PADDED: tl.constexpr, E_PADDED: tl.constexpr,
    ROWS: tl.constexpr, PARENTS: tl.constexpr,
):  # fmt: skip
    """The same gradients, carried back to `of_weight` `(chunk of row blocks, *weight.shape)`."""
    voter, d = tl.program_id(0), tl.arange(0, D_PADDED)
    parent, place, real = _columns(tl.program_id(1), parents, E, PARENTS, E_PADDED)
    matrix = _tile(weight + voter * parents * E * D, d, place * D, d < D, real)
    total = tl.zeros_like(matrix)
    for step in range(chunk):
        row = _rows(tl.program_id(2) * chunk + step, ROWS)
        live = row < rows
        middle = _tile(centre, row * parents * E, place, live, real)
        a, b, c, e = _factors(factors, row * parents * E, rows * parents * E, place, live, real)
        for child in range(voter, children, voters):
            pair = row * children + child
            pose = _tile(poses, pair * D, d, live, d < D)
            deviation = _product(pose, matrix) - middle
            gradient = _tile(shares, pair * parents, parent, live, real) * (a + b * deviation)
            gradient += _tile(pulls, pair * parents, parent, live, real) * (c + e * deviation)
            total += _product(tl.trans(pose), gradient)
    start = (tl.program_id(2) * voters + voter) * parents * E * D
    _store(of_weight + start, d, place * D, d < D, real, total)
