"""The files that a role may read: the project's own, less anything that holds secrets."""

import os
import re
import subprocess
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from shakeout.base.errors import InputError, suggest
from shakeout.base.files import read_text
from shakeout.base.secrets import HIDDEN, Redactor, holds_private_key, without_credential_literals
from shakeout.base.wording import clip, count
from shakeout.flaky.investigate.records import CodeSnippet

MAX_LINES_A_READ = 400
MAX_MATCHES = 200
_LONGEST_LINE = 2_000

SOURCE_SUFFIXES = frozenset(
    {".py", ".go", ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".java", ".kt", ".scala"}
    | {".rb", ".rs", ".cs", ".c", ".cc", ".cpp", ".h", ".php", ".swift"}
)
_SECRET_FOLDERS = {".git", ".hg", ".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker"}
_SECRET_FILES = re.compile(
    r"\.env([._-].*|rc)?|.*\.env|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|my\.cnf|dev\.vars)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|.*kubeconfig.*|auth\.json|local_settings\.py|secrets?\.py"
    r"|.*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|gpg|asc|tfvars|tfstate)(\.\w+)?",
    re.IGNORECASE,
)
# `credentials.json` holds secrets, while `test_credentials.py` is code about them.
_SECRET_DATA = re.compile(
    r"(^|[^a-z])(secrets?|credentials?|passwords?|tokens?|api.?keys?|service.?account)([^a-z]|$)",
    re.IGNORECASE,
)
_LITERAL_COMMENT_OR_LONG_WORD = re.compile(r""""[^"\n]*"|'[^'\n]*'|#.*|//.*|[\w-]{12,}""")
CACHE_FOLDERS = frozenset(
    {".git", ".hg", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
)


class Refused(Exception):
    """A read or a patch that is not allowed. The message is for the model and the user alike."""


def is_installed(folder: Path) -> bool:
    markers = ("pyvenv.cfg", "conda-meta")
    named = folder.name in ("node_modules", ".tox", ".nox")
    return named or any(os.path.exists(folder / marker) for marker in markers)


def is_secrets_file(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(
        _SECRET_FOLDERS.intersection(part.lower() for part in path.parts)
        or _SECRET_FILES.fullmatch(path.name)
        or (path.suffix not in SOURCE_SUFFIXES and _SECRET_DATA.search(name))
    )


def git(folder: Path, *arguments: str) -> str | None:
    """Its output, or None where it fails or there is no git."""
    # Inside a git hook these would point every command at the user's own index.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True)
    except OSError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None


def lines_of(text: str) -> list[str]:
    """Split as editors and tracebacks count, which `splitlines` does not at a form feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


class Repository:
    def __init__(self, root: Path, out: Path, redact: Redactor) -> None:
        self.root = root.resolve()
        self.out = out.resolve()
        self._redact = redact
        self.files = sorted(name for name in self._listing() if not self._is_output(name))
        self._known = set(self.files)

    def _listing(self) -> Iterator[str]:
        listed = git(self.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if listed:
            yield from {name for name in listed.split("\0") if os.path.isfile(self.root / name)}
            return
        for folder, folders, files in os.walk(self.root):
            here = Path(folder)
            folders[:] = [
                name
                for name in folders
                if name not in CACHE_FOLDERS and not is_installed(here / name)
            ]
            yield from (str((here / name).relative_to(self.root)) for name in files)

    def _is_output(self, name: str) -> bool:
        return self.root in self.out.parents and (self.root / name).is_relative_to(self.out)

    def locate(self, file: str) -> str:
        """The file's true name below the root, links followed. It need not exist."""
        try:
            path = (self.root / file).resolve()
        except (OSError, ValueError, RuntimeError):
            raise Refused(f"{file!r} is not a usable path") from None
        if not path.is_relative_to(self.root):
            raise Refused(f"{file} is outside the repository")
        name = str(path.relative_to(self.root))
        if is_secrets_file(name) or is_secrets_file(os.path.relpath(self.root / file, self.root)):
            raise Refused(f"{file} may hold secrets")
        return name

    def text(self, file: str) -> str:
        """As it is on disk. Whatever goes to a model passes through `shown` first."""
        name = self.locate(file)
        if name not in self._known or not os.path.isfile(self.root / name):
            if os.path.lexists(self.root / name):
                raise Refused(f"{file} is a folder, is ignored by git, or is not the project's own")
            nearest = suggest(name, self.files)
            hint = nearest if nearest.startswith("did you") else "list the files to find it"
            raise Refused(f"there is no file {file}; {hint}")
        try:
            text = read_text(self.root / name)
        except InputError as error:
            raise Refused(str(error).replace(f"{self.root}/", "")) from None
        if holds_private_key(text):
            raise Refused(f"{file} holds a private key")
        return text

    def shown(self, file: str, text: str) -> str:
        """With secrets hidden. In code, `password=form.password` is no secret and stays."""
        text = without_credential_literals(text)
        if PurePosixPath(file).suffix not in SOURCE_SUFFIXES:
            return self._redact(text)
        for secret in self._redact.secrets:
            text = text.replace(secret, HIDDEN)
        return _LITERAL_COMMENT_OR_LONG_WORD.sub(lambda found: self._redact(found[0]), text)

    def read(self, file: str, start: int, end: int, why: str) -> CodeSnippet:
        lines = lines_of(self.text(file))
        if not 1 <= start <= min(end, len(lines)):
            raise Refused(f"{file} has {count(len(lines), 'line')}, numbered from 1")
        end = min(end, len(lines), start + MAX_LINES_A_READ - 1)
        text = "\n".join(line.rstrip("\r\n")[:_LONGEST_LINE] for line in lines[start - 1 : end])
        name = self.locate(file)
        return CodeSnippet(
            file=name,
            start_line=start,
            end_line=end,
            snippet=self.shown(name, text),
            why_relevant=why,
        )

    def matching(self, glob: str) -> list[str]:
        pattern = glob.replace("**/", "*")
        return [
            name
            for name in self.files
            if (fnmatch(name, pattern) or fnmatch(os.path.basename(name), pattern))
            and not is_secrets_file(name)
        ]

    def search(self, words: str, glob: str = "*") -> Iterator[tuple[str, int, str]]:
        wanted = words.lower()
        for name in self.matching(glob):
            try:
                text = self.text(name)
            except Refused:
                continue
            if wanted in text.lower():
                for number, line in enumerate(lines_of(text), 1):
                    # Matching after hiding keeps a secret from being guessed letter by letter.
                    if wanted in line.lower():
                        visible = self.shown(name, line[:_LONGEST_LINE])
                        if wanted in visible.lower():
                            yield name, number, clip(visible, 200)
