"""Whether what a model wrote is an accepted answer. No torch here."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

# A sign or point after a letter or digit is punctuation, as in F-16. Commas may part thousands.
_NUMBER = re.compile(r"((?<!\w)[-−]\$?)?(\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!\d)|\d+(?:\.\d+)?|(?<![\w.])\.\d+)")
_NEXT_QUESTION = re.compile(r"\n(?:Question|Problem|Q):")


def _value(number: re.Match[str]) -> Decimal:
    return Decimal("-" * bool(number[1]) + number[2].replace(",", ""))


def _words(text: str) -> list[str]:
    return "".join(each for each in text if unicodedata.category(each)[0] != "P" and each not in "$`^~|").split()


def normalized(answer: str) -> list[str | Decimal]:
    """As SQuAD compares answers, without case, punctuation or articles, except that a number is its value."""
    text, at, parts = answer.casefold(), 0, list[str | Decimal]()
    if not any(map(str.isalnum, text)):  # such as closing brackets, which are all that there is to compare
        return ["".join(text.split())]
    for number in _NUMBER.finditer(text):
        parts += [*_words(text[at : number.start()]), _value(number)]
        at = number.end()
    parts += _words(text[at:])
    return [each for each in parts if each not in ("a", "an", "the")] or parts


def final_answer(solution: str, mark: str) -> str | None:
    """What follows the first ####, or stands in the last \\boxed{}."""
    if mark == "####":
        return match[1].strip() if (match := re.search(r"####(.*\S.*)", solution)) else None
    _, found, rest = solution.rpartition("\\boxed{")
    depth = 1
    for place, sign in enumerate(rest if found else ""):
        if (depth := depth + (sign == "{") - (sign == "}")) == 0:
            return rest[:place]
    return None


def is_complete(text: str, final: str) -> bool:
    """Whether more text could not change the verdict."""
    return bool(_NEXT_QUESTION.search(text) or re.search(r"####.*\S.*\n", text)) if final else "\n" in text.lstrip()


def judged(text: str, accepted: Sequence[str], final: str = "") -> tuple[str, bool]:
    """The answer that the text gives, and whether it is right."""
    if final:
        return _judged_solution(_NEXT_QUESTION.split(text)[0], accepted, final)
    line, wanted = text.strip().partition("\n")[0], list(map(normalized, accepted))
    readings = [re.split(r"[.!?](?:\s|$)", line)[0], line]
    matching = [each for each in readings if normalized(each) in wanted]
    return (matching or readings)[0], bool(matching)


def _judged_solution(solution: str, accepted: Sequence[str], mark: str) -> tuple[str, bool]:
    """A solution without the mark answers with its last number. A formula must match but for its spaces."""
    numbers = list(_NUMBER.finditer(solution))
    said = final_answer(solution, mark) or (numbers[-1][0] if numbers else "")
    given = _NUMBER.search(said) if mark == "####" else _NUMBER.fullmatch(said.strip())

    def is_right(answer: str) -> bool:
        if given and (wanted := _NUMBER.fullmatch(answer.strip())):
            return _value(given) == _value(wanted)
        return "".join(said.split()) == "".join(answer.split())

    return said, any(map(is_right, accepted))
