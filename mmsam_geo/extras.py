"""The optional installs, and the message that names the missing one."""

from importlib.util import find_spec

from mmsam_geo.errors import InputError

_TORCH = ("torch", "transformers")
MODULES = {
    "train": _TORCH,
    "gpu": _TORCH,
    "sam2": _TORCH,
    "sam1": ("torch", "segment_anything", "torchvision"),
    "dask": ("distributed",),
    "parquet": ("pyarrow",),
    "sunrgbd": ("h5py",),
    "torchgeo": ("torchgeo",),
    "xarray": ("xarray", "dask"),
}
"""By extra of pyproject.toml, the modules that show that it is installed."""


def is_installed(extra: str) -> bool:
    return all(map(find_spec, MODULES[extra]))


def pip_line(extra: str) -> str:
    """The QGIS plugin finds this text in a message, and offers to install the extra."""
    return f'pip install "mmsam-geo[{extra}]"'


def require(extra: str, need: str) -> None:
    """Refuse to go on without an extra. `need` is what needs it, such as "Training"."""
    if missing := [module for module in MODULES[extra] if not find_spec(module)]:
        raise InputError(f"{need} needs {' and '.join(missing)}. Run: {pip_line(extra)}")
