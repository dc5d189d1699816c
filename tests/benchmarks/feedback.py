"""How good a judge small chat models are, on pairs whose better answer is beyond doubt."""

import tempfile
from pathlib import Path

import workbench
from workbench import tuning
from workbench.core.storage import append_json_line

CAPITALS = {
    "France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Egypt": "Cairo", "Russia": "Moscow",
    "Germany": "Berlin", "China": "Beijing", "Greece": "Athens", "Ireland": "Dublin", "Peru": "Lima", "Norway": "Oslo",
    "Cuba": "Havana", "Austria": "Vienna", "Poland": "Warsaw", "Kenya": "Nairobi", "Portugal": "Lisbon",
    "Sweden": "Stockholm", "Thailand": "Bangkok", "Hungary": "Budapest",
}  # fmt: skip
WORSE = {"a wrong city": "The capital of {country} is {other}.", "off the topic": "I like to eat bananas."}


def judge():
    cities = list(CAPITALS.values())
    for size in ("135M", "360M"):
        model = workbench.load(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
        for kind, worse in WORSE.items():
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder) / "capitals.jsonl"
                for (country, city), other in zip(CAPITALS.items(), cities[7:] + cities[:7], strict=True):
                    ranking = [f"The capital of {country} is {city}.", worse.format(country=country, other=other)]
                    append_json_line(file, {"prompt": f"What is the capital of {country}?", "ranking": ranking})
                result = tuning.feedback(model, model, [], rankings=file)
            print(
                f"{size}, against {kind}: the orders agree on {result.with_itself}; right on {result.with_user}; "
                f"first answer picked {result.first_picked:.0%}; on the letters {result.on_letters:.0%}",
                flush=True,
            )
