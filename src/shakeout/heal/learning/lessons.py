"""Reviewed prohibitions, found by how like the present their symptoms are."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any

from shakeout.base.errors import InputError
from shakeout.heal.changes import LESSON, SYMPTOMS, Change, Refused
from shakeout.heal.diagnosis import Symptoms
from shakeout.heal.extras import need
from shakeout.heal.probation import Trial
from shakeout.heal.signing import Json, digest

Similarity = Callable[[str, str], float]

ALIKE = 0.6
_HARMFUL = -0.01
EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
_FILLER = frozenset({"a", "an", "and", "are", "for", "in", "is", "of", "on", "the", "to", "with"})


def lessons_from(trial: Trial, helped: Sequence[Trial] = ()) -> list[Change]:
    """One against each action of a trial that did measured harm during an incident."""
    gain = trial.gain
    if gain is None or gain > _HARMFUL or trial.symptoms is None:
        return []
    better = dict.fromkeys(change.action for each in helped for change in each.changes)
    why = f"it was rolled back, since {trial.why}" if trial.why else f"its credit was {gain:+.2f}"
    why += f". What helped: {', '.join(better)}." if better else "."
    symptoms = dict(zip(SYMPTOMS, astuple(trial.symptoms), strict=True))
    return [
        Change(
            LESSON,
            {"situation": trial.situation, "forbids": action}
            | {"advice": f"Never use {action} here: {why}", **symptoms},
        )
        for action in dict.fromkeys(each.action for each in trial.changes)
    ]


def by_words(one: str, other: str) -> float:
    first, second = (
        Counter(
            word.removesuffix("s")
            for word in re.findall(r"\w+", text.lower())
            if word not in _FILLER
        )
        for text in (one, other)
    )
    lengths = math.hypot(*first.values()) * math.hypot(*second.values())
    return sum(first[word] * second[word] for word in first) / lengths if lengths else 0.0


def by_meaning() -> Similarity:
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    need("fastembed", "embeddings", "`embeddings: true`")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if all(each["model"] != EMBEDDING_MODEL for each in TextEmbedding.list_supported_models()):
        source = ModelSource(hf=EMBEDDING_MODEL)
        TextEmbedding.add_custom_model(EMBEDDING_MODEL, PoolingType.MEAN, True, source, dim=384)
    try:
        model = TextEmbedding(EMBEDDING_MODEL, threads=1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {EMBEDDING_MODEL}: {error}") from None

    @lru_cache(1024)
    def vector(text: str) -> Any:
        return next(iter(model.embed([text])))

    return lambda one, other: float(vector(one) @ vector(other))


class Lessons:
    def __init__(self, similarity: Similarity = by_words) -> None:
        self.stored: dict[str, Json] = {}
        self._similarity = similarity

    @staticmethod
    def id_of(lesson: Json) -> str:
        symptoms = [lesson[name] for name in SYMPTOMS if name in lesson]
        return digest([lesson["situation"], lesson["forbids"], *symptoms])[:12]

    def add(self, lesson: Json) -> None:
        self.stored.setdefault(self.id_of(lesson), lesson)

    def like(self, situation: str, symptoms: Symptoms | None = None) -> list[Json]:
        """Words are compared only for a lesson that was stored with no symptoms."""

        def similarity(lesson: Json) -> float:
            if SYMPTOMS[0] not in lesson:
                return self._similarity(lesson["situation"], situation)
            learnt = Symptoms(*(lesson[name] for name in SYMPTOMS))
            return learnt.likeness(symptoms) if symptoms else 0

        scored = (
            {"id": name, **each, "similarity": round(similarity(each), 2)}
            for name, each in list(self.stored.items())
        )
        found = [each for each in scored if each["similarity"] >= ALIKE]
        return sorted(found, key=lambda each: -each["similarity"])

    def check(self, change: Change, situation: str, symptoms: Symptoms | None = None) -> None:
        for each in self.like(situation, symptoms):
            if each["forbids"] == change.action:
                reason = f"lesson {each['id']} (similarity {each['similarity']}): {each['advice']}"
                raise Refused("lesson", "FORBIDDEN_BY_LESSON", reason)
