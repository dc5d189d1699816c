from tests.ui.walk import Walk, walk_models


def test_nothing_raises_hangs_or_goes_stale(app, corpus, tmp_path):
    walk = Walk(app, walk_models(tmp_path, corpus), seed=0)
    for _ in range(2):
        for _ in range(120):
            walk.step()
        walk.check_pictures()
