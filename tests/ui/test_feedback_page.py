from tests.support import save_tiny
from workbench import tuning


def test_a_judges_rankings_are_marked_beside_the_users(app, tiny_folder, tmp_path):
    save_tiny("gpt2", tmp_path / "roomy", changes={"n_positions": 512})
    tuning.save_ranking("Who?", ["<b>Oslo.", "Rome."])
    app.open_model(tiny_folder)
    app.state.set_prompt("Why?")
    panel = app.panel("Tune")
    panel.pages.setCurrentWidget(ranking := panel.ranking)
    ranking.pages.setCurrentWidget(page := ranking.feedback)
    page.judge.setText(str(tmp_path / "roomy"))
    page.averaged.setChecked(True)
    app.click(page.start)
    app.settle()
    assert page.note.text().startswith("roomy agrees with itself in both orders on ")
    assert page.table.rows[-1][4] in ("you agree", "you differ")

    ranking.pages.setCurrentIndex(2)
    *labelled, own = ranking.saved.rows
    assert own[:3] == ("by you", "Who?", "<b>Oslo. › Rome.")
    assert {(row[0], row[-1]) for row in labelled} == {("model-labelled", f"roomy: {page.principle.text()}")}
