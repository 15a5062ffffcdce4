"""Records how files change in the trial's folder, and which tool call each change belongs to.

The folder is looked at between the agent's steps. What has changed since the last look was done by
the tool functions that were running. Where a tool's function is not known, it is put down to that
tool's call, unless the file shows itself to be the agent's own.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache

from shakeout.explore.log.events import Action, FileChange, ProcessRun, ToolRun
from shakeout.explore.log.file_changes import Content, changes_in
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.marks import holds_our_ids
from shakeout.explore.log.routes import FILE_VERBS, parse_effect
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.stage.bookkeeping import is_bookkeeping_file
from shakeout.explore.stage.folder import Folder
from shakeout.explore.stage.trial import Trial

_MOST_AT_ONCE = 100  # changes to one file between two looks; beyond that they are only counted


@dataclass
class _File:
    start: Content  # before a tool first changed it
    as_a_whole: bool = False
    standing: list[FileChange] = field(default_factory=list)  # with no `id` if it is no effect


class FileWatch:
    def __init__(self, trial: Trial, folder: Folder) -> None:
        self._trial = trial
        self._recorder = trial.recorder
        self._folder = folder
        self._files: dict[str, _File] = {}
        self._writers: dict[str, Frames] = {}
        self._not_the_agents: set[str] = set()  # logs, and the files of services
        self._guessed: dict[tuple[str, str], list[FileChange]] = defaultdict(list)
        baseline = trial.baseline
        self._own = set(baseline.files.own if baseline else ())
        self._required = baseline.files.required if baseline else frozenset()
        self._usual = baseline.files.names if baseline else frozenset()
        # Listing a large folder at every step is slow, and Python announces what it writes.
        self._lists_folder = baseline is None or baseline.files.names_vary
        self.is_told_of_writes = False
        self.found_tools: set[str] = set()
        self._running: dict[int, Action] = {}

    def new_process(self) -> None:
        """Call after a kill. A resumed tool may run before its function is found again."""
        self.look()
        self.found_tools, self._running = set(), {}

    def note_writing(self, path: str | None, frames: Frames, *, is_log: bool) -> None:
        """With no `path`, another process is starting, which announces nothing."""
        if path is None:
            self._lists_folder = True
        elif name := self._folder.name_of(path):
            self._writers[name] = frames
            self._not_the_agents |= {name} if is_log else set()

    def note_begin(self, action: Action) -> None:
        self._running[action.id] = action

    def note_end(self, action: Action) -> None:
        self.look()
        self._running.pop(action.id, None)

    def note_service(self) -> None:
        """A server that shares the folder has just answered. Its call is the effect."""
        for name in self._folder.changed(self._folder.everything() - self._writers.keys()):
            if name not in self._usual:
                self._not_the_agents.add(name)
            else:
                self._record(name)

    def look(self) -> None:
        is_blind = self._lists_folder or not self.is_told_of_writes
        names = self._folder.everything() if is_blind else self._usual
        for name in self._folder.changed({*names, *self._writers} - self._not_the_agents):
            self._record(name)

    @property
    def tool_calls(self) -> tuple[str, ...]:
        """The ids of those that may be at work just now."""
        calls, running = self._recorder.tool_calls, self._running_calls()
        return tuple(
            each
            for each in self._trial.calls_under_way
            if not calls[each].is_answer
            and (each in running or calls[each].call.name not in self.found_tools)
        )

    def _running_calls(self) -> set[str]:
        runs = (each for each in self._running.values() if isinstance(each, ToolRun))
        return {call for each in runs for call in each.during}

    def _record(self, name: str) -> None:
        content = self._folder.content(name)
        if not self._recorder.tool_calls:
            self._files[name] = _File(content)
            return
        file = self._files.get(name) or _File(self._folder.original_content(name))
        self._files[name] = file
        changes = self._changes(name, file, content)
        before: dict[object, list[FileChange]] = defaultdict(list)
        for change in file.standing:
            before[_identity(change)].append(change)
        file.standing = []
        is_session = isinstance(content, str) and holds_our_ids(content)
        tables = {e.subject for e in changes if any(map(_has_an_id, e.fields.values()))}
        for change in changes:
            known = before[_identity(change)]
            holds_ids = is_session or change.subject in tables
            file.standing.append(known.pop(0) if known else self._add(change, name, holds_ids))
        for change in (each for group in before.values() for each in group if each.id):
            self._recorder.complete(change, lasting=False)
        if not any(each.id for each in file.standing) and not any(before.values()):
            self._files[name] = _File(content)

    def _changes(self, name: str, file: _File, content: Content) -> list[FileChange]:
        clean = self._trial.comparable
        changes = changes_in(clean(name), file.start, content, clean, as_a_whole=file.as_a_whole)
        if isinstance(content, str) and len(changes) - len(file.standing) > _MOST_AT_ONCE:
            file.as_a_whole = True
            return self._changes(name, file, content)
        baseline = self._trial.baseline
        return list(map(baseline.files.named, changes)) if baseline else changes

    def _add(self, change: FileChange, name: str, holds_ids: bool) -> FileChange:
        subject, during = change.subject, self.tool_calls
        baseline = self._trial.baseline
        if baseline and subject in baseline.files.unsteady:
            return change
        tools = {self._recorder.tool_calls[each].call.name for each in during}
        if tools and tools <= self._trial.terms.reading_tools:
            return change
        # Recovery code may finish a tool's work by itself.
        is_sure = bool(self._running_calls()) or subject in self._required - self._own
        if not is_sure and (not during or holds_ids or subject in self._own):
            self._mark_as_own(change)
            return change
        running = list(self._running.values())
        processes = [each for each in running if isinstance(each, ProcessRun)]
        doer = next(iter(processes or running), None) if len(during) == 1 else None
        frames = self._writers.get(name) or (doer.frames if doer else ())
        change = replace(change, during=during, frames=frames)
        change = self._recorder.add(replace(change, cause=self._trial.cause_of(change, frames)))
        self._guessed[subject] += [] if is_sure else [change]
        return change

    def _mark_as_own(self, change: FileChange) -> None:
        if change.subject not in self._own:
            self._own.add(change.subject)
            self._recorder.add(replace(change, fields={}, steps={}, lasting=False, is_own=True))
        for guess in self._guessed.pop(change.subject, ()):
            self._recorder.complete(guess, lasting=False)


def files_that_matter(settings: Settings, databases: Iterable[str]) -> Callable[[str], bool]:
    """`databases` are the files that the scenario declares. A folder's name ends with a slash."""
    patterns = (parse_effect(rule.never or rule.effect or "") for rule in settings.rules)
    named = [str(each.target) for each in patterns if each.verb in FILE_VERBS]
    declared = set(databases)

    @cache
    def matters(name: str) -> bool:
        if name in declared or any(fnmatchcase(name, each) for each in settings.ignore.files):
            return False
        is_named = any(fnmatchcase(name, each) or each.startswith(name) for each in named)
        return is_named or not is_bookkeeping_file(name)

    return matters


def _has_an_id(value: object) -> bool:
    return isinstance(value, str) and "<id>" in value


def _identity(change: FileChange) -> object:
    return change.place, tuple(change.fields.items())
