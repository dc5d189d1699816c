import random

import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference, save_tiny, shared
from workbench import WorkbenchError, inspection, workspaces


def texts(letters, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(letters, k=rng.randint(4, 20))) for _ in range(40)]


HAVING, LACKING = texts("abcdx", 0), texts("abcdy", 1)


@pytest.fixture
def found(tiny):
    return inspection.directions(tiny, HAVING, LACKING, "x not y")


def test_a_steering_vector_is_the_difference_of_means_and_is_added_where_asked(tiny, tiny_folder, found):
    reference = load_reference(tiny_folder)

    def residuals(text):
        return reference(torch.tensor([[256, *f" {text}".encode()]]), output_hidden_states=True).hidden_states[1][0]

    first, second = (torch.stack([residuals(x)[1:].mean(0) for x in each]).mean(0) for each in (HAVING, LACKING))
    direction = found.pick("means", 0)
    assert torch.cosine_similarity(direction.vector, first - second, 0) == pytest.approx(1, abs=1e-5)
    along = torch.cat([(residuals(x)[1:] - (first + second) / 2) @ direction.vector for x in HAVING + LACKING])
    assert (along / direction.vector.square().sum()).square().mean().sqrt() == pytest.approx(1, abs=0.25)

    def add(_module, _inputs, output):
        (output[0] if isinstance(output, tuple) else output)[..., 2:, :] += 3 * direction.vector

    reference.transformer.h[0].register_forward_hook(add)
    steered = inspection.steer(inspection.steer(tiny, direction, -1), direction, 3, tuple(range(2, 48)))
    torch.testing.assert_close(
        steered.logits([[1, 2, 3, 4]]), reference(torch.tensor([[1, 2, 3, 4]])).logits, atol=1e-4, rtol=0
    )
    moved = inspection.shade(steered, "abcd", direction).amounts - inspection.shade(tiny, "abcd", direction).amounts
    np.testing.assert_allclose(moved, [np.nan, 0, 3, 3], atol=1e-4)


def test_a_probe_finds_what_is_there_and_nothing_that_is_not(tiny, found):
    assert found.accuracy.min() > 0.8 > 0.7 > found.control.max()
    probe = found.pick("probe")
    means = [np.nanmean(inspection.shade(tiny, [256, *x], probe).amounts) for x in (b" xxaxb", b" yyayb")]
    assert means[0] > 0 > means[1]
    assert inspection.directions(tiny, texts("abcdefg", 2), texts("abcdefg", 3)).accuracy.max() < 0.7
    few = inspection.directions(tiny, ["love"], ["hate"])
    assert few.pick().vector.norm() > 0
    with pytest.raises(WorkbenchError, match="at least 4"):
        few.pick("probe")


def test_a_direction_is_saved_for_its_own_weights_and_travels_in_a_workspace(tiny, found, tmp_path):
    path = found.pick().save(tmp_path / "my-2.safetensors")
    steered = inspection.intervene(tiny, f"{path}-1.5@3")
    _, again = workspaces.load(workspaces.save(tmp_path / "w", workspaces.View(), steered, workspaces.Extras()))
    assert list(map(str, again.interventions)) == ["x not y-1.5@3"]
    torch.testing.assert_close(
        again.logits([[1] * 5]), inspection.steer(tiny, found.pick(), -1.5, (3,)).logits([[1] * 5])
    )
    save_tiny("gptj", tmp_path / "other")
    with pytest.raises(WorkbenchError, match="other weights"):
        inspection.intervene(workbench.load(tmp_path / "other"), f"{path}+1")


def test_labelled_texts_become_two_sets(tmp_path):
    (path := tmp_path / "moods.csv").write_text("Text;Label\nfine;Glad\nbad;Sad\nso so;glad\nso so;sad\nhuh;odd\n")
    sets = inspection.read_text_sets(path, "GLAD")
    assert (sets.having, sets.lacking) == (["fine"], ["bad", "huh"])
    assert "1 texts that have both" in sets.about
    with pytest.raises(WorkbenchError, match="glad, odd, sad"):
        inspection.read_text_sets(path)
    assert inspection.read_text_sets(shared("tasks/sst2_dev.tsv"), limit=5).label == "positive"
