"""Map a real scan of a relaxometry phantom, and compare it with its authors' results and the reference.

    MRFNOTES_PUBLIC_DATA=FOLDER python benchmarks/phantom_scan.py [--models defaults] [--out DIR]

FOLDER/phantom-scan holds VUMC_MRF_500_TE3.3_FSC.mp4, MRF_500.csv and ROI_values_T{1,2}_mean.csv from
github.com/welcheb/Hamburg_MRF_workshop_VUMC_results (MIT licence). The scan is published as an 8-bit
video of magnitudes. Spheres 1 and 10-14 are clipped in it, so spheres 2-9 are judged.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pandas as pd

import mrfnotes as mrf

SCAN = "VUMC_MRF_500_TE3.3_FSC"
#: Row and column of spheres 2-9, counted from 1 as the authors do.
CENTRES = [(83, 152), (67, 125), (71, 93), (92, 71), (122, 64), (150, 76), (166, 103), (163, 134)]
RADIUS = 7
SEQUENCE = """
kind = "fisp"
ti_ms = 15
tr_ms = 15
te_ms = 3.3
flip_deg = { file = "MRF_500.csv", column = 1, scale = 60 }
"""
#: Lines for the sequence file, and further unknowns. The authors give no efficiency, and say of the pulse
#: only that its time-bandwidth product is high, so these are typical values. None is fitted to the reference.
MODELS = {
    "defaults": ("", {}),
    "B1 unknown": ("", {"b1": (0.5, 1.5)}),
    "efficiency 0.95": ("inversion_efficiency = 0.95", {}),
    "slice profile": ("slice_profile = { time_bandwidth = 8 }", {}),
    "slice profile, B1 unknown": ("slice_profile = { time_bandwidth = 8 }", {"b1": (0.5, 1.5)}),
}


def decode(video):
    """Return the series as (rows, columns, frames), in the authors' orientation."""
    frames = imageio_ffmpeg.read_frames(str(video), pix_fmt="gray", bits_per_pixel=8)
    width, height = next(frames)["size"]
    series = np.array([np.frombuffer(frame, np.uint8).reshape(height, width) for frame in frames])
    return series[:, ::-1, ::-1].transpose(2, 1, 0)


def map_spheres(public, folder, model, effort=1.0, whole_image=False):
    """Return a row for each sphere: its means over valid voxels, and the share of those."""
    series = decode(public / f"{SCAN}.mp4")
    rows, columns = np.indices(series.shape[:2]) + 1
    spheres = [np.hypot(rows - row, columns - column) <= RADIUS for row, column in CENTRES]
    np.save(folder / "series.npy", series)
    np.save(folder / "spheres.npy", np.any(spheres, axis=0))
    lines, unknown = MODELS[model]
    (folder / "MRF_500.csv").write_bytes((public / "MRF_500.csv").read_bytes())
    (folder / "scan.toml").write_text(SEQUENCE + lines)
    maps = mrf.map_scan(
        folder / "series.npy",
        folder / "scan.toml",
        folder / "maps",
        mask=None if whole_image else folder / "spheres.npy",  # A mask only saves time.
        unknown=unknown,
        subject=f"model{list(MODELS).index(model)}",
        overwrite=True,
        effort=effort,
    ).maps
    names = ("t1_ms", "t2_ms", "valid", "misfit")
    means = [{name: np.nanmean(maps[name][sphere]) for name in names} for sphere in spheres]
    return pd.DataFrame(means, index=range(2, 10), dtype=float)


def published(public, row):
    """Return T1 and T2 of spheres 2-9 from one row of the authors' tables."""
    tables = {f"t{n}_ms": pd.read_csv(public / f"ROI_values_T{n}_mean.csv", index_col=0) for n in (1, 2)}
    return pd.DataFrame(
        {name: table.loc[row].to_numpy()[1:9] for name, table in tables.items()}, range(2, 10)
    )


def mean_error_percent(values, reference):
    return 100 * (values[list(reference)] / reference - 1).abs().mean(skipna=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="MODEL")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--out", type=Path, help="keep the inputs and maps in this folder")
    args = parser.parse_args()
    if not os.environ.get("MRFNOTES_PUBLIC_DATA"):
        sys.exit("MRFNOTES_PUBLIC_DATA is not set")
    public = Path(os.environ["MRFNOTES_PUBLIC_DATA"]) / "phantom-scan"
    reference, authors = published(public, "TRUTH"), published(public, SCAN)
    summary = {"the authors": [np.nan] * 4 + [*mean_error_percent(authors, reference)]}
    with tempfile.TemporaryDirectory() as temporary:
        (folder := args.out or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for model in args.models:
            ours = map_spheres(public, folder, model, args.effort, whole_image=model == "defaults")
            sides = {"reference": reference, "authors": authors, model: ours}
            print(pd.concat(sides, axis=1).round(2).to_string(), end="\n\n", flush=True)
            errors = [*mean_error_percent(ours, authors), *mean_error_percent(ours, reference)]
            summary[model] = [100 * ours["valid"].mean(), 100 * ours["misfit"].mean(), *errors]
    columns = ["valid", "misfit", "T1 off authors", "T2 off authors", "T1 off reference", "T2 off reference"]
    print("In per cent:", pd.DataFrame(summary, columns).T.round(1).to_string(), sep="\n")


if __name__ == "__main__":
    main()
