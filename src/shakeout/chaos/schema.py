"""The experiment file."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from shakeout.base.documents import SchemaVersion, Section, problem
from shakeout.base.errors import suggest

_ID = r"^[a-z0-9]+(?:-[a-z0-9]+)*$"
# YAML 1.2 numbers that JSON does not spell that way, and that our reader leaves as text.
_OTHER_NUMBER = re.compile(
    r"\.\d{1,20}|\+\d{1,20}(\.\d+)?|\d{1,20}\.|\d{1,20}[eE]\d{1,2}", re.ASCII
)


def _number(value: object) -> object:
    return float(value) if isinstance(value, str) and _OTHER_NUMBER.fullmatch(value) else value


def _whole(value: object) -> object:
    """To the JavaScript that first read these files, 5000.0 is a whole number."""
    value = _number(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


_WHOLE, _NUMBER = BeforeValidator(_whole), BeforeValidator(_number)
_LONGEST_MS = 10**12
Text = Annotated[str, Field(min_length=1)]
Layer = Literal[
    "L0-infra",
    "L1-model-runtime",
    "L2-agent-runtime",
    "L3-orchestration",
    "L4-business-logic",
    "L5-human-trust",
]


class _Described(Section):
    """The text under each field is what editors show for its key."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Safety(_Described):
    allowed_environments: list[Text] = Field(min_length=1)
    """Where this may run. Any but ci, development, local, staging and test needs approval."""
    destructive: bool = False
    """Must be true to kill a process."""
    max_injections: Annotated[int, Field(gt=0), _WHOLE] | None = None
    """How often the fault may fire. Unlimited by default."""


class Target(_Described):
    adapter: Text
    """The name of one of the host's adapters, such as runtime, database, process or state."""
    selector: dict[str, Any]
    """Where the fault strikes. The adapter says which keys exist."""


class Trigger(_Described):
    when: Literal["immediate", "before", "after"]
    """`after` injects after the exercise; the others before it."""
    probability: Annotated[float, Field(ge=0, le=1), _NUMBER] = 1
    """The chance that the seed selects this run. It is drawn once."""


class OracleEntry(_Described):
    name: Text
    params: dict[str, Any] = Field(default_factory=dict)
    """Given to the oracle as `context.params`."""
    timeout_ms: Annotated[float, Field(gt=0, le=_LONGEST_MS), _NUMBER] | None = None
    """By default the experiment's."""


class Delay(Section):
    type: Literal["delay"]
    duration_ms: Annotated[int, Field(ge=0, le=_LONGEST_MS), _WHOLE]


class Duplicate(_Described):
    type: Literal["duplicate"]
    count: Annotated[int, Field(ge=2), _WHOLE]
    """The deliveries in all."""


class Drop(Section):
    type: Literal["drop"]


class Throw(Section):
    type: Literal["throw"]
    error_type: Text
    message: str | None = None

    @property
    def text(self) -> str:
        return self.error_type if self.message is None else self.message


class ReplaceResult(Section):
    type: Literal["replace_result"]
    content: str


class KillProcess(Section):
    type: Literal["kill_process"]
    signal: Literal["SIGKILL"] = "SIGKILL"


Effect = Delay | Duplicate | Drop | Throw | ReplaceResult | KillProcess
_EFFECT_TYPES = ("delay", "duplicate", "drop", "throw", "replace_result", "kill_process")


class FaultEntry(Section):
    """One fault of a saved finding. The adapter knows which kinds and places exist."""

    kind: Text
    variant: Text | None = None
    at: Text
    service: Text | None = None
    occurrence: int = Field(default=1, ge=1)


class Experiment(_Described):
    """One fault, where it strikes, and the oracles that must hold in spite of it."""

    schema_version: SchemaVersion = 1
    id: str = Field(json_schema_extra={"pattern": _ID})
    description: Text
    seed: Text
    """Starts the generator that the trigger, the adapter and the oracles share."""
    layer: Layer
    discovered_from: str | None = None
    """The incident, finding or hypothesis behind this experiment."""
    tags: list[str] = Field(default_factory=list)
    """The PR tier leaves those tagged `nightly` or `network` to the nightly tier."""
    timeout_ms: Annotated[int, Field(gt=0, le=_LONGEST_MS), _WHOLE]
    """The limit for each phase."""
    cleanup: Literal["always", "on_success", "never"] = "always"
    safety: Safety
    target: Target
    trigger: Trigger
    effect: Annotated[Effect, Field(discriminator="type")] | None = None
    host: Text | None = None
    """The Python file with the host, from this file. By default the nearest chaos_host.py."""
    scenario: Any = None
    """For a saved finding: the scenario's path from this file, or the scenario itself."""
    faults: list[FaultEntry] = Field(default_factory=list)
    """For a saved finding, in place of `effect`."""
    assumes: Literal["retry", "ignore", "writes"] | None = None
    oracles: list[OracleEntry] = Field(min_length=1)

    @property
    def _is_a_finding(self) -> bool:
        """`faults: []` is for a harm that needs none."""
        return bool(self.faults) or ("faults" in self.model_fields_set and self.effect is None)

    def to_json(self) -> dict[str, Any]:
        """The keys that were given, as a file spells them."""
        return self.model_dump(by_alias=True, exclude_unset=True, warnings=False)

    @field_validator("id")
    @classmethod
    def _is_a_slug(cls, name: str) -> str:
        if not re.fullmatch(_ID, name):
            raise problem(f"`{name}` must be lower-case letters and digits, joined by hyphens")
        return name

    @field_validator("effect", mode="before")
    @classmethod
    def _has_a_known_type(cls, effect: object) -> object:
        if isinstance(effect, dict) and effect.get("type") not in _EFFECT_TYPES:
            if "type" not in effect:
                raise problem("`type` is required")
            kind = str(effect["type"])
            raise problem(f"unknown type `{kind}`; {suggest(kind, _EFFECT_TYPES)}", "type")
        return effect

    @model_validator(mode="after")
    def _injects_one_way(self) -> Self:
        if self.effect is None and not self._is_a_finding:
            raise problem("`effect` is required (or `faults`, with a `scenario`)")
        if self.effect is not None and self.faults:
            raise problem("give either `effect` or `faults`, not both", "faults")
        if self._is_a_finding and not (isinstance(self.scenario, str | dict) and self.scenario):
            raise problem("`faults` needs a `scenario`: its path, or its contents", "faults")
        if self.scenario is not None and not self._is_a_finding:
            raise problem("`scenario` goes with `faults`", "scenario")
        return self
