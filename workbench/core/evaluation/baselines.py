"""What a classifier achieves with no language model."""

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.results import Rate
from workbench.core.evaluation.task_examples import CLASSES
from workbench.core.evaluation.tasks import Task
from workbench.core.events import Job, Progress

_FOLDS, _NEIGHBORS = 5, 15


def classification_baselines(task: Task) -> Job[dict[str, Rate]]:
    """On the task's examples, fitted on its training file, or else on the other folds of its own."""
    if task.kind != CLASSES:
        raise WorkbenchError(f"Baselines are for classification, and this task's kind is “{task.kind}”.")
    from sklearn.dummy import DummyClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier

    texts, known = (np.array([" ".join(x.texts) for x in each], object) for each in (task.examples.items, task.pool))
    golds, labels = (np.array([x.gold for x in each]) for each in (task.examples.items, task.pool))
    folds, rights = 1 if task.separate_pool else min(_FOLDS, len(texts)), dict[str, int]()
    for fold in range(folds):  # the examples are the first of a pool that is their own file
        yield Progress("Fitting the baselines", fold, folds)
        asked, seen = (
            np.arange(len(texts)) % folds == fold,
            (np.arange(len(known)) % max(2, folds) != fold) | task.separate_pool,
        )
        classifiers = {
            "majority class": DummyClassifier(),
            "bag of words, nearest neighbours": KNeighborsClassifier(min(_NEIGHBORS, int(seen.sum())), metric="cosine"),
            "bag of words, logistic regression": LogisticRegression(alpha=0.25, max_iter=500),
        }
        try:
            words = TfidfVectorizer(token_pattern=r"\w+", sublinear_tf=True)
            bags, asked_bags = words.fit_transform(known[seen]), words.transform(texts[asked])
            for name, classifier in classifiers.items():
                said = classifier.fit(bags, labels[seen]).predict(asked_bags)
                rights[name] = rights.get(name, 0) + int((said == golds[asked]).sum())
        except ValueError as error:
            raise WorkbenchError(f"There is too little to fit the baselines on: {error}") from error
    return {name: Rate(right, len(texts)) for name, right in rights.items()}
