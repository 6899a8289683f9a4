"""The queue of proposals, and learning from the verdicts."""

import json
from pathlib import Path

import pytest
from qgis.core import Qgis, QgsDefaultValue, QgsFieldConstraints, QgsGeometry, QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import Qt

from driver import (
    ENTER,
    ESCAPE,
    add_raster,
    best_iou,
    corners,
    filling_forms,
    iou,
    make_layer,
    pause,
    read_shapes,
    wait_until,
)
from mmsam_qgis.review import jobs
from mmsam_qgis.runtime.commands import CommandLine

REJECT, NEXT = Qt.Key.Key_X, Qt.Key.Key_N


@pytest.fixture
def register(user, houses, tmp_path):
    """A file with a queue: house 0 is new, 1 has grown, 2 is flagged as gone, and 3 is new and sure."""
    old = [houses[1].buffer(-1, 1), houses[2], houses[4]]
    layer = user.save_to(make_layer(old, user.crs, "field=name:string", "abc", tmp_path / "register.gpkg"))
    config = layer.editFormConfig()
    config.setSuppress(Qgis.AttributeFormSuppression.On)
    layer.setEditFormConfig(config)
    fields = "field=change:string&field=change_score:double&field=old_wkt:string(0)"
    rows = [("new", 0.3), ("changed", 0.5, old[0].asWkt()), ("not found", 0.7), ("new", 0.95), ("unchanged",)]
    make_layer(houses[:5], user.crs, fields, rows).setName("Update")
    menu = user.page.reviewing.more.menu()
    menu.aboutToShow.emit()
    next(action for action in menu.actions() if "Update" in action.text()).trigger()
    return layer


def review(user):
    user.page.tabs.setCurrentWidget(user.page.reviewing)
    user.page.reviewing.review.click()


def scores(user):
    return sorted(user.page.reviewer.scores)


def names(layer):
    return sorted(feature["name"] or "" for feature in layer.getFeatures())


def test_one_key_decides_least_sure_first_and_the_map_follows(user, houses, register):
    assert (scores(user), register.isModified()) == ([0.3, 0.5, 0.7, 0.95], False)
    review(user)
    for house, key in zip([*houses[:4], houses[0]], [NEXT, ENTER, ENTER, REJECT, ENTER]):
        assert user.canvas.extent().center().distance(house.boundingBox().center()) < 0.1
        user.press(key)
    assert (scores(user), user.page.reviewer.current, names(register)) == ([], None, ["", "a", "c"])
    assert [best_iou(user.saved(), house) > 0.99 for house in houses[:5]] == [True, True, False, False, True]
    assert iou(next(register.getFeatures("name = 'a'")).geometry(), houses[1]) > 0.99


def test_undo_brings_a_proposal_back_whatever_the_verdict(user, register):
    review(user)
    user.press(ENTER)
    user.press(REJECT)
    assert scores(user) == [0.7, 0.95]
    user.undo()
    assert (user.page.reviewer.current.score, len(user.saved())) == (0.5, 4)
    user.undo()
    assert (user.page.reviewer.current.score, len(user.saved())) == (0.3, 3)
    register.undoStack().redo()
    pause()
    assert (user.page.reviewer.current.score, scores(user)) == (0.5, [0.5, 0.7, 0.95])


def test_a_proposal_is_corrected_before_it_is_accepted(user, houses, register):
    review(user)
    user.press(NEXT)
    user.press(NEXT)
    assert "Delete" in user.page.reviewing.accept.text()
    user.drag(houses[2])
    user.press(ESCAPE)
    assert user.page.mapper.draft is user.page.mapper.proposal is not None
    user.map(houses[2])  # It stands after all.
    assert (names(register), user.page.reviewer.current.score) == (["a", "b", "c"], 0.95)
    assert 0.7 < iou(next(register.getFeatures("name = 'b'")).geometry(), houses[2]) < 0.999


def test_all_above_a_score_are_one_undo_and_break_no_constraint(user, register):
    tab = user.page.reviewing
    tab.threshold.setValue(0.5)
    tab.accept_all.click()
    assert (scores(user), names(register)) == ([0.3], ["", "a", "c"])
    user.undo()
    assert (len(scores(user)), names(register)) == (4, ["a", "b", "c"])

    register.setFieldConstraint(1, QgsFieldConstraints.Constraint.ConstraintNotNull)
    with filling_forms() as forms:
        tab.accept_all.click()
    assert (scores(user), names(register), forms) == ([0.3, 0.95], ["a", "c"], [])

    register.setDefaultValueDefinition(1, QgsDefaultValue("'house ' || count(name)"))
    tab.threshold.setValue(0)
    tab.accept_all.click()
    assert names(register) == ["a", "c", "house 2", "house 3"]


def test_the_queue_survives_a_restart_and_unsaved_verdicts_come_back(user, town, register, tmp_path):
    review(user)
    user.press(ENTER)
    assert register.commitChanges(False)
    pause()
    user.press(REJECT)
    user.press(ENTER)
    assert scores(user) == [0.95]
    path, project = register.source(), QgsProject.instance()
    assert project.write(str(tmp_path / "project.qgz"))
    register.blockSignals(True)  # As in a crash, nothing hears that the last edit is lost.
    register.undoStack().clear()
    user.restart()
    assert project.read(str(tmp_path / "project.qgz"))
    assert scores(user) == [0.7, 0.95]

    project.clear()  # Nor does it need the project.
    user.save_to(project.addMapLayer(QgsVectorLayer(path, "Again")))
    assert scores(user) == [0.7, 0.95]


def test_what_is_mapped_by_hand_or_rolled_back_is_kept_track_of(user, houses, register):
    user.map(houses[3])
    assert scores(user) == [0.3, 0.5, 0.7]
    register.rollBack()
    assert scores(user) == [0.3, 0.5, 0.7, 0.95]


def test_finds_are_proposals_and_a_rejected_one_never_returns(user, town, houses):
    add_raster(town["dsm"])
    tab = user.page.reviewing
    user.map(houses[0])
    tab.search.click()
    user.wait()
    view = user.canvas.extent()
    [shown] = QgsProject.instance().mapLayersByName("Proposals")
    proposed = [feature.geometry() for feature in shown.getFeatures()]
    assert (len(user.saved()), best_iou(proposed, houses[0]) < 0.1) == (1, True)
    assert sum(best_iou(proposed, house) > 0.5 for house in houses) > len(houses) / 2

    review(user)
    user.press(REJECT)
    user.look_at(view, margin=0)
    tab.search.click()
    user.wait()
    assert len(scores(user)) == len(proposed) - 1
    tab.search.click()
    user.page.stop.click()
    assert tab.search.isEnabled()


def test_changes_are_found_in_the_background_and_reviewed(user, town, houses):
    add_raster(town["dsm"])
    shapes = read_shapes(town["buildings"], user.crs)
    everything = QgsGeometry.unaryUnion(shapes)
    ground = QgsGeometry.fromRect(everything.boundingBox().buffered(-10)).difference(everything)
    invented = QgsGeometry.fromRect(ground.poleOfInaccessibility(0.5)[0].buffer(5, 1).boundingBox())
    old = [shape for shape in shapes if not shape.equals(houses[0])]
    layer = user.save_to(make_layer([*old, invented], user.crs))
    user.page.reviewing.check.click()
    user.wait()
    assert not layer.isModified()
    assert 2 <= len(scores(user)) < len(shapes) / 2
    user.page.reviewing.threshold.setValue(0)
    user.page.reviewing.accept_all.click()
    assert best_iou(user.saved(), houses[0]) > 0.7
    assert best_iou(user.saved(), invented) < 0.1
    kept = [corners(shape) for shape in user.saved()]
    assert sum(corners(shape) in kept for shape in old) > 0.7 * len(old)


def test_learning_takes_the_verdicts_leaves_out_the_undecided_and_switches_only_for_a_gain(user, town, monkeypatch):
    shapes = sorted(read_shapes(town["buildings"], user.crs), key=QgsGeometry.area)
    *mapped, undecided = shapes
    user.save_to(make_layer(mapped, user.crs))
    rejected = shapes[0].buffer(3, 1).difference(QgsGeometry.unaryUnion(shapes).buffer(0.5, 1))
    proposals = make_layer([rejected, undecided], user.crs, "field=score:double", [(0.1,), (0.9,)])
    view = user.canvas.extent()
    user.page.jobs.queue_layer(proposals)
    review(user)
    user.press(REJECT)
    user.press(ESCAPE)
    user.look_at(view, margin=0)

    given, reports, run = {}, [], CommandLine.run

    def train(self, arguments, feedback):
        given.update(argument.partition("=")[::2] for argument in arguments)
        try:
            return run(self, arguments, feedback)
        finally:
            reports.append(json.loads(Path(given["--output"], "report.json").read_text()))

    monkeypatch.setattr(CommandLine, "run", train)
    monkeypatch.setattr(jobs, "TRAINING_TIME", "--steps=2")
    user.page.learn.click()
    wait_until(lambda: user.page.jobs.background.busy or user.warnings()[1:])
    user.wait()

    [area], masks = (read_shapes(given[option], user.crs) for option in ("--area", "--masks"))
    assert "--complete" in given
    assert area.intersection(rejected).area() > 0.5 * rejected.area()
    assert area.intersection(undecided).area() < 0.01
    assert len(masks) > 0.8 * len(mapped)
    [report] = reports
    assert user.page.choices.model.name == (given["--output"] if report["improved"] else "")
    assert all(f"{percent:.1f}" in user.warnings()[0] for percent in report["after"].values())


def test_a_better_model_is_switched_to(user, tmp_path):
    """Two steps of training may gain nothing, so this report is made up."""
    user.page.stop_drawing()
    folder = tmp_path / "Tuned"
    folder.mkdir()
    report = {"before": {"rgb": 71.0}, "after": {"rgb": 78.5}, "buildings": 40, "improved": True}
    (folder / "report.json").write_text(json.dumps(report))
    user.page.jobs.finish_learning(folder, "")
    assert "rgb 71.0 → 78.5" in user.warnings()[0]
    assert user.page.choices.scene().model == str(folder)
