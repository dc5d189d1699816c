import random


def test_a_long_prompt_comes_to_rest_at_any_width(app):
    words = random.Random(0).choices(["a", "of", "the", "Lisbon", "afterwards", "if", "fjord"], k=45)
    app.state.set_prompt(" ".join(words))
    for width in range(1000, 1400, 2):
        app.window.resize(width, 720)
        assert not app.flickering(), width
