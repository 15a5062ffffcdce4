"""Fetching a failed CI run: GitHub Actions' logs and artifacts, or another provider's raw log."""

import re
from pathlib import Path
from typing import Any

from yarl import URL

from shakeout.base.errors import InputError, suggest
from shakeout.base.files import write_text
from shakeout.base.secrets import Redactor
from shakeout.flaky.investigate.artifacts import check_size, files_in
from shakeout.flaky.investigate.attempts import slug
from shakeout.flaky.investigate.github import GitHub
from shakeout.flaky.investigate.logs import decode_log
from shakeout.flaky.investigate.records import ArtifactError, CiAnalysis
from shakeout.flaky.investigate.repository import is_secrets_file
from shakeout.flaky.investigate.rest import Api, ServiceError, without_credentials

MAX_JOBS = 10

_LINK = re.compile(r"https?://[^\s<>()\[\]\"'|]+", re.IGNORECASE)
_TRUNK = re.compile(r"https?://([^/@\s]*@)?([\w-]+\.)*trunk\.io\.?([:/?#]|$)", re.IGNORECASE)
_RUN = r"/actions/runs/(?P<run>\d+)(/attempts/(?P<attempt>\d+))?(/job/(?P<job>\d+))?"
_FAILED = ("failure", "timed_out", "cancelled")
_NO_TEXT = "It holds no text that may be read."
TRUNK_REFUSAL = "Trunk links are not accepted; give the link of the CI run itself"


def check_link(link: str, github: GitHub) -> str:
    try:
        usable = re.match(r"https?://", link) and URL(link).host
    except ValueError:
        usable = None
    if _TRUNK.match(link):
        raise InputError(TRUNK_REFUSAL)
    if not usable:
        raise InputError(f"`{link}` is not an http or https link; for a file, use --log")
    if re.search(_RUN, link) and not github.link_pattern(_RUN).match(link):
        raise InputError(f"this run is not on {github.server}; set GITHUB_SERVER_URL to its server")
    return link


def without_trunk_links(text: str) -> str:
    return _LINK.sub(lambda at: "[Trunk link refused]" if _TRUNK.match(at[0]) else at[0], text)


def runs_linked_in(text: str, github: GitHub) -> list[str]:
    """Only runs on our own GitHub. Anyone can write a ticket, so no other link is followed."""
    return list(dict.fromkeys(found[0] for found in github.link_pattern(_RUN).finditer(text)))


class CiFiles:
    """What has been fetched for one ticket, saved as text with its secrets hidden."""

    def __init__(self, folder: Path, github: GitHub, redact: Redactor) -> None:
        self.analysis = CiAnalysis()
        self.files: dict[str, Path] = {}
        self.artifacts: dict[str, dict[str, Any]] = {}
        self._folder = folder
        self._github = github
        self._redact = redact
        self._tried: dict[str, str] = {}

    async def fetch(self, link: str) -> None:
        try:
            if run := self._github.link_pattern(_RUN).match(link):
                await self._fetch_run(run)
            else:
                await self._fetch_raw_log(link)
        except ServiceError as error:
            self._note(without_credentials(link), error)
        else:
            self.analysis.urls_read.append(without_credentials(link))

    async def download(self, name: str) -> str:
        """Says how it went."""
        if name not in self.artifacts:
            return f"There is no such artifact; {suggest(name, self.artifacts)}"
        if name not in self._tried:
            self._tried[name] = "It is being downloaded."
            try:
                saved = await self._download(name, self.artifacts[name])
                self._tried[name] = "\n".join(["Saved:", *saved[:100]] if saved else [_NO_TEXT])
            except ServiceError as error:
                self._note(name, error)
                self._tried[name] = f"It could not be downloaded: {error}"
        return self._tried[name]

    async def _fetch_raw_log(self, link: str) -> None:
        url = URL(link)
        response = await Api(str(url.host), str(url.origin()), {}).call("GET", link)
        if "html" in response.headers.get("Content-Type", ""):
            raise ServiceError("this is a web page; link to the raw log, or save it and use --log")
        self._save(f"{slug(f'{url.host}{url.path}')}.log", response.body)

    async def _fetch_run(self, link: re.Match[str]) -> None:
        api, actions = self._github.api, f"/repos/{link['repository']}/actions"
        run = f"{actions}/runs/{link['run']}"
        if link["job"]:
            jobs = [await api.get(f"{actions}/jobs/{link['job']}")]
        else:
            # A flake is often run again until it passes, and by default only that run is listed.
            listing = f"attempts/{link['attempt']}/jobs?" if link["attempt"] else "jobs?filter=all&"
            jobs = await api.pages(f"{run}/{listing}per_page=100", "jobs")
            jobs = [job for job in jobs if job.get("conclusion") in _FAILED]
            jobs.sort(key=lambda job: _FAILED.index(job["conclusion"]))
            if not jobs:
                raise ServiceError("no job of this run failed")
        for job in jobs[:MAX_JOBS]:
            try:
                log = await api.call("GET", f"{actions}/jobs/{job['id']}/logs")
                self._save(f"job-{job['id']}-{slug(job.get('name', ''))}.log", log.body)
            except ServiceError as error:
                self._note(f"the log of {job.get('name')}", error)
        for each in await api.pages(f"{run}/artifacts?per_page=100", "artifacts"):
            taken = each["name"] in self.artifacts
            name = f"{each['name']}-{each['id']}" if taken else each["name"]
            self.artifacts[name] = each | {"path": f"{actions}/artifacts/{each['id']}/zip"}

    async def _download(self, name: str, artifact: dict[str, Any]) -> list[str]:
        if artifact.get("expired"):
            raise ServiceError("it has expired")
        check_size(artifact.get("size_in_bytes", 0))
        response = await self._github.api.call("GET", artifact["path"])
        folder, saved = f"artifacts/{slug(name)}", []
        for member, data in files_in(artifact["name"], response.body):
            if not is_secrets_file(member):
                # A flat name cannot lead out of the folder. No runner takes a .log for a test,
                # whereas pytest runs the examples in any test*.txt below it.
                file = f"{folder}/{slug(member).removesuffix('.log')}.log"
                saved += [file] if self._save(file, data) else []
        self.analysis.artifact_locations.append(str(self._folder / folder))
        return saved

    def _save(self, name: str, data: bytes) -> bool:
        if any("\0" in line for line in decode_log(data[:4096])):
            return False
        self.files[name] = self._folder / name
        write_text(self.files[name], self._redact("\n".join(decode_log(data))) + "\n")
        return True

    def _note(self, name: str, error: ServiceError) -> None:
        self.analysis.artifact_errors.append(ArtifactError(artifact_name=name, error=str(error)))
