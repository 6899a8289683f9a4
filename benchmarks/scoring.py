"""How the time to score a layer grows with its buildings: python benchmarks/scoring.py"""

import time

import geopandas as gpd
import numpy as np
import shapely

from mmsam_geo.evaluation import score_layer


def houses(count, seed):
    """Synthetic 10 m squares, 14 m apart, each moved at random so that some overlap."""
    corners = np.array(np.divmod(np.arange(count), int(count**0.5))) * 14.0 + [[500_000], [5_000_000]]
    corners += np.random.default_rng(seed).normal(0, 1, corners.shape)
    return gpd.GeoDataFrame({"building_id": range(count)}, geometry=shapely.box(*corners, *corners + 10), crs=32631)


for count in (10_000, 100_000):
    layers, began = (houses(count, 1), houses(count, 2)), time.process_time()
    score_layer(*layers)
    print(f"{count:7,} buildings: {time.process_time() - began:.1f} CPU seconds", flush=True)
