"""The paper's time-synchronised data sets."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from mmsam_geo.errors import InputError
from mmsam_geo.frames import scans
from mmsam_geo.frames.dataset import Entry, Split
from mmsam_geo.frames.frame import Frame, labelled, shape_of
from mmsam_geo.frames.pictures import from_array, read_picture, reading

FREIBURG_COLUMNS = (150 / 960, 850 / 960)
"""The share of the width that the thermal camera sees."""
KITTI_SEQUENCES = {"train": (0, 1, 2, 3, 4, 5, 6, 7, 9, 10), "test": (8,)}
KITTI_CLASSES = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (13, 16, 20, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
}


def mfnet(folder: Path, split: Split) -> list[Entry]:
    """Names end in D by day and N by night. The mirrored copies that `train.txt` also lists are left out."""
    names = [name for name in (folder / f"{split}.txt").read_text(encoding="utf-8").split() if "flip" not in name]
    return [Entry(name, partial(_mfnet, folder, name), "night" if name.endswith("N") else "day") for name in names]


def _mfnet(folder: Path, name: str) -> Frame:
    image = _stored(folder / "images" / f"{name}.png")
    pixels = {"rgb": from_array(image[..., :3], "rgb"), "thermal": from_array(image[..., 3], "thermal")}
    return labelled(pixels, _stored(folder / "labels" / f"{name}.png"))


def freiburg(folder: Path, split: Split) -> list[Entry]:
    if split == "train":
        return [
            Entry(str(rgb), partial(_freiburg, rgb, _beside(rgb, "fl_ir_aligned"), _beside(rgb, "fl_rgb_labels")))
            # Only the day has labels, so it comes last, to be held out.
            for rgb in sorted(folder.glob("train/*/*/fl_rgb/fl_rgb_*.png"), key=_labelled_last)
            if _beside(rgb, "fl_ir_aligned").exists()  # The thermal camera dropped some frames.
        ]
    entries = []
    for time in ("day", "night"):
        patterns = "ImagesRGB/[!.]*_rgb.png", "ImagesIR/[!.]*_ir.png", "SegmentationClass/[!.]*.npy"
        columns = [sorted((folder / "test" / time).glob(pattern)) for pattern in patterns]
        if len(set(map(len, columns))) > 1:
            raise ValueError(f"test/{time} has unequal numbers of RGB, thermal and label files")
        entries += [Entry(str(files[0]), partial(_freiburg, *files), time) for files in zip(*columns, strict=True)]
    return entries


def _beside(rgb: Path, kind: str) -> Path:
    return rgb.parent.with_name(kind) / rgb.name.replace("fl_rgb", kind)


def _labelled_last(rgb: Path) -> tuple[bool, Path]:
    return _beside(rgb, "fl_rgb_labels").exists(), rgb


def _freiburg(rgb: Path, thermal: Path, labels: Path) -> Frame:
    def seen(image: np.ndarray) -> np.ndarray:
        return image[:, slice(*(round(share * image.shape[1]) for share in FREIBURG_COLUMNS))]

    pixels = {name: from_array(seen(_stored(path)), name) for name, path in (("rgb", rgb), ("thermal", thermal))}
    if not labels.exists():
        return Frame(pixels, np.empty((0, 4)))
    classes = np.load(labels) if labels.suffix == ".npy" else np.atleast_3d(_stored(labels))[..., 0]
    return labelled(pixels, seen(np.where(classes < 12, classes + 1, 0)))


def sun_rgbd(folder: Path, split: Split) -> list[Entry]:
    if not find_spec("h5py"):
        raise InputError('SUN RGB-D needs h5py. Run: pip install "mmsam-geo[sunrgbd]"')
    toolbox = folder / "SUNRGBDtoolbox"
    places = {_sun_place(path) for path in _matlab(toolbox / "traintestSUNRGBD" / "allsplit.mat", f"all{split}")}
    entries = []
    for index, record in enumerate(_matlab(toolbox / "Metadata" / "SUNRGBDMeta.mat", "SUNRGBDMeta")):
        if (place := _sun_place(record.rgbpath).parent.parent) in places:
            own = folder / "SUNRGBD" / place
            files = own / "image" / record.rgbname, own / "depth_bfx" / record.depthname
            entries.append(Entry(str(own), partial(_sun, *files, toolbox / "Metadata" / "SUNRGBD2Dseg.mat", index)))
    return entries


def _matlab(path: Path, name: str) -> np.ndarray:
    with path.open("rb") as file:
        try:
            return np.atleast_1d(loadmat(file, squeeze_me=True, struct_as_record=False)[name])
        except MatReadError as error:
            raise ValueError(f"{path.name} is damaged") from error


def _sun_place(path: str) -> PurePosixPath:
    """The toolbox's paths are those of its makers' machine."""
    return PurePosixPath(path.partition("/SUNRGBD/")[2])


def _sun(rgb: Path, depth: Path, labels: Path, index: int) -> Frame:
    import h5py

    with reading(labels), h5py.File(labels) as file:
        classes = file[file["SUNRGBD2Dseg"]["seglabel"][index, 0]][:].T
    stored = _stored(depth).astype(np.uint16)
    millimetres = (stored >> 3) | (stored << 13)
    return labelled({"rgb": read_picture(rgb, "rgb"), "depth": from_array(millimetres, "depth")}, classes)


def semantic_kitti(folder: Path, split: Split) -> list[Entry]:
    """The paper tests on the validation sequence, since the test sequences have no public labels."""
    sequences = folder / "dataset" / "sequences" if (folder / "dataset").is_dir() else folder / "sequences"
    return [
        Entry(str(scan), partial(_kitti, scan.parent.parent, scan.stem))
        for number in KITTI_SEQUENCES[split]
        for scan in sorted(sequences.glob(f"{number:02}/velodyne/[0-9]*.bin"))
    ]


def _kitti(sequence: Path, name: str) -> Frame:
    pixels = {"rgb": read_picture(sequence / "image_2" / f"{name}.png", "rgb")}
    scan, matrix = sequence / "velodyne" / f"{name}.bin", scans.read_calibration(sequence / "calib.txt")
    points, labels = scans.read_points(scan), np.fromfile(sequence / "labels" / f"{name}.label", "<u4")
    if len(labels) != len(points):
        raise ValueError(f"it has {len(points)} points, and {len(labels)} labels")
    seen = scans.project(points, matrix, shape_of(pixels), scan)
    instances, codes = np.divmod(labels[seen.points] * seen.pixels.valid, 2**16)
    classes = np.select([np.isin(codes, own) for own in KITTI_CLASSES.values()], range(1, len(KITTI_CLASSES) + 1))
    return labelled(pixels | {"scan": seen.pixels}, classes, instances, known=seen.hit & (codes > 1))


def _stored(path: Path) -> np.ndarray:
    """The numbers in the file: a fourth band is not transparency, and a palette is not applied."""
    with reading(path), Image.open(path) as image:
        return np.asarray(image)
