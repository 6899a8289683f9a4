"""Crops in which the sensors disagree, so that the gate learns which one to trust.

A sensor is *occluded* where cloud, shadow or a void hides the ground: there the others decide. Two sensors
*contradict* each other where a building went up or came down between their dates: there the newer decides.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from mmsam_geo.training import photometry
from mmsam_geo.training.crops import dilate, log_height
from mmsam_geo.training.look_alikes import with_hall, with_shed, with_sports_ground
from mmsam_geo.training.photometry import Random, factor, noise, smooth_noise
from mmsam_geo.training.samples import CropBatch, Sample
from mmsam_geo.training.shadows import under_a_low_sun

LEADING = ("rgb", "height")
"""Sensors whose shipped adapters have learnt from much real data."""
MAX_LEAN = 9
"""Pixels by which a roof in a photo may lie off its footprint."""


@dataclass(frozen=True)
class Augmentation:
    """The share of crops that get each treatment."""

    other_camera: float
    occluded: float
    changed: float
    lidar_like: float
    """Of crops with soft heights, those whose heights are made sheer. Half as many with none get invented ones."""
    enriched: float = 0.0
    """Those that get a sports ground, and those that get a low sun. A photo alone also gets sheds and halls."""


GENERAL = Augmentation(other_camera=0.85, occluded=0.14, changed=0.22, lidar_like=0.25, enriched=0.3)
LOCAL = Augmentation(other_camera=0, occluded=0.08, changed=0.15, lidar_like=0)
MASK_FREE = Augmentation(other_camera=0, occluded=0.15, changed=0, lidar_like=0)


@dataclass
class AugmentedCrop:
    """One crop. Tensors keep the batch axis of `CropBatch`."""

    images: dict[str, Tensor]
    valid: dict[str, Tensor]
    ids: Tensor
    """The buildings on the newest date."""
    separation: float
    newest: set[str]
    own_ids: dict[str, Tensor] = field(default_factory=dict)
    """For a sensor that shows other buildings, or shows them elsewhere, those that it shows."""
    distrust: dict[str, Tensor] = field(default_factory=dict)
    """By sensor, (1, 1, side, side) from 0 to 1: where the gate should give it no weight."""
    occluded: set[str] = field(default_factory=set)
    """Sensors that cannot be expected to outline a building alone."""
    invented: set[str] = field(default_factory=set)
    """Sensors that were made up for the gate's sake, from which nothing else should learn."""


def augment(crop: CropBatch, sample: Sample, shares: Augmentation, rng: Random, fusing: bool) -> AugmentedCrop:
    result = AugmentedCrop(dict(crop.images), dict(crop.valid), crop.ids, sample.separation, set())
    images, sheer = result.images, sample.lidar
    if shares.enriched and "rgb" in images and images.keys() <= set(LEADING):
        _enrich(result, shares.enriched, rng)
    if "height" in images and not sheer and rng.random() < shares.lidar_like:
        images["height"], sheer = photometry.as_lidar(images["height"], result.ids[:, None] > 0, rng), True
    elif list(images) == ["rgb"] and rng.random() < shares.lidar_like / 2:
        images["height"], sheer = photometry.invented_heights(images["rgb"], result.ids, rng), True
        result.valid["height"], result.invented = result.valid["rgb"], {"height"}
    first = next(iter(images))
    result.newest = (
        {first} if rng.random() < 0.55 else {s for s in images if s != first or rng.random() < 0.3} or {first}
    )
    paired, chance = fusing and set(LEADING) <= images.keys(), rng.random()
    if paired and chance < shares.changed:
        _change(result, rng)
    for sensor in images:
        images[sensor] = _restyled(sensor, images[sensor], sheer, rng.random() < shares.other_camera, rng)
    if fusing and len(images) > 1 and chance > 1 - shares.occluded * (1 if paired else 2.5):
        _occlude(result, "rgb" if "rgb" in images and rng.random() < 0.75 else str(rng.choice(list(images))), rng)
    if paired and sheer and shares.lidar_like and rng.random() < 0.5:
        _lean(result, rng)
    if shares.lidar_like and first in LEADING:
        _doubt_the_lesser(result, rng)
    result.images = {sensor: image * result.valid[sensor] for sensor, image in images.items()}
    return result


def _enrich(crop: AugmentedCrop, share: float, rng: Random) -> None:
    images = crop.images
    if rng.random() < share:
        images["rgb"], covered = with_sports_ground(images["rgb"], crop.ids, rng)
        if "height" in images:
            images["height"] = images["height"] * ~covered
        crop.ids = torch.where(covered, crop.ids.clamp(max=0), crop.ids)
    if rng.random() < share:
        images["rgb"] = under_a_low_sun(images["rgb"], crop.ids, rng)
    for paint in (with_hall, with_shed, with_shed, with_shed) if len(images) == 1 else ():
        if rng.random() < (share / 2 if paint is with_hall else share):
            images["rgb"], crop.ids = paint(images["rgb"], crop.ids, rng)


def _restyled(sensor: str, image: Tensor, sheer: bool, strongly: bool, rng: Random) -> Tensor:
    if sensor == "rgb":
        return photometry.rephotographed(image, rng) if strongly else photometry.relit(image, rng, 0.3)
    if sensor == "height":
        return (photometry.resurveyed(image, rng) if strongly and sheer else image) * factor(rng, 0.08)
    return photometry.other_instrument(sensor, image, rng) if strongly else photometry.restretched(image, rng)


def _change(crop: AugmentedCrop, rng: Random) -> None:
    """Make some buildings stand in only the photo, and others in only the heights. On one date, the heights decide."""
    ids, photo, height = crop.ids, crop.images["rgb"], crop.images["height"]
    count, reach = int(ids.max()) + 2, int(rng.integers(2, 7))
    fates = torch.from_numpy(rng.choice(4, count, p=rng.dirichlet([3, 1, 0.6, 1])))[ids.long()] * (ids > 0)

    def around(chosen: Tensor, others: Tensor) -> Tensor:
        return ((dilate(chosen.float(), reach) > 0) & (chosen | (others <= 0)))[:, None]

    unbuilt, cleared = around(fates == 1, ids), around(fates == 2, ids)
    open_ground = (dilate((ids != 0).float(), 8) == 0) & (height[:, 0] < log_height(1.5))
    # A turned copy of some roofs, of which those that land on open ground are kept.
    copies = (ids * (fates == 3)).flip(1, 2).long()
    misplaced = torch.bincount(copies[~open_ground], minlength=count) > 0.15 * torch.bincount(
        copies.flatten(), None, count
    )
    copies = copies * ~misplaced[copies] * (ids == 0)
    added = around(copies > 0, torch.maximum(ids, ids.flip(1, 2)))

    flat = (0.02 * smooth_noise(rng, ids.shape[-1] // 4, ids.shape[-1])).clamp(min=0)
    crop.images["height"] = torch.where(added, height.flip(2, 3), torch.where(unbuilt, flat, height))
    crop.images["rgb"] = torch.where(cleared, _bare_ground(photo, open_ground, rng), photo)
    in_heights = torch.where(copies > 0, copies + count, ids * (fates != 1)).short()
    crop.own_ids = dict.fromkeys(crop.images, ids) | {"rgb": ids * (fates != 2), "height": in_heights}
    newer, older = ("height", "rgb") if "height" in crop.newest or "rgb" not in crop.newest else ("rgb", "height")
    crop.newest.add(newer)
    crop.ids, crop.distrust[older] = crop.own_ids[newer], (unbuilt | cleared | added).float()


def _bare_ground(photo: Tensor, open_ground: Tensor, rng: Random) -> Tensor:
    """A picture with no building in it, from the crop's own open ground."""
    pixels = photo[0, :, ::4, ::4][:, open_ground[0, ::4, ::4]]
    colour = pixels.median(1).values if pixels.shape[1] else torch.full((3,), 0.45)
    side = photo.shape[-1]
    grain = rng.uniform(0, 0.1) * smooth_noise(rng, side // 8, side) + rng.uniform(0, 0.06) * noise(rng, side, side)
    ground = colour[:, None, None] * factor(rng, 0.12) * (1 + grain)
    for _ in range(rng.integers(4)):
        shift = rng.integers(side, size=2).tolist()
        ground = torch.where(open_ground.roll(shift, (1, 2))[:, None], photo.roll(shift, (2, 3)), ground)
    return ground


def _occlude(crop: AugmentedCrop, sensor: str, rng: Random) -> None:
    image, side = crop.images[sensor], crop.ids.shape[-1]
    shape = smooth_noise(rng, 3, side, "bicubic") + 0.2 * smooth_noise(rng, 12, side) + rng.uniform(-0.3, 2)
    cover = torch.sigmoid(shape * rng.uniform(3, 30))
    kind = rng.choice(["cloud", "shadow", "void"], p=[0.55, 0.35, 0.1] if sensor in ("rgb", "hsi") else [0, 0, 1])
    if kind == "void":
        crop.valid[sensor] = crop.valid[sensor] * (cover < 0.5)
    else:
        billows = rng.uniform(0, 0.06) * smooth_noise(rng, int(rng.integers(4, 40)), side)
        cloud = rng.uniform(0.55, 1.05) + billows + rng.uniform(0, 0.04) * image
        shadow = image * rng.uniform(0, 0.06) + rng.uniform(0, 0.05) * (1 + 3 * billows)
        crop.images[sensor] = image.lerp(cloud if kind == "cloud" else shadow, cover).clamp(0, 1)
    crop.distrust[sensor] = (cover > 0.9).float()
    crop.occluded.add(sensor)


def _lean(crop: AugmentedCrop, rng: Random) -> None:
    """Move the photo off the footprints, which stay at the heights."""
    shift = (rng.uniform(-1, 1, 2) * rng.uniform(2, MAX_LEAN)).round().astype(int).tolist()
    crop.own_ids["rgb"] = crop.own_ids.get("rgb", crop.ids).roll(shift, (1, 2))
    crop.images["rgb"], crop.valid["rgb"] = (layer["rgb"].roll(shift, (2, 3)) for layer in (crop.images, crop.valid))


def _doubt_the_lesser(crop: AugmentedCrop, rng: Random) -> None:
    """Beside a clear photo or heights, a sensor that has seen little real data must not count. At times it is wrong."""
    seen = [crop.valid[s] * (1 - crop.distrust.get(s, 0)) for s in LEADING if s in crop.images]
    clear = torch.stack(seen).amax(0)
    for sensor in crop.images.keys() - LEADING:
        crop.distrust[sensor] = torch.maximum(0.5 * clear, crop.distrust.get(sensor, 0 * clear))
        if not crop.occluded and rng.random() < 0.15:
            crop.images[sensor] = crop.images[sensor].roll(rng.integers(-40, 41, 2).tolist(), (2, 3))
            crop.invented.add(sensor)
