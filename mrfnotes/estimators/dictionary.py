"""Dictionary matching: the grid point whose fingerprint d maximises |dᴴy| / |d|."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mrfnotes.estimators.ball_tree import BallTree, build_tree
from mrfnotes.estimators.base import Estimator, Maps, unit_rows
from mrfnotes.physics.lanes import kernel
from mrfnotes.physics.sequence import PulseSequence
from mrfnotes.physics.simulate import simulate
from mrfnotes.physics.subspace import leading_basis, project
from mrfnotes.physics.threads import in_threads
from mrfnotes.physics.values import tissue_values

MAX_ATOMS = 20_000_000
_CHUNK_ATOMS = 1024
_TILE_VOXELS = 512
_SCREEN_RANK = 64
_ROUNDING = 1e-5  # of a squared norm or product in float32, with room to spare
type _Match = tuple[np.ndarray, np.ndarray, np.ndarray]  # each row's best |dᴴy|², its atom, and its M0


class Dictionary(Estimator):
    """Every combination of the given axes that has T2 ≤ T1.

    Matching is exact, and simulates the atoms chunk by chunk during each ``estimate``, so memory stays small
    whatever the grid: pass all voxels in one call. FISP skips the chunks that provably can't hold a voxel's
    best atom, unless ``exhaustive`` asks for every product, as when timing the plain method.

    With a ``rank``, atoms and signals are compressed to that many singular vectors. The compressed atoms are
    kept, in a tree that finds the best of them without trying all.

    Real-valued signals may be magnitudes or signed: each voxel is matched against both.
    """

    def __init__(
        self,
        sequence: PulseSequence,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b0_hz: ArrayLike = 0.0,
        b1: ArrayLike = 1.0,
        inversion_efficiency: ArrayLike | None = None,
        diffusion_um2_per_ms: ArrayLike | None = None,
        rank: int | None = None,
        exhaustive: bool = False,
    ) -> None:
        given = {"t1_ms": t1_ms, "t2_ms": t2_ms, "b0_hz": b0_hz, "b1": b1}
        optional = {
            "inversion_efficiency": inversion_efficiency,
            "diffusion_um2_per_ms": diffusion_um2_per_ms,
        }
        given |= {name: axis for name, axis in optional.items() if axis is not None}
        if rank is not None and not (isinstance(rank, int | np.integer) and 1 <= rank <= sequence.pulses):
            raise ValueError(f"rank must be a whole number from 1 to {sequence.pulses}, not {rank!r}")
        self.sequence, self.rank, self.exhaustive = sequence, rank, exhaustive
        #: Each parameter's value at every atom.
        self.atoms = _grid({name: tissue_values(name, axis).ravel() for name, axis in given.items()})
        self._compressed: dict[bool, tuple[np.ndarray, BallTree, np.ndarray]] = {}
        if rank:  # small batches stay in the processor's cache; exact matching threads over atoms instead
            self._batch_values, self._threaded = 1024 * sequence.pulses, True

    def __len__(self) -> int:
        return len(self.atoms["t1_ms"])

    @property
    def nbytes(self) -> int:
        """The size of all atoms, if they were stored as complex64."""
        return len(self) * (self.rank or self.sequence.pulses) * 8

    def estimate(
        self,
        signals: ArrayLike,
        known: Mapping[str, ArrayLike] | None = None,
        noise_sd: ArrayLike | None = None,
    ) -> Maps:
        """Match signals (..., pulses). With a ``rank``, the first call compresses the atoms."""
        signals = self._checked(signals)
        for magnitude in (False,) if np.iscomplexobj(signals) else (False, True):
            if self.rank and magnitude not in self._compressed:
                self._compressed[magnitude] = self._compress(magnitude, self.rank)
        return super().estimate(signals, known, noise_sd)

    def _fit(self, rows: np.ndarray, known: Maps, noise_sd: np.ndarray | None) -> Maps:
        match = self._match_compressed if self.rank else self._match_exactly
        power, atom, m0 = match(rows, magnitude=False)
        if rows.dtype.kind == "f":
            other = match(rows, magnitude=True)
            atom, m0 = np.where(other[0] > power, other[1], atom), np.where(other[0] > power, other[2], m0)
        return {name: values[atom] for name, values in self.atoms.items()} | {"m0": m0}

    def _simulated(self, part: slice, magnitude: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return some atoms at unit norm, and their norms. Real atoms halve the cost of matching."""
        atoms = simulate(self.sequence, **{name: values[part] for name, values in self.atoms.items()})
        if magnitude:
            return unit_rows(np.abs(atoms))
        return unit_rows(atoms if atoms[-1].imag.any() or atoms.imag.any() else atoms.real)

    def _basis(self, magnitude: bool, rank: int, samples: int) -> np.ndarray:
        stride = len(self) // samples | 1  # an odd one samples every axis of the grid
        return leading_basis(self._simulated(slice(None, None, stride), magnitude)[0], rank)

    def _compress(self, magnitude: bool, rank: int) -> tuple[np.ndarray, BallTree, np.ndarray]:
        """Return the basis, the tree of compressed atoms, and their norms."""
        basis = self._basis(magnitude, rank, 8000)

        def compress(part: slice) -> tuple[np.ndarray, np.ndarray]:
            atoms, norms = self._simulated(part, magnitude)
            atoms, kept = unit_rows(project(atoms, basis))
            return atoms, norms * kept

        atoms, norms = map(np.concatenate, zip(*in_threads(compress, len(self), _CHUNK_ATOMS), strict=True))
        return basis, build_tree(atoms), np.where(norms > 0, norms, np.inf)

    def _match_compressed(self, rows: np.ndarray, magnitude: bool) -> _Match:
        basis, tree, norms = self._compressed[magnitude]
        power, atom = tree.nearest(project(rows, basis))
        return power, atom, np.sqrt(power) / norms[atom]

    def _match_exactly(self, rows: np.ndarray, magnitude: bool) -> _Match:
        count, everyone = len(rows), np.arange(len(rows))
        best, best_atom, m0 = np.full(count, -1, np.float32), np.zeros(count, int), np.zeros(count)
        starts = np.random.default_rng(0).permutation(np.arange(0, len(self), _CHUNK_ATOMS))
        # A screen pays only for large jobs, and balanced signals have no small basis.
        large = len(starts) > 2 and min(rows.shape) >= 4 * _SCREEN_RANK
        screened = large and self.sequence.kind == "fisp" and not self.exhaustive
        if screened:
            ceiling = _screen(rows, self._basis(magnitude, _SCREEN_RANK, 500))
        all_tiles, lock = [] if screened else list(_tiles(rows, everyone)), threading.Lock()

        def match_chunk(wave: np.ndarray, to_beat: np.ndarray, which: slice) -> None:
            start = wave[which.start]
            atoms, norms = self._simulated(slice(start, start + _CHUNK_ATOMS), magnitude)
            voxels = np.flatnonzero(ceiling(atoms) >= to_beat) if screened else everyone
            if not len(voxels):
                return
            power, atom = _best(atoms, all_tiles or _tiles(rows, voxels))
            with lock:  # ties go to the first atom, whichever thread comes first
                wins = (power > best[voxels]) | ((power == best[voxels]) & (start < best_atom[voxels]))
                won, power, atom = voxels[wins], power[wins], atom[wins]
                best[won], best_atom[won] = power, start + atom
                m0[won] = np.sqrt(power) / np.where(norms > 0, norms, np.inf)[atom]

        # Shuffled chunks soon set a high bar. It rises only between waves, so threads can't sway the result.
        for wave in np.split(starts, 2 ** np.arange(1, 16) if screened else []):
            in_threads(partial(match_chunk, wave, best.copy()), len(wave), 1)
        return best, best_atom, m0


def _grid(axes: Maps) -> Maps:
    t1_ms, t2_ms, *others = axes.values()
    combinations = int(np.prod([float(len(axis)) for axis in others]))
    count = int(np.searchsorted(np.sort(t2_ms), t1_ms, side="right").sum()) * combinations
    if not count:
        raise ValueError("the grid is empty: every axis needs a value, and some T2 must be at most some T1")
    if count > MAX_ATOMS:
        raise ValueError(f"the grid has {count:,} atoms; the limit is {MAX_ATOMS:,}")
    # T2 changes slowest, so that a chunk's atoms need the same number of EPG orders.
    i2, i1 = np.nonzero(t2_ms[:, None] <= t1_ms)
    pair, *rest = (grid.ravel() for grid in np.meshgrid(np.arange(len(i1)), *others, indexing="ij"))
    return dict(zip(axes, [t1_ms[i1[pair]], t2_ms[i2[pair]], *rest], strict=True))


def _screen(rows: np.ndarray, basis: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a cheap function of some atoms that gives each row a ceiling on its |dᴴy|².

    The parts of d and y that lie outside the basis can add at most the product of their norms.
    """

    def split(unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = project(unit, basis)
        return inside, np.sqrt(np.maximum(1 - np.vecdot(inside, inside).real, 0) + _ROUNDING)

    inside, outside = split(rows)
    tiles = list(_tiles(inside, np.arange(len(rows))))

    def ceiling(atoms: np.ndarray) -> np.ndarray:
        atoms_inside, atoms_outside = split(atoms)
        return (np.sqrt(_best(atoms_inside, tiles)[0]) + atoms_outside.max() * outside) ** 2 + _ROUNDING

    return ceiling


def _tiles(rows: np.ndarray, voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield these rows with voxels along the last axis, where the search for the maximum vectorises."""
    for start in range(0, len(voxels), _TILE_VOXELS):
        yield np.ascontiguousarray(rows[voxels[start : start + _TILE_VOXELS]].T)


def _best(atoms: np.ndarray, tiles: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's largest |dᴴy|², and the atom that has it."""
    atoms = atoms.conj()
    powers, winners = zip(*(_peaks(_products(atoms, tile), tile.shape[1]) for tile in tiles), strict=True)
    return np.concatenate(powers), np.concatenate(winners)


def _products(atoms: np.ndarray, tile: np.ndarray) -> np.ndarray:
    """Return atoms @ tile as float32, with real and imaginary parts in turn where there are both."""
    if atoms.dtype.kind == "f":
        return atoms @ tile.view(np.float32)
    return (atoms @ tile).view(np.float32)


@kernel
def _peaks(products: np.ndarray, voxels: int) -> tuple[np.ndarray, np.ndarray]:
    best, best_atom = np.full(voxels, -1, np.float32), np.zeros(voxels, np.int32)
    power = np.empty(voxels, np.float32)
    for atom in range(len(products)):
        row = products[atom]
        if len(row) == voxels:
            for voxel in range(voxels):
                power[voxel] = row[voxel] * row[voxel]
        else:
            for voxel in range(voxels):
                power[voxel] = row[2 * voxel] * row[2 * voxel] + row[2 * voxel + 1] * row[2 * voxel + 1]
        for voxel in range(voxels):
            best_atom[voxel] = np.int32(atom) if power[voxel] > best[voxel] else best_atom[voxel]
            best[voxel] = max(power[voxel], best[voxel])
    return best, best_atom
