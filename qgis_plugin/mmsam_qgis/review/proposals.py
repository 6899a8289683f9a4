"""The queue of proposals for one layer, kept in a GeoPackage in the user's QGIS profile."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsCategorizedSymbolRenderer,
    QgsFeature,
    QgsFillSymbol,
    QgsGeometry,
    QgsProject,
    QgsRectangle,
    QgsRendererCategory,
    QgsVectorFileWriter,
    QgsVectorLayer,
)

from ..mapping.attributes import MEASURED
from ..mapping.draft import Building
from ..mapping.geometry import footprints, geometry_in, iou, polygons
from ..mapping.sensors import GENERATED
from ..messages import UserError

NEW, CHANGED, REDRAWN, NOT_FOUND = "new", "changed", "redrawn", "not found"
COLOURS = {NEW: "#7dff6b", CHANGED: "#ff5cf0", REDRAWN: "#a98bff", NOT_FOUND: "#ff2d55"}
# An accepted proposal is UNSAVED until the layer's edits are saved. If they never are, it is OPEN again.
OPEN, UNSAVED, ACCEPTED, REJECTED = "open", "unsaved", "accepted", "rejected"
_COLUMNS = ("change", "note", "state", "old_wkt", "attributes")
_KEY = "mmsam_qgis/proposals"  # The custom property of a layer that names its queue.


@dataclass
class Proposal:
    """In the CRS of the layer that it is for."""

    change: str
    score: float  # How sure the model is, from 0 to 1.
    building: Building  # For NOT_FOUND, the old outline.
    old: QgsGeometry | None = None  # The outline that it replaces or deletes.
    note: str = ""
    key: int = -1

    def old_feature(self, layer: QgsVectorLayer) -> int | None:
        """Found by its outline, because feature ids change when a layer is saved."""
        if self.old is None:
            return None
        near = footprints(layer, self.old.boundingBox(), layer.crs())
        return next((key for key, shape in near.items() if iou(shape, self.old) > 0.99), None)

    def is_overtaken(self, layer: QgsVectorLayer) -> bool:
        """Whether the user has already mapped this building, or changed its old outline."""
        if self.old is not None:
            return self.old_feature(layer) is None
        shape = self.building.geometry
        near = footprints(layer, shape.boundingBox(), layer.crs()).values()
        return sum(max(shape.intersection(other).area(), 0) for other in near) > shape.area() / 2


class Queue:
    def __init__(self, target: QgsVectorLayer) -> None:
        self.target = target
        self.open: dict[int, float] = {}  # The score of each open proposal, by key.
        self._unsaved: set[int] = set()
        self._name = target.customProperty(_KEY) or target.publicSource()
        digest = hashlib.sha256(f"{self._name} {target.crs().authid()}".encode()).hexdigest()[:16]
        self._path = Path(QgsApplication.qgisSettingsDirPath(), "mmsam_qgis", "proposals", f"{digest}.gpkg")
        self._table: QgsVectorLayer | None = None
        if self._path.is_file():
            self._table = self._load()
            rows = {row.id(): (row["state"], row["score"]) for row in self._table.getFeatures()}
            self.open = {key: score for key, (state, score) in rows.items() if state == OPEN}
            self.mark([key for key, (state, _) in rows.items() if state == UNSAVED], OPEN)

    def add(self, proposals: Iterable[Proposal]) -> int:
        """Queue those that are not overtaken, queued or rejected already, and count them."""
        fresh = [p for p in proposals if not (p.is_overtaken(self.target) or self._is_known(p))]
        if fresh:
            table = self._table = self._create() if self._table is None else self._table
            added, rows = table.dataProvider().addFeatures([self._row(table, proposal) for proposal in fresh])
            if not added:
                raise UserError(f"{self._path}: cannot be written. Free some disk space.")
            self.open |= {row.id(): row["score"] for row in rows}
            self.target.setCustomProperty(_KEY, self._name)  # The project now finds it even if the layer moves.
            self.show()
        return len(fresh)

    def get(self, key: int) -> Proposal:
        return self._proposal(self._rows().getFeature(key))

    def within(self, bounds: QgsRectangle, states: Collection[str]) -> list[Proposal]:
        rows = [] if self._table is None else self._table.getFeatures(bounds)
        return [self._proposal(row) for row in rows if row["state"] in states]

    def mark(self, keys: Collection[int], state: str) -> None:
        if not keys:
            return
        table = self._rows()
        column = table.fields().lookupField("state")
        table.dataProvider().changeAttributeValues({key: {column: state} for key in keys})
        for key in keys:
            self.open.pop(key, None)
        if state == OPEN:
            self.open |= {row.id(): row["score"] for row in table.getFeatures(list(keys))}
        self._unsaved = self._unsaved | set(keys) if state == UNSAVED else self._unsaved - set(keys)
        for layer in self._shown():
            layer.triggerRepaint()

    def end_edits(self, saved: bool) -> None:
        self.mark(self._unsaved, ACCEPTED if saved else OPEN)

    def discard_open(self) -> None:
        """Forget them without a verdict, so that a later search may propose them again."""
        self._rows().dataProvider().deleteFeatures(list(self.open))
        self.open = {}
        self.hide()

    def show(self) -> None:
        """Draw the open proposals on the map."""
        for layer in self._shown():
            layer.reload()
            layer.triggerRepaint()
        if not self._shown():
            layer = self._load()
            layer.setCustomProperty(GENERATED, True)
            layer.setReadOnly(True)
            layer.setRenderer(change_renderer(f"if(state = '{OPEN}', change, NULL)", COLOURS, "dash"))
            QgsProject.instance().addMapLayer(layer, False)
            QgsProject.instance().layerTreeRoot().insertLayer(0, layer)

    def hide(self) -> None:
        QgsProject.instance().removeMapLayers([layer.id() for layer in self._shown()])

    def _shown(self) -> list[QgsVectorLayer]:
        layers = QgsProject.instance().mapLayers().values()
        return [layer for layer in layers if layer.customProperty(GENERATED) and self._path.name in layer.source()]

    def _rows(self) -> QgsVectorLayer:
        if self._table is None:
            raise UserError("There are no proposals for this layer.")
        return self._table

    def _load(self) -> QgsVectorLayer:
        return QgsVectorLayer(str(self._path), "Proposals", "ogr")

    def _create(self) -> QgsVectorLayer:
        fields = "&".join(["field=score:double", *(f"field={name}:string(0)" for name in _COLUMNS)])
        empty = QgsVectorLayer(f"MultiPolygon?{fields}", "proposals", "memory")
        empty.setCrs(self.target.crs())
        self._path.parent.mkdir(parents=True, exist_ok=True)
        context, options = QgsProject.instance().transformContext(), QgsVectorFileWriter.SaveVectorOptions()
        QgsVectorFileWriter.writeAsVectorFormatV3(empty, str(self._path), context, options)
        return self._load()

    def _is_known(self, proposal: Proposal) -> bool:
        shape = proposal.building.geometry
        others = self.within(shape.boundingBox(), (OPEN, REJECTED))
        return any(other.change == proposal.change and iou(other.building.geometry, shape) > 0.5 for other in others)

    def _row(self, table: QgsVectorLayer, proposal: Proposal) -> QgsFeature:
        row = QgsFeature(table.fields())
        row.setGeometry(proposal.building.geometry)
        row["score"], row["change"], row["note"], row["state"] = proposal.score, proposal.change, proposal.note, OPEN
        row["old_wkt"] = "" if proposal.old is None else proposal.old.asWkt()
        row["attributes"] = json.dumps(proposal.building.attributes)
        return row

    def _proposal(self, row: QgsFeature) -> Proposal:
        building = Building(row.geometry(), self.target.crs(), json.loads(row["attributes"]))
        old = QgsGeometry.fromWkt(row["old_wkt"]) if row["old_wkt"] else None
        return Proposal(row["change"], row["score"], building, old, row["note"] or "", row.id())


def proposals_in(results: QgsVectorLayer, target: QgsVectorLayer) -> Iterator[Proposal]:
    """What a layer written by `update` flags, or every polygon of any other layer as a new building."""
    for row in results.getFeatures():
        values = {name.lower(): row[name] for name in results.fields().names()}
        values = {name: value for name, value in values.items() if isinstance(value, (str, int, float))}
        shape, change = polygons(geometry_in(row.geometry(), results.crs(), target.crs())), values.get("change", NEW)
        if change not in COLOURS or shape.isEmpty():
            continue
        old = None
        if change != NEW:
            stated = polygons(geometry_in(QgsGeometry.fromWkt(values.get("old_wkt", "")), results.crs(), target.crs()))
            stated = shape if stated.isEmpty() else stated
            near = footprints(target, stated.boundingBox(), target.crs()).values()
            old = max(near, key=partial(iou, stated), default=None)
            if old is None or iou(old, stated) < 0.95:  # A row that has been edited since is left alone.
                continue
        score = next((values[name] for name in ("change_score", "score") if isinstance(values.get(name), float)), 0.0)
        measures = {name: values.get(name) for name in MEASURED}
        yield Proposal(change, score, Building(shape, target.crs(), measures), old, values.get("change_note", ""))


def change_renderer(expression: str, colours: dict[str, str], line: str = "solid") -> QgsCategorizedSymbolRenderer:
    style = {"style": "no", "outline_width": "0.5", "outline_style": line, "joinstyle": "miter"}
    categories = [
        QgsRendererCategory(change, QgsFillSymbol.createSimple({**style, "outline_color": colour}), change)
        for change, colour in colours.items()
    ]
    return QgsCategorizedSymbolRenderer(expression, categories)
