from workbench.ui.panels.base import Panel


class TokensPanel(Panel):
    title = "Tokens"
    purpose = "See how a text is cut into tokens, why, and what it costs."
