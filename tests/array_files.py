"""Write an array in each format that mrfnotes reads, without using mrfnotes."""

import h5py
import nibabel
import numpy as np
import scipy.io

FORMATS = ["nii", "nii.gz", "npy", "fortran.npy", "npz", "mat", "v73.mat", "cfl", "img"]


def save(path, array, affine=None, **others):
    """Save ``array`` in the format of the path's ending, with ``others`` beside it where there is room."""
    name = path.name
    if ".nii" in name:
        nibabel.Nifti1Image(array, np.eye(4) if affine is None else affine).to_filename(path)
    elif ".img" in name:
        nibabel.Nifti1Pair(array, np.eye(4) if affine is None else affine).to_filename(path)
    elif name.endswith(".npy"):
        np.save(path, np.asarray(array, order="F" if "fortran" in name else "C"))
    elif name.endswith(".npz"):
        np.savez_compressed(path, images=array, **others)
    elif name.endswith("v73.mat"):
        _save_v73(path, images=array, **others)
    elif name.endswith(".mat"):
        scipy.io.savemat(path, {"images": array} | others)
    else:
        sizes = [*array.shape, *[1] * 16][:16]
        path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, sizes))} \n# Creator\ntest\n")
        path.write_bytes(array.astype("<c8").tobytes("F"))
    return path


def _save_v73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            values = np.atleast_2d(array).T
            if np.iscomplexobj(values):
                values = np.rec.fromarrays([values.real, values.imag], names="real,imag")
            file.create_dataset(name, data=values, compression="gzip").attrs["MATLAB_class"] = b"double"
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
