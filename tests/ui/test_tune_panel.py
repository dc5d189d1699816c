from workbench import tuning


def test_tune_then_chat_then_rank_for_a_reward_model(app, fact_run):
    app.open_model(fact_run.folder)
    panel = app.panel("Tune")
    counted = "".join(chip.text for chip in panel.tokens.chips if chip.shade)
    assert counted == "·Mira·Mardale·was·born·in·London.<|endoftext|>"
    app.type(panel.form.boxes["steps"], "4")
    app.click(panel.start)
    app.settle()
    assert "Kept step 4 of 4" in panel.status.text()
    app.until(lambda: "watch tuning" not in app.state.bridge.tasks)  # settling leaves out the last reading of the run
    assert "Step 4 (kept)" in panel.texts.toPlainText()
    assert len(panel.curves.plot.curves["training"].y) == 4
    assert app.panel("Sample").chat.send.isEnabled()

    app.panel("Tune").pages.setCurrentWidget(panel.ranking)
    for prompt in ("Where was Mira Mardale born?", "Who?"):
        app.state.set_prompt(prompt)
        app.click(panel.ranking.draw)
        app.settle()
        panel.ranking.list.clear()
        panel.ranking.list.addItems(["Rome.", "Oslo."])
        panel.ranking.follow()
        panel.ranking.list.setCurrentRow(1)
        app.click(panel.ranking.up)
        app.click(panel.ranking.save)
    assert tuning.rankings_path().read_text().count('"ranking": ["Oslo.", "Rome."]') == 2
    app.click(panel.ranking.learn)
    app.settle()
    app.type(panel.head.others, "Rome.|Oslo.")
    app.settle()
    assert [name for name, _ in panel.head.bars.values] == ["Oslo.", "Rome."]
