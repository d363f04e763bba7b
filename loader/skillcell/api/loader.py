"""The blocking API."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import finalize

from skillcell.admission.admitter import Admitter
from skillcell.admission.examiner import Examiner
from skillcell.base import background, steps
from skillcell.base.closing import Closing
from skillcell.base.errors import SkillcellError, StateError, ToolError
from skillcell.base.places import StrPath, place
from skillcell.base.steps import Steps
from skillcell.cells.pool import Pools
from skillcell.cells.slots import LiveCells
from skillcell.cells.terms import Site
from skillcell.live import presenting, shared_tools
from skillcell.live.dispatch import Arguments, Env
from skillcell.live.loading import Loading
from skillcell.live.skill import Skill
from skillcell.live.table import Table
from skillcell.review.inspecting import Inspector, Review
from skillcell.state.audit import Audit
from skillcell.state.cache import Cache
from skillcell.state.lock import Lock
from skillcell.state.policy_file import load_policy
from skillcell.trust.approvals import Approval, RuntimeSpec
from skillcell.trust.grants import Grants
from skillcell.trust.policy import Policy
from skillcell.trust.report import Report
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import inert

# A host that only loads and calls never pays to import these.
if TYPE_CHECKING:
    from skillcell.api.watching import Change, Watcher
    from skillcell.review.approving import Approver
    from skillcell.review.outcome import Trial


class Loaded(list[Skill]):
    """The skills that `load_all` loaded."""

    refused: dict[str, SkillcellError]
    """The error of each approved package that did not load, by name."""


class Loader(Closing):
    """Inspects, approves, loads and calls packages. Threads may share one, and it survives a fork."""

    def __init__(
        self,
        policy: Policy | StrPath | None = None,
        *,
        lock: StrPath | None = None,
        cache_dir: StrPath | None = None,
        audit: StrPath | None = None,
        prestart: Sequence[str] = ("runner", "parser"),
    ) -> None:
        """`prestart` names the fork servers to start and wait for now. Any other starts on first use."""
        policy, cache = load_policy(policy), place("cache", cache_dir)
        self._pools = Pools(policy, cache)
        self._lock, self._audit, self._cache = (
            Lock(place("lock", lock)),
            Audit(place("audit", audit)),
            Cache(cache),
        )
        self._examiner = Examiner(self._pools, self._cache, self._audit, policy)
        self._admitter = Admitter(policy, self._lock, self._audit, cache, self._examiner)
        self._inspector = Inspector(self._admitter, self._examiner)
        # A host that names its cache may have no other place to write.
        folders = place("folders") if cache_dir is None else f"{cache}/folders"
        self._site = Site(self._pools, policy, self._audit, cache, folders, self._admitter.protected.state)
        self._table, self._live = Table(), LiveCells(policy.max_cells, self._lock, self._audit)
        self._loading = Loading(self._admitter, self._examiner, self._site, self._live, self._table)
        self._watchers: list[Watcher] = []
        # For a loader that is dropped unclosed, with its skills. At exit, the fork servers notice alone.
        for part in (self._pools, self._audit, self._lock):
            finalize(self._admitter, part.close).atexit = False
        try:
            servers = [self._pools.start(role) for role in prestart]
            self._admitter.gate()
            if "runner" in prestart and policy.spares:  # A one-shot command keeps none.
                self._loading.head_starts.read_ahead()
                self._live.revocations.start()
            for server in servers:
                server.wait_until_ready()
        except BaseException:
            self.close()
            raise

    @property
    def policy(self) -> Policy:
        return self._site.policy

    @property
    def skills(self) -> list[Skill]:
        return list(self._table.skills.values())

    def inspect(self, source: StrPath, *, capabilities: bool = False) -> Report:
        """The stripped report. A bad package gives a refused report, and no error."""
        return self._inspector.review(source, prose=False, capabilities=capabilities).report

    def review(self, source: StrPath) -> Review:
        """The report with the package's own text, unfenced, for a person to read."""
        return self._inspector.review(source)

    def trial(
        self, /, source: StrPath, target: str | None = None, args: Sequence[str] = (), **options: Any
    ) -> "Trial":
        """Run an unapproved script or tool in a jail with no grants, and report what it tried."""
        from skillcell.review.trials import trial

        return trial(self._admitter, self._examiner, self._site, source, target, args, **options)

    def approve(
        self,
        source: StrPath,
        *,
        digest: str | None,
        grants: Grants | None = None,
        name: str | None = None,
        prefix: str | None = None,
        allow_tools: Sequence[str] = (),
        prefer_keys: Sequence[str] = (),
        withhold_text: bool | None = None,
        install: bool = False,
        with_packages: Sequence[str] = (),
        runtime: StrPath | RuntimeSpec | None = None,
    ) -> Approval:
        """Approve the bytes that were reviewed, in place of any earlier approval of this source.

        Of that one, the name and the withholding of text carry over. Grants and exceptions do not.
        """
        from skillcell.review.approving import Choices

        if not isinstance(grants, Grants | None):
            raise TypeError("grants must be a skillcell.Grants, such as Grants(read=[...])")
        naming = (name, prefix, allow_tools, prefer_keys, withhold_text)
        return self._approver.approve(
            source, digest, Choices(grants or Grants(), *naming, install, with_packages, runtime)
        )

    @cached_property
    def _approver(self) -> "Approver":
        from skillcell.review.approving import Approver

        return Approver(self._admitter, self._examiner, self._inspector, self._lock, self._audit, self._cache)

    def revoke(self, package: StrPath) -> str:
        """Undo an approval or a signature, by name or path. Its cells end, in every process."""
        name = self._approver.revoke(package, [skill._pin.admission.approval for skill in self.skills])
        self._live.end_revoked()
        return name

    def load(self, source: StrPath) -> Skill:
        """Load what is at `source` now. Where that is loaded already, this is a reload."""
        return self._loading.load(source)

    def reload(self, name: str) -> Skill:
        """Decide trust afresh. If that fails, the old pin keeps serving."""
        skill = self._table.find(name)
        return self._loading.load(skill.source, skill)

    def load_all(self) -> Loaded:
        """Load every package in the lock. One that fails is logged and passed over."""
        loaded = Loaded()
        loaded.refused = {}
        for name, approval in sorted(self._admitter.gate().approvals.by_name.items()):
            try:
                loaded.append(self._loading.load(approval.source))
            except StateError:
                raise
            except SkillcellError as error:
                import logging

                logging.getLogger("skillcell").warning("%s", error)
                loaded.refused[name] = error
        return loaded

    def unload(self, name: str) -> None:
        self._table.remove(self._table.find(name)._dispatcher)
        self._live.end_stopped(lambda owner: owner.is_unloaded())
        self._pools.restock()

    def watch(self, on_change: "Callable[[Change], object] | None" = None) -> "Watcher":
        """Reload skills as their sources or the lock change, and tell `on_change`, from a thread."""
        from skillcell.api.watching import Watcher

        self._watchers.append(watcher := Watcher(self._admitter, self._loading, self._table, on_change))
        return watcher

    def tools(self, shape: presenting.Shape = "mcp") -> list[dict[str, Any]]:
        """The live tools, for a model."""
        pins = self._table.serving()
        tools = [tool for pin in pins for tool in presenting.definitions(pin)]
        if agent_skills := [pin for pin in pins if pin.examination.has_instructions]:
            tools += shared_tools.definitions(agent_skills)
        return [presenting.reshaped(tool, shape) for tool in tools]

    def catalog(self) -> str:
        """A line for each loaded Agent Skill, with its name and description, for a system prompt."""
        return presenting.catalog(pin for pin in self._table.serving() if pin.examination.has_instructions)

    def call(
        self, name: str, arguments: Arguments = None, *, timeout: float | None = None, env: Env = None
    ) -> Any:
        """Call a tool by its exposed name. The result is raw, untrusted data."""
        return steps.run(self._steps(name, arguments, timeout, env))

    def _steps(self, name: str, arguments: Arguments, timeout: float | None, env: Env = None) -> Steps[Any]:
        if entry := self._table.tools.get(name):
            dispatcher, tool = entry
            return dispatcher.call(dispatcher.slot, tool, arguments, timeout, env)
        if name in names.SHARED_TOOLS:
            return shared_tools.call(self._table, name, arguments, timeout, env)
        raise ToolError(f"No tool named {inert(name)} is loaded. `tools()` lists those that are.")

    def close(self) -> None:
        """End every cell."""
        for watcher in self._watchers:
            watcher.close()
        self._live.revocations.close()
        for skill in self.skills:
            self._table.remove(skill._dispatcher)
        self._live.end_idle()
        background.settle()
        for part in (self._pools, self._audit, self._lock):
            part.close()
