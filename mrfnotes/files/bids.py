"""Maps written as a BIDS derivative folder."""

import gzip
import json
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np

from ..resources import write_atomically


class _Kind(NamedTuple):
    name: str  # below the subject's folder; {} stands for the scan's entities
    factor: float  # from our unit to the file's
    units: str | None
    description: str


_PARAMETERS = {
    "t1_ms": _Kind("anat/{}_T1map", 1e-3, "s", "Longitudinal relaxation time."),
    "t2_ms": _Kind("anat/{}_T2map", 1e-3, "s", "Transverse relaxation time."),
    "b1": _Kind("fmap/{}_TB1map", 100, "percent", "Flip angle over its nominal value."),
    "b0_hz": _Kind("fmap/{}_fieldmap", 1, "Hz", "Off-resonance. Its sign follows the data's convention."),
    "inversion_efficiency": _Kind("other/{}_efficiency", 1, "ratio", "Efficiency of the inversion."),
    "diffusion_um2_per_ms": _Kind("other/{}_diffusivity", 1e-3, "mm^2/s", "Diffusivity along the spoiler."),
}
_SD = "Standard deviation from noise alone. It leaves out errors of the model."
_IMAGES = {
    **_PARAMETERS,
    "m0": _Kind("anat/{}_M0map", 1, "arbitrary", "Equilibrium magnetisation times the coils' sensitivity."),
    "magnitude": _Kind("fmap/{}_magnitude", 1, "arbitrary", "Mean magnitude of the series."),
    **{
        f"{name}_sd": kind._replace(name=kind.name.format("{}_desc-sd"), description=_SD)
        for name, kind in _PARAMETERS.items()
    },
    "valid": _Kind("anat/{}_desc-valid_mask", 1, None, "1 where the model fits. The maps are NaN elsewhere."),
}
_EXTRAS = {"overview": "figures/{}_overview.png", "estimator": "estimator/{}_estimator.npz"}
_IGNORED = "estimator\nfigures\nother\n"  # what BIDS has no name for


@dataclass(frozen=True)
class Derivative:
    """The place of one scan's results in a folder that may hold other scans' too."""

    root: Path
    entities: tuple[str, ...]  # such as ("sub-01", "ses-2", "run-1")

    @classmethod
    def for_scan(cls, root: str | Path, series: Path, subject: str | None = None) -> Derivative:
        """Name the results after the series. Without a subject label, its file name becomes one."""
        stem = series.name.split(".")[0]
        labels = dict(re.findall(r"(?:^|_)(sub|ses|acq|ce|rec|run)-([A-Za-z0-9]+)(?=_|$)", stem))
        if subject is not None:
            labels["sub"] = subject.removeprefix("sub-")
            if not re.fullmatch("[A-Za-z0-9]+", labels["sub"]):
                raise ValueError(f"a subject label has only letters and digits, unlike {subject!r}")
        labels.setdefault("sub", re.sub("[^A-Za-z0-9]", "", stem)[:60] or "unknown")
        order = ("sub", "ses", "acq", "ce", "rec", "run")
        return cls(Path(root).expanduser(), tuple(f"{key}-{labels[key]}" for key in order if key in labels))

    @property
    def scratch(self) -> Path:
        """The nearest folder that exists. It is on a disk, unlike some systems' temporary folder."""
        return next(folder for folder in (self.root, *self.root.absolute().parents) if folder.exists())

    def check_free(self, overwrite: bool) -> None:
        """Refuse a place that can't be written, is another dataset, or holds this scan's results."""
        try:
            tempfile.TemporaryFile(dir=self.scratch).close()
        except OSError as error:
            raise ValueError(f"{self.root}: can't write to {self.scratch} ({error.strerror})") from error
        description = self.root / "dataset_description.json"
        if description.exists() and b'"mrfnotes"' not in description.read_bytes():
            raise ValueError(
                f"{self.root} is another BIDS dataset. Write to {self.root / 'derivatives/mrfnotes'}"
            )
        if not overwrite and (found := [path for path in self._every_file() if path.exists()]):
            raise ValueError(f"{found[0]} exists. Pass --overwrite to replace this scan's results")

    def write(
        self,
        maps: Mapping[str, np.ndarray],
        header: Any,
        sidecar: Mapping[str, Any],
        extras: Mapping[str, Callable[[Path], Any]],
        inputs: list[Path],
    ) -> dict[str, Path]:
        """Write maps with the geometry of a NIfTI ``header``, and call each of ``extras`` with its path.

        Nothing gets its real name until everything is written. Then the results of an earlier run go,
        unless they are among this run's ``inputs``.
        """
        files = {name: self._path(_IMAGES[name].name + ".nii.gz") for name in _IMAGES if name in maps}
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=self.root) as folder:

            def staged(path: Path) -> Path:  # If the process is killed, what is left doesn't look like a map.
                return Path(folder, f"{path.name}.part")

            for name, path in files.items():
                kind = _IMAGES[name]
                with gzip.GzipFile(staged(path), "wb", compresslevel=1, mtime=0) as stream:
                    _image(maps[name], kind.factor, header).to_stream(stream)
                unit = {"Units": kind.units} if kind.units else {"Type": "ROI"}
                _write_json(staged(_sidecar(path)), {"Description": kind.description, **unit, **sidecar})
            for name, save in extras.items():
                files[name] = self._path(_EXTRAS[name])
                save(staged(files[name]))
            self._describe_dataset()
            kept = {path.resolve() for given in inputs for path in (given, _sidecar(given))}
            for path in self._every_file():
                if staged(path).exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    staged(path).replace(path)
                elif path.resolve() not in kept:
                    path.unlink(missing_ok=True)
        return files

    def _path(self, pattern: str) -> Path:
        folders = [entity for entity in self.entities if entity.startswith(("sub-", "ses-"))]
        return self.root.joinpath(*folders, pattern.format("_".join(self.entities)))

    def _every_file(self) -> list[Path]:
        names = [kind.name + ending for kind in _IMAGES.values() for ending in (".nii.gz", ".json")]
        return [self._path(name) for name in (*names, *_EXTRAS.values())]

    def _describe_dataset(self) -> None:
        """Write the folder's own two files, unless they are there: their owner may have added to them."""
        if not (self.root / ".bidsignore").exists():
            (self.root / ".bidsignore").write_text(_IGNORED, encoding="utf-8")
        if not (path := self.root / "dataset_description.json").exists():
            tool = {"Name": "mrfnotes", "Version": version("mrfnotes")}
            about = {"Name": "MR fingerprinting maps", "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
            with write_atomically(path) as temporary:
                _write_json(temporary, about | {"GeneratedBy": [tool]})


def _sidecar(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _image(values: np.ndarray, factor: float, header: Any) -> nibabel.Nifti1Image:
    data = values.astype(np.uint8) if values.dtype == bool else values * np.float32(factor)
    # NIfTI-1 counts each axis in 16 bits, too few for a list of voxels.
    kind = nibabel.Nifti1Image if max(data.shape) < 2**15 else nibabel.Nifti2Image
    image = kind(data, np.eye(4) if header is None else header.get_best_affine())
    image.header.set_xyzt_units("mm")
    if header is not None and (header["qform_code"] or header["sform_code"]):
        image.set_qform(*header.get_qform(coded=True))
        image.set_sform(*header.get_sform(coded=True))
        image.header.set_xyzt_units(header.get_xyzt_units()[0])
    return image
