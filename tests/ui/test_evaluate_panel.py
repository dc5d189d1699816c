import workbench


def test_a_task_a_comparison_curves_and_compression(app, fact_run):
    app.open_model(fact_run.folder)
    prompt = "Mira Mardale was born in"
    app.state.keep(workbench.edit(app.state.model, prompt, subject="Mira Mardale", target="Rome").model)
    panel = app.panel("Evaluate")
    page = panel.task
    assert page.form.preview.toPlainText().startswith(f"{prompt} ▸ Berlin")
    app.type(page.form.form.boxes["limit"], "9")
    app.click(page.compare)
    app.settle()
    assert [each.rate().right for each in page.results] == [9, 8]
    assert page.flips.rows == [(prompt, "London", "✓ London", "✗ Rome")]
    app.click_row(page.flips, 0)
    assert (app.state.prompt, app.state.answer) == (prompt, "London")
    for view, action in ((2, page.by_shots), (3, page.by_step)):
        page.views.setCurrentIndex(view)
        app.click(action)
        app.settle()
    assert list(page.shots_plot.curves["random labels"].x)[:3] == [0, 1, 2]
    assert page.match_plot.curves["exact match"].y[-1] == 1

    panel.pages.setCurrentWidget(panel.text)
    for action in (panel.text.start, panel.text.squeeze):
        app.click(action)
        app.settle()
    assert panel.text.results[0][1].perplexity < 3
    assert min(panel.text.compressed.sizes, key=panel.text.compressed.sizes.get) == "model"
