"""Why a model gives an answer: activation patching, path patching, the circuit graph, and two models side by side."""
