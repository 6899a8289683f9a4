"""With the western half of beziers-centre's photo hidden, scores on the buildings there:  clouds.py DATA MODEL..."""

import logging
import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
from scipy.ndimage import zoom

import mmsam_geo
from mmsam_geo.evaluation import score_layer

COVERS = {
    "cloud": lambda photo, swirl: 0.03 * photo + 235 + 4 * swirl,
    "grey cloud": lambda photo, swirl: 0.03 * photo + 195 + 8 * swirl,
    "deep shadow": lambda photo, swirl: 0.05 * photo,
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    scene = Path(sys.argv[1]) / "scenes" / "beziers-centre"
    with rasterio.open(scene / "rgb.tif") as file:
        photo, middle = file.read(), (file.bounds.left + file.bounds.right) / 2
        layout = {"width": file.width, "height": file.height, "crs": file.crs, "transform": file.transform}
    truth = gpd.read_file(scene / "buildings.gpkg")
    truth, half = truth[truth.bounds.maxx < middle], photo.shape[2] // 2
    swirl = zoom(np.random.default_rng(0).normal(size=(32, 16)), (photo.shape[1] / 32, half / 16), order=1)
    with tempfile.TemporaryDirectory() as folder:
        cases = {"height alone": {"height": scene / "height.tif"}}
        for name, cover in COVERS.items():
            cases[name] = {"rgb": Path(folder, f"{name}.tif"), "height": scene / "height.tif"}
            with rasterio.open(cases[name]["rgb"], "w", count=3, dtype="uint8", **layout) as file:
                file.write(np.concatenate([cover(photo[..., :half], swirl).clip(0, 255), photo[..., half:]], 2))
        for model in sys.argv[2:]:
            for name, sources in cases.items():
                found = mmsam_geo.segment_tiles(sources, truth, model=model)
                print(f"{model}, {name}: {score_layer(found, truth).building_iou:.1f}", flush=True)
