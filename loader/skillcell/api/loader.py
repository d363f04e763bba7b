"""The blocking API."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, Self
from weakref import finalize

from skillcell.admission.admitter import Core, load_entry
from skillcell.base import background, steps
from skillcell.base.errors import CellError, SkillcellError, StateError, ToolError, UntrustedManifestError
from skillcell.base.places import StrPath
from skillcell.base.steps import Steps
from skillcell.cells.slots import LiveCells
from skillcell.live import presenting
from skillcell.live.headstart import HeadStarts
from skillcell.live.pin import Arguments, Env, Pin
from skillcell.live.skill import Skill
from skillcell.live.table import Table
from skillcell.review.inspecting import Review, review
from skillcell.state.lock import canonical
from skillcell.trust.approvals import Approval
from skillcell.trust.gate import Gate
from skillcell.trust.grants import Grants
from skillcell.trust.policy import Policy
from skillcell.trust.report import Report
from skillcell.unchanged import holds
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import inert

if TYPE_CHECKING:
    from skillcell.api.watching import Change, Watcher
    from skillcell.review.trials import Trial
    from skillcell.trust.approvals import RuntimeSpec


class Loaded(list[Skill]):
    """The skills that `load_all` loaded."""

    refused: dict[str, SkillcellError]
    """The error of each approved package that did not load, by name."""


class Loader:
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
        self.core = Core(policy, lock, cache_dir, audit)
        # For a loader that is dropped unclosed. At exit, the fork servers notice by themselves.
        for part in (self.core.pools, self.core.audit, self.core.lock):
            finalize(self.core, part.close).atexit = False
        self.table = Table()
        self._live = LiveCells(self.core.policy.max_cells, self.core.lock, self.core.audit)
        self._heads = HeadStarts(self.core, self._live)
        self._watchers: list[Watcher] = []
        try:
            servers = [self.core.pools.start(role) for role in prestart]
            self.core.gate()
            if "runner" in prestart and self.core.policy.spares:  # A one-shot command keeps none.
                self._heads.read_ahead()
                self._live.revocations.start()
            for server in servers:
                server.wait_until_ready()
        except BaseException:
            self.close()
            raise

    @property
    def policy(self) -> Policy:
        return self.core.policy

    @property
    def skills(self) -> list[Skill]:
        return list(self.table.skills.values())

    def inspect(self, source: StrPath, *, capabilities: bool = False) -> Report:
        """The stripped report. A bad package gives a refused report, and no error."""
        return review(self.core, source, prose=False, capabilities=capabilities).report

    def review(self, source: StrPath) -> Review:
        """The report with the package's own text, unfenced, for a person to read."""
        return review(self.core, source)

    def trial(
        self, /, source: StrPath, target: str | None = None, args: Sequence[str] = (), **options: Any
    ) -> "Trial":
        """Run an unapproved script or tool in a jail with no grants, and report what it tried."""
        from skillcell.review.trials import trial

        return trial(self.core, source, target, args, **options)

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
        runtime: "StrPath | RuntimeSpec | None" = None,
    ) -> Approval:
        """Approve the bytes that were reviewed, in place of any earlier approval of this source.

        Of that one, the name and the withholding of text carry over. Grants and exceptions do not.
        """
        from skillcell.review.approving import Terms, approve

        if not isinstance(grants, Grants | None):
            raise TypeError("grants must be a skillcell.Grants, such as Grants(read=[...])")
        terms = Terms(
            grants or Grants(),
            name,
            prefix,
            allow_tools,
            prefer_keys,
            withhold_text,
            install,
            with_packages,
            runtime,
        )
        return approve(self.core, source, digest, terms)

    def revoke(self, package: StrPath) -> str:
        """Undo an approval or a signature, by name or path. Its cells end, in every process."""
        from skillcell.review.approving import revoke

        name = revoke(self.core, package, [skill.pin.admission.approval for skill in self.skills])
        self._live.end_revoked()
        return name

    def load(self, source: StrPath) -> Skill:
        """Load what is at `source` now. Where that is loaded already, this is a reload."""
        return self._load(self._heads.locate(source), None)

    def reload(self, name: str) -> Skill:
        """Decide trust afresh. If that fails, the old pin keeps serving."""
        skill = self.table.find(name)
        return self._load(skill.source, skill)

    def load_all(self) -> Loaded:
        """Load every package in the lock. One that fails is logged and passed over."""
        loaded = Loaded()
        loaded.refused = {}
        for name, approval in sorted(self.core.gate().approvals.by_name.items()):
            try:
                loaded.append(self._load(approval.source, None))
            except StateError:
                raise
            except SkillcellError as error:
                import logging

                logging.getLogger("skillcell").warning("%s", error)
                loaded.refused[name] = error
        return loaded

    def unload(self, name: str) -> None:
        pin = self.table.find(name).pin
        self.table.remove(pin)
        self._live.end_stopped(lambda owner: owner.is_unloaded())
        self.core.pools.restock()

    def watch(self, on_change: "Callable[[Change], object] | None" = None) -> "Watcher":
        """Reload skills as their sources or the lock change, and tell `on_change`, from a thread."""
        from skillcell.api.watching import Watcher

        self._watchers.append(watcher := Watcher(self, on_change))
        return watcher

    def tools(self, shape: presenting.Shape = "mcp") -> list[dict[str, Any]]:
        """The live tools, for a model."""
        pins = self.table.serving()
        tools = [tool for pin in pins for tool in presenting.definitions(pin)]
        if agent_skills := [pin for pin in pins if pin.examination.has_instructions]:
            from skillcell.live import shared_tools

            tools += shared_tools.definitions(agent_skills)
        return [presenting.reshaped(tool, shape) for tool in tools]

    def catalog(self) -> str:
        """A line for each loaded Agent Skill, with its name and description, for a system prompt."""
        return presenting.catalog(pin for pin in self.table.serving() if pin.examination.has_instructions)

    def call(
        self, name: str, arguments: Arguments = None, *, timeout: float | None = None, env: Env = None
    ) -> Any:
        """Call a tool by its exposed name. The result is raw, untrusted data."""
        return steps.run(self.steps(name, arguments, timeout, env))

    def steps(self, name: str, arguments: Arguments, timeout: float | None, env: Env = None) -> Steps[Any]:
        if entry := self.table.tools.get(name):
            pin, tool = entry
            return pin.call(pin.slot, tool, arguments, timeout, env)
        if name in names.SHARED_TOOLS:
            from skillcell.live import shared_tools

            return shared_tools.call(self.table, name, arguments, timeout, env)
        raise ToolError(f"No tool named {inert(name)} is loaded. `tools()` lists those that are.")

    def close(self) -> None:
        """End every cell."""
        for watcher in self._watchers:
            watcher.close()
        self._live.revocations.close()
        for skill in self.skills:
            self.table.remove(skill.pin)
        self._live.end_idle()
        background.settle()
        self.core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self, source: str, old: Skill | None) -> Skill:
        core, skills = self.core, self.table.skills
        pin = expected = cell = None
        try:
            gate = core.gate()
            approval = gate.approvals.by_source.get(source)
            if approval and approval.name not in skills:
                expected, cell = self._heads.begin(gate, approval)
            if expected and expected.tree and holds(source, expected.tree):
                pin, entry = expected.pin, expected.log_entry
            else:
                pin = self._pin(gate, source, expected.pin if expected else None)
                entry = load_entry(source, pin.admission)
            core.audit.append(entry)
            same = skills.get(pin.admission.approval.name)
            if same and same.pin.admission == pin.admission and not same.pin.unloaded and old in (None, same):
                return same
            skill = Skill(pin, self._sibling)
            deadline = monotonic() + core.policy.timeout
            if cell and expected and expected.pin.examination is pin.examination:
                self._live.revocations.start()
                steps.run(pin.adopt(cell, deadline))
                cell = None
            elif pin.examination.tools:
                steps.run(pin.bind(deadline))
            return self.table.enter(skill, old)
        except BaseException as error:
            if pin:
                pin.close()
            if pin and isinstance(error, CellError):
                raise pin.lost(pin.name, error) from None
            if isinstance(error, SkillcellError):
                raise core.refused("load", source, error) from None
            raise
        finally:
            if cell:
                cell.close()

    def _pin(self, gate: Gate, source: str, expected: Pin | None) -> Pin:
        """From a new snapshot of `source`."""
        core = self.core
        snapshot = core.examiner.snapshot(source)
        examined = (expected.admission.approval, expected.examination) if expected else None
        examination, admission = core.decide(gate, snapshot, examined)
        if admission.approval.jailed:
            from skillcell.cells import jail

            jail.require(core.pools)
        kind = _server_pin() if examination.packed_launch else Pin
        return kind(core, self._live, snapshot, examination, admission, gate.approvals)

    def _sibling(self, path: str) -> tuple[Pin, str]:
        """The approved Agent Skill that holds `path`. Reading from it does not make its tools live."""
        sources = self.core.gate().approvals.by_source
        folder, pin = path if path.isprintable() else "", None
        while pin is None and (folder := folder.rpartition("/")[0]):
            if pin := next((skill.pin for skill in self.skills if skill.source == folder), None):
                pin.require_standing()
            elif canonical(folder) in sources:
                with self.core.refusals("read", folder):
                    pin = Pin(self.core, self._live, *self.core.admit(folder))
        if pin is None or not pin.examination.has_instructions:
            raise UntrustedManifestError(
                "That path leads out of the skill, and not into an approved Agent Skill. Approve that one."
            )
        return pin, path[len(folder) + 1 :]


def _server_pin() -> type[Pin]:
    from skillcell.servers.pin import ServerPin

    return ServerPin
