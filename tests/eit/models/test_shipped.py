"""What the manual claims of the shipped models. None of these measurements was trained on."""

import numpy as np
import pytest
import shapely

from benchmarks import accuracy, chests, ktc
from meshconv import eit
from meshconv.eit.devices.setup import circle


@pytest.mark.parametrize(("model", "stated"), [("general", 25.82), ("ktc2023", 26.12)])
def test_the_ktc2023_score_is_as_the_manual_states(shared, model, stated):
    assert np.sum(ktc.scores(shared / "ktc2023", model)) == pytest.approx(stated, abs=0.05)


def test_every_kit4_object_has_the_right_class(shared):
    cases = list(accuracy.kit4_objects(shared, "general"))
    assert sum(case["found"] for case in cases) == sum(case["objects"] for case in cases) == 15


@pytest.mark.parametrize(
    ("setup", "model"), [("kit4", "general"), ("ktc2023", "general"), ("ktc2023", "ktc2023")]
)
def test_noise_is_no_object(shared, setup, model):
    assert not accuracy.noise_findings(shared, setup, model).any()


def test_the_newborn_breathes_nine_times_on_both_sides(shared):
    facts = accuracy.breathing(shared, "general")
    assert facts["image_breaths"] == facts["breaths"] == 9
    assert facts["correlation"] > 0.8
    assert all((change < 0).all() for change in facts["change"].values())


def test_ct_outlines_are_imaged_as_well_as_generated_ones(shared):
    ious = {key: found.mean(0) for key, found in chests.ventilation(shared, "general", 12).items()}
    assert ious["CT outline", "all"][0] >= max(0.8, ious["generated", "all"][0] - 0.05)
    ours, no_data = ious["CT outline", "faulty"]
    assert ours > no_data + 0.1


def test_the_default_model_is_the_one_tuned_to_the_set_up(shared):
    tank, other = shared / "ktc2023" / "training", shared / "kit4"
    assert eit.reconstruct(tank / "data1.mat", tank / "ref.mat").model == "ktc2023"
    assert eit.reconstruct(other / "datamat_1_1.mat", other / "datamat_1_0.mat").model == "general"


@pytest.mark.parametrize(("scale", "degrees"), [(1000, 0), (1, 90), (0.01, 37)])
def test_the_answer_has_no_unit_and_turns_with_the_set_up(shared, scale, degrees):
    kit4 = eit.read_setup("kit4")
    data, reference = (
        eit.read_measurements(shared / "kit4" / f"datamat_{case}.mat", kit4)[0]
        for case in ("4_4", "1_0")
    )
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn, protocol = scale * np.array([[cos, sin], [-sin, cos]]), kit4.protocol
    moved = eit.Setup.from_outline(
        shapely.transform(circle(0.14), lambda points: points @ turn),
        protocol=eit.Protocol(protocol.currents * 1e-3, protocol.probes, protocol.pairs),
        positions=kit4.electrodes.centers @ turn,
        width=0.025 * scale,
    )
    one = eit.reconstruct(data, reference, kit4, size=64)
    other, points = eit.reconstruct(1e3 * data, 1e3 * reference, moved), one.pixels[one.inside]
    assert np.mean(other.at("labels", points @ turn) == one.labels[one.inside]) > 0.99
    error = other.at("change", points @ turn) - one.change[one.inside]
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(one.change)
