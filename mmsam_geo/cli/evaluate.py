import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mmsam_geo.cli.modes import mode, named_dataset, side_option
from mmsam_geo.cli.options import corners_option, limit_options, model_option, quality_option, source_options

if TYPE_CHECKING:
    from mmsam_geo.evaluation import Scores

_ACCURACY = {
    "building IoU": "building_iou",
    "pooled IoU": "pooled_iou",
    "boundary IoU": "boundary_iou",
    "object F1": "object_f1",
    **{name: name for name in ("predicted", "reference", "precision", "recall")},
}
_SHAPE = ("wall error, m", "C-IoU", "right angles", "shared walls", "overlap, m2")


def _score_layer(predicted: str, reference: str | None, as_json: bool, **options: Any) -> None:
    from mmsam_geo.evaluation import score_layer

    scores = score_layer(predicted, _required(reference), **options)
    click.echo(json.dumps(asdict(scores), indent=2) if as_json else _scores_table("layer", {predicted: scores}))


def _score_dataset(dataset: str, as_json: bool, **options: Any) -> None:
    opened = named_dataset(dataset)
    from mmsam_geo.evaluation.tables import evaluate_dataset

    rows = evaluate_dataset(opened, **options)
    measure = "IoU" if len(opened.classes) == 1 else "mIoU"
    headings = ["model", "sensors", *(f"{measure} {group}".removesuffix(" total") for group in rows[0].iou)]
    table = _table(headings, [[row.model, row.sensors, *row.iou.values()] for row in rows])
    click.echo(json.dumps([asdict(row) for row in rows], indent=2) if as_json else table)


@click.command()
@mode("dataset", _score_dataset, own=("side",), shared=("model", "as_json"))
@mode("predicted", _score_layer, shared=("reference", "area", "key", "crs", "errors", "overwrite", "as_json"))
@source_options
@click.option("--reference", metavar="FILE", help="The correct outlines.")
@click.option("--boxes", metavar="FILE", help="One box for each building.  [default: find them unprompted]")
@click.option("--area", metavar="FILE", help="Score only within these polygons, where the reference is complete.")
@click.option("--key", metavar="COLUMN", help="Pairs buildings with the reference's.  [default: building_id]")
@model_option
@quality_option
@limit_options
@corners_option
@click.option("--errors", type=Path, metavar="OUT.gpkg", help="Also write what became of each building.")
@click.option("--overwrite", is_flag=True, help="Replace the layer `buildings` of --errors.")
@click.option("--predicted", metavar="FILE", help="Score this layer, in place of sources.")
@click.option("--dataset", metavar="NAME=FOLDER", help="Print the paper's table for a data set, in place of sources.")
@side_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def evaluate(
    sources: dict[str, Any], scene_options: dict[str, Any], reference: str | None, as_json: bool, **options: Any
) -> None:
    """Score outlines against a reference, for every subset of the sensors."""
    from mmsam_geo.evaluation import evaluate

    results = evaluate(sources, _required(reference), **options, **scene_options)
    as_dicts = {name: asdict(scores) for name, scores in results.items()}
    click.echo(json.dumps(as_dicts, indent=2) if as_json else _scores_table("sensors", results))


def _required(reference: str | None) -> str:
    if reference is None:
        raise click.UsageError("Give the correct outlines, as in --reference buildings.gpkg.")
    return reference


def _scores_table(heading: str, results: Mapping[str, "Scores"]) -> str:
    """Two tables: how much was found, and how it is drawn."""
    found = [[name, *(getattr(scores, field) for field in _ACCURACY.values())] for name, scores in results.items()]
    drawn = [
        [name, s.wall_error_m, s.c_iou, s.right_angles, s.shared_walls, s.overlap_m2] for name, s in results.items()
    ]
    any_row = next(iter(results.values()))
    drawn.append(["(reference)", None, None, any_row.reference_right_angles, any_row.reference_shared_walls, None])
    return f"{_table([heading, *_ACCURACY], found)}\n\n{_table([heading, *_SHAPE], drawn)}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Text to the left of its column, and numbers to the right."""
    cells = [headings, *([_cell(*pair) for pair in zip(row, headings, strict=True)] for row in rows)]
    layout = [
        ("<" if isinstance(first, str) else ">") + str(max(map(len, column)))
        for first, column in zip(rows[0], zip(*cells, strict=True), strict=True)
    ]
    return "\n".join("  ".join(map(format, row, layout)) for row in cells)


def _cell(value: object, heading: str) -> str:
    if isinstance(value, float):
        return f"{value:.{2 if heading.endswith(', m') else 1}f}"
    return "-" if value is None else str(value)
