"""An experiment's runs are the ones that `train` makes, and its bands and table are theirs."""

import json
from dataclasses import replace

import numpy as np
import pytest

import workbench
from workbench import WorkbenchError, core, training
from workbench.cli.main import app
from workbench.core.events import Progress
from workbench.core.training.experiment import Outcome
from workbench.core.training.history import HELD_OUT_ACCURACY
from workbench.core.training.scaling import Law
from workbench.training import TrainOptions

SMALL = {"steps": 3, "layers": 1, "width": 32, "context": 16, "batch": 4}


def test_a_stopped_experiment_ends_with_the_runs_that_train_makes(corpus, tmp_path):
    out, asked = tmp_path / "rates", ("Learning rate", "0.01, 0.1", TrainOptions(**SMALL))
    job = core.run_experiment(corpus, out, *asked, seeds=2)
    next(x for x in job if isinstance(x, Progress) and x.label == "Run 2 of 4")
    job.close()
    assert training.read_experiment(out).steps_done == [3, 1, 0, 0]
    with pytest.raises(WorkbenchError, match="cannot change the experiment's setting or values"):
        training.experiment(corpus, out, "learning_rate", [0.5], resume=True)
    results = training.experiment(None, out, resume=True)

    alone = [workbench.train(corpus, tmp_path / str(n), learning_rate=0.1, seed=n, **SMALL) for n in (0, 1)]
    for seed, run in enumerate(alone):
        assert workbench.load(out / f"learning_rate-0.1-seed-{seed}").fingerprint() == run.model.fingerprint()
    losses = np.array([training.read_history(run.folder).columns["loss"] for run in alone])
    band = results.curves["training loss"]["0.1"]
    np.testing.assert_allclose([band.low, band.mean, band.high], [losses.min(0), losses.mean(0), losses.max(0)])
    assert results.rows[3] == (None, ["0.1", "mean of 2", f"{np.mean([run.val_loss for run in alone]):.4f}"])


def test_values_share_what_planning_would_fit_to_each(corpus, tmp_path):
    job = core.run_experiment(corpus, tmp_path / "x", "width", [32, 256], TrainOptions(steps=2))
    planned = next(x for x in job if hasattr(x, "experiment")).experiment
    job.close()
    narrow, wide = (training.read_history(tmp_path / "x" / run.name).recipe for run in planned.runs)
    assert len({(x.steps, x.batch, x.context, x.dropout, x.model.layers) for x in (narrow, wide)}) == 1
    assert (wide.model.width, "parameters" in planned.also_differs) == (256, True)
    assert len({path.read_bytes() for path in (tmp_path / "x").glob("*/train.npy")}) == 1


@pytest.mark.parametrize(
    ("vary", "values", "seeds", "complaint"),
    [
        ("colour", "1,2", 1, "no setting 'colour'"),
        ("width", "32,33", 1, "multiple of 32"),
        ("dropout", "0,much", 1, "much"),
        ("dropout", "0,0.0", 1, "given twice"),
        ("heads", "1,5", 1, "With the value 5"),
        ("dropout", "0", 1, "2 to 200 runs"),
        ("seed", "1,2", 2, "not both"),
    ],
)
def test_a_bad_value_is_refused_before_any_run(vary, values, seeds, complaint, corpus, tmp_path):
    with pytest.raises(WorkbenchError, match=complaint):
        training.experiment(corpus, tmp_path / "x", vary, values, TrainOptions(**SMALL), seeds=seeds)
    assert not (tmp_path / "x").exists()


def test_the_command_on_a_task(capsys, tmp_path):
    (file := tmp_path / "sums.csv").write_text("prompt,answer\n" + "".join(f"{n}+1=,{n + 1}\n" for n in range(20)))
    words = ["--task", "--vary", "positions=learned,rotary", "--steps", "2", "--layers", "1", "--width", "32", "--json"]
    app(["experiment", str(file), *words, "--out", str(tmp_path / "x")], standalone_mode=False)
    told = json.loads(capsys.readouterr().out)
    for run in told["runs"]:
        history = training.read_history(tmp_path / "x" / run["name"])
        assert history.recipe.model.positions == run["value"]
        assert told["curves"][HELD_OUT_ACCURACY][run["value"]]["mean"] == [
            *history.at_checkpoints(HELD_OUT_ACCURACY).values()
        ]

    # A step that one seed of two reached has no mean.
    results = training.read_experiment(tmp_path / "x")
    ends = Outcome(0.1, 1.0, 1.0, 100, 900), Outcome(2.0, 1.0, 0.5, 200, None)
    runs = [replace(x, value="a", outcome=end) for x, end in zip(results.experiment.runs, ends, strict=True)]
    results = replace(results, experiment=replace(results.experiment, runs=runs))
    assert results.rows[0][1] == ["a", "mean of 2", "100.0%", "75.0%", "150", "in 1 of 2"]
    assert results.ends("generalized_at") == {}


def test_the_compute_optimal_size_is_the_one_that_a_search_finds():
    sizes, compute = np.geomspace(1e3, 1e9, 20_000), 1e15
    losses = 1.2 + 9 / sizes**0.3 + 40 / (compute / 6 / sizes) ** 0.4
    assert Law(1.2, 9, 0.3, 40, 0.4).optimal_parameters(compute) == pytest.approx(sizes[losses.argmin()], rel=1e-3)
