"""Each data set in miniature, in the layout of its own download. Every view has one bright object, at BOX."""

import json

import h5py
import laspy
import numpy as np
import rasterio
import shapely
from affine import Affine
from PIL import Image
from scipy.io import savemat

HEIGHT, WIDTH = 48, 64
BOX = (20, 12, 44, 36)
OBJECT = np.zeros((HEIGHT, WIDTH), bool)
OBJECT[BOX[1] : BOX[3], BOX[0] : BOX[2]] = True
COLOURS = np.where(OBJECT[..., None], [230, 60, 40], [30, 90, 50]).astype(np.uint8)
FOCAL = 50
CALIBRATION = f"P2: {FOCAL} 0 32 0 0 {FOCAL} 24 0 0 0 1 0\nTr: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def picture(path, array):
    Image.fromarray(array).save(made(path))


def raster(path, bands, metres=1.0, west=500_000, driver="GTiff"):
    bands = bands.reshape(-1, *bands.shape[-2:])
    place = {"crs": "EPSG:32631", "transform": Affine(metres, 0, west, 0, -metres, 5_700_000)}
    with rasterio.open(made(path), "w", driver, *bands.shape[:0:-1], len(bands), dtype=bands.dtype, **place) as file:
        file.write(bands)


def either(inside, outside, dtype=np.uint8):
    return np.where(OBJECT, inside, outside).astype(dtype)


def mfnet(folder):
    splits = {"train": ["00001D", "00002N", "00003D"], "test": ["01001D", "01002N"]}
    for split, names in splits.items():
        made(folder / f"{split}.txt").write_text("\n".join([*names, *["00001D_flip"] * (split == "train")]) + "\n")
        for name in names:
            picture(folder / "images" / f"{name}.png", np.dstack([COLOURS, either(200, 0)]))
            picture(folder / "labels" / f"{name}.png", either(2 if name.endswith("N") else 1, 0))


def freiburgthermal(folder):
    heat, labels = either(24000, 22000, np.uint16), either(10, 12)
    for time in ("day", "night"):
        drive, test = folder / "train" / f"seq_00_{time}" / "00", folder / "test" / time
        kinds = {"fl_rgb": COLOURS, "fl_ir_aligned": heat} | ({"fl_rgb_labels": labels} if time == "day" else {})
        for kind, array in kinds.items():
            picture(drive / kind / f"{kind}_1570722156_952177040.png", array)
        picture(test / "ImagesRGB" / "1_rgb.png", COLOURS)
        picture(test / "ImagesIR" / "1_ir.png", heat)
        np.save(made(test / "SegmentationClass" / "1_rgb.npy"), labels)


def sunrgbd(folder):
    places = ["kv2/kinect2data/a", "kv1/NYUdata/NYU0001", "xtion/sun3ddata/b/c"]
    theirs, toolbox = [f"/n/fs/sun3d/data/SUNRGBD/{place}" for place in places], folder / "SUNRGBDtoolbox"
    records = [(f"{place}/image/1.png", "1.png", "2.png") for place in theirs]
    meta = np.array(records, [(name, object) for name in ("rgbpath", "rgbname", "depthname")])
    savemat(made(toolbox / "Metadata" / "SUNRGBDMeta.mat"), {"SUNRGBDMeta": meta})
    splits = {"alltrain": np.array([theirs[0], theirs[2] + "/"], object), "alltest": np.array([theirs[1]], object)}
    savemat(made(toolbox / "traintestSUNRGBD" / "allsplit.mat"), splits)
    with h5py.File(toolbox / "Metadata" / "SUNRGBD2Dseg.mat", "w") as file:
        labels = [[file.create_dataset(f"#refs#/{n}", data=either(n + 4, 0, float).T).ref] for n in range(3)]
        file.create_dataset("SUNRGBD2Dseg/seglabel", data=labels, dtype=h5py.ref_dtype)
    for place in places:
        picture(folder / "SUNRGBD" / place / "image" / "1.png", COLOURS)
        # 1.5 m and 9 m, with their bits turned left by three.
        picture(folder / "SUNRGBD" / place / "depth_bfx" / "2.png", either(1500 * 8, 9000 * 8 - 65535, np.uint16))


def scan():
    """A point on every second row of pixels, 5 m away on the object and 20 m elsewhere, and whether it is on it."""
    rows, columns = np.mgrid[0:HEIGHT:2, 0:WIDTH].reshape(2, -1)
    x = np.where(on_object := OBJECT[rows, columns], 5, 20)
    return np.stack([x, (32 - columns) * x / FOCAL, (24 - rows) * x / FOCAL, x / 40], 1).astype("<f4"), on_object


def semantickitti(folder):
    points, on_object = scan()
    for number in ("00", "08", "10", "11"):
        sequence = folder / "dataset" / "sequences" / number
        picture(sequence / "image_2" / "000000.png", COLOURS)
        (sequence / "calib.txt").write_text(CALIBRATION)
        points.tofile(made(sequence / "velodyne" / "000000.bin"))
        np.where(on_object, 7 << 16 | 254, 40).astype("<u4").tofile(made(sequence / "labels" / "000000.label"))


def potsdam(folder):
    for row, column in ((2, 10), (6, 7), (6, 10)):
        top, labels = f"top_potsdam_{row}_{column}", np.stack([either(0, 0), either(0, 255), either(255, 255)])
        raster(folder / "2_Ortho_RGB" / f"{top}_RGB.tif", np.tile(COLOURS.transpose(2, 0, 1), (3, 3)))
        raster(folder / "5_Labels_all" / f"{top}_label.tif", np.tile(labels, (3, 3)))
        raster(folder / "1_DSM" / f"dsm_potsdam_{row:02}_{column:02}.tif", np.tile(either(44, 35, "f4"), (3, 3)))


def dfc2023(folder):
    names = [f"SV_{city}_1.0_2.0.tif" for city in ("Berlin", "Suzhou", "Copenhagen", "Rio")]
    ring = shapely.get_coordinates(shapely.box(*BOX)).ravel().tolist()
    coco = {
        "images": [{"file_name": name, "id": n} for n, name in enumerate(names)],
        "annotations": [{"image_id": n, "category_id": 3, "segmentation": [ring]} for n in range(len(names))],
    }
    made(folder / "roof_fine_train.json").write_text(json.dumps(coco))
    for name in names:
        raster(folder / "train" / "rgb" / name, COLOURS.transpose(2, 0, 1))
        raster(folder / "train" / "sar" / name, either(2, 0.1, "f4"))


def dfc2018(folder):
    """The first tile of the south row, for training, and its third, for testing. The survey is void elsewhere."""
    folder, survey = folder / "2018IEEE_Contest" / "Phase2", np.zeros((6, 21), bool)
    survey[3:, [0, 1, 2, 6, 7, 8]] = True
    cube = np.kron(survey, either(900, 100, "u2")[::4, ::4]) * np.arange(1, 51, dtype="u2")[:, None, None]
    raster(folder / "FullHSIDataset" / "20170218_UH_CASI_S4_NAD83.pix", cube, driver="ENVI")
    for n in (1, 2, 3):
        intensity = np.kron(survey, either(50 * n, n, "f4"))
        path = folder / "Lidar GeoTiff Rasters" / f"Intensity_C{n}" / f"UH17_GI{n}F051.tif"
        raster(path, np.where(intensity > 0, intensity, np.finfo("f4").max))
    picture(
        folder / "TrainingGT" / "test_gt_mask_ori_scale.png",
        np.kron(np.tile([[9] * 3 + [0] * 3], (3, 1)), OBJECT).astype("u1"),
    )
    rows, columns = np.indices((402, 398)).reshape(2, -1)  # a ninth of the tile, in half metres
    on_object = OBJECT[rows * HEIGHT // 402, columns * WIDTH // 398]
    for east in (271460, 272652):
        rgb = np.tile(COLOURS.transpose(2, 0, 1), (3, 3))
        raster(folder / "Final RGB HR Imagery" / f"UH_NAD83_{east}_3289689.tif", rgb)
        cloud = laspy.create()
        cloud.x, cloud.y, cloud.z = east + (columns + 0.5) / 2, 3289689 + 601 - (rows + 0.5) / 2, on_object * 9.0 - 16
        cloud.classification = np.where(on_object & (east == 271460), 6, 2)
        cloud.write(made(folder / "Lidar Point Cloud Tiles" / "C123" / f"{east}_3289689.las"))


def spacenet6(folder):
    root = folder / "SN6_buildings" / "train" / "train" / "AOI_11_Rotterdam"
    roof = shapely.box(500_000 + BOX[0], 5_700_000 - BOX[3], 500_000 + BOX[2], 5_700_000 - BOX[1])
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32631"}}
    feature = {"type": "Feature", "properties": {}, "geometry": roof.__geo_interface__}
    for tile in range(5):
        raster(root / "PS-RGB" / f"SN6_PS-RGB_tile_{tile}.tif", COLOURS.transpose(2, 0, 1))
        raster(
            root / "SAR-Intensity" / f"SN6_SAR_tile_{tile}.tif", np.stack([either(40, n + 1, "f4") for n in range(4)])
        )
        layer = {"type": "FeatureCollection", "crs": crs, "features": [feature]}
        made(root / "geojson_buildings" / f"SN6_Buildings_tile_{tile}.geojson").write_text(json.dumps(layer))


def mdas(folder):
    spectra = either(9, 1, "i2")[::2, ::2] * np.arange(1, 369, dtype="i2")[:, None, None]
    layers = {
        "3K_RGB": (np.dstack([COLOURS, either(255, 255)]).transpose(2, 0, 1), 1),
        "3K_DSM": (either(510, 500, "f4"), 1),
        "HySpex": (spectra, 2),
        "osm_buildings": (either(1, 0)[::2, ::2], 2),
    }
    for n in (1, 2, 3):
        for name, (bands, metres) in layers.items():
            path = folder / "Augsburg_data_4_publication" / f"sub_area_{n}" / f"{name}_sub_area{n}.tif"
            raster(path, bands, metres, 500_000 + 1000 * n)
