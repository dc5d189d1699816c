"""The models on the path to an assistant, compared on the same held-out prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import mean, mode

from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.text.facts import Fact
from workbench.core.tuning import fact_feedback
from workbench.core.tuning.examples import Example
from workbench.core.tuning.forward import last_outputs, token_logs
from workbench.core.tuning.options import PPO_TOKENS
from workbench.core.tuning.rollouts import Rollouts, roll_out, step_seed
from workbench.core.tuning.stages import BASE, MODELS, REWARD, SFT, Answer, Ranking, Report, Result

_SAMPLES, _SHOWN = 8, 8  # answers to each prompt, and prompts whose answers are kept


@dataclass(frozen=True)
class Question:
    text: str
    ranking: Example  # its prompt's tokens, with answers from the best down
    fact: Fact | None  # what it asks for, on the fact world


@dataclass(frozen=True)
class _Draws:
    """One model's samples for one question."""

    answers: list[Answer]
    kl: float | None

    @property
    def commonest(self) -> Answer:
        text = mode(each.text for each in self.answers)
        return next(each for each in self.answers if each.text == text)

    @property
    def verdicts(self) -> list[str]:
        return [each.verdict for each in self.answers if each.verdict]


def _scored(drawn: Rollouts, question: Question, models: Mapping[str, Model]) -> list[Answer]:
    texts, judge, fact = drawn.texts(models[BASE]), models.get(REWARD), question.fact
    rewards = last_outputs(judge.network, drawn.rows)[:, 0].tolist() if judge else [None] * len(texts)
    return [
        Answer(text.strip(), reward, fact_feedback.verdict(fact, text) if fact else None)
        for text, reward in zip(texts, rewards, strict=True)
    ]


def _draw(name: str, questions: Sequence[Question], models: Mapping[str, Model], seed: int) -> list[_Draws]:
    prompts, found = [each.ranking.prompt for each in questions for _ in range(_SAMPLES)], []
    responses = roll_out(models[name], prompts, PPO_TOKENS, seed).responses
    for first, question in zip(range(0, len(prompts), _SAMPLES), questions, strict=True):
        drawn, kl = Rollouts(prompts[first : first + _SAMPLES], responses[first : first + _SAMPLES]), None
        if name != BASE:
            own, reference = (token_logs(models[each].network, drawn.rows, drawn.places) for each in (name, SFT))
            kl = (own - reference).sum().item() / _SAMPLES
        found.append(_Draws(_scored(drawn, question, models), kl))
    return found


def _mean(values: Sequence[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return mean(known) if known else None


def _result(draws: list[_Draws], rivals: list[_Draws]) -> Result:
    pairs = zip(draws, rivals, strict=False)
    return Result(
        answers=[each.commonest for each in draws[:_SHOWN]],
        reward=_mean([answer.reward for each in draws for answer in each.answers]),
        kl=_mean([each.kl for each in draws]),
        right=_mean([float(verdict != fact_feedback.WRONG) for each in draws for verdict in each.verdicts]),
        preferred=_mean([fact_feedback.win_rate(x.verdicts, rival.verdicts) for x, rival in pairs if x.verdicts]),
    )


def _ranking(question: Question, models: Mapping[str, Model]) -> Ranking:
    prompt, rows = question.ranking.prompt, question.ranking.rows
    given = Rollouts([prompt] * len(rows), [row[len(prompt) :] for row in rows])
    return Ranking(question.text, _scored(given, question, models))


def measure(models: Mapping[str, Model], questions: Sequence[Question], seed: int) -> Job[Report]:
    """`models` holds the base model and the stages that are done. All get the same tokens and the same noise."""
    draws: dict[str, list[_Draws]] = {name: [] for name in MODELS if name in models}
    rankings, batch = [], 16 if models[BASE].network.config.is_small else 2
    for first in range(0, len(questions), batch):
        some = questions[first : first + batch]
        rankings += [_ranking(each, models) for each in some]
        for name, found in draws.items():
            yield Progress("Asking the held-out prompts", first, len(questions))
            found += _draw(name, some, models, step_seed(seed, first))
    results = {name: _result(found, draws.get(SFT, [])) for name, found in draws.items()}
    if SFT in results:  # against itself, it would get a half by definition
        results[SFT] = replace(results[SFT], preferred=None)
    rewards = [[x.reward for x in each.answers if x.reward is not None] for each in rankings]
    return Report(
        done=[name for name in models if name != BASE],
        prompts=[each.text for each in questions[:_SHOWN]],
        results=results,
        rankings=rankings[:_SHOWN],
        agreement=_mean([float(better > worse) for each in rewards for better, worse in combinations(each, 2)]),
    )
