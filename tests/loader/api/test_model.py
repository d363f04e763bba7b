"""Any order of an operator's and a publisher's acts, against a model of what may run.

Each version of a package returns its own name and number, so a result says which bytes ran.
"""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from signers import Signer
from skillcell import Loader, ManifestBindingDriftError, Policy, SkillcellError, TrustedKey
from skillcell.cells import linux
from skillcell.state import snapshots
from skillcell.state.signatures import signing
from support import returning

pytestmark = pytest.mark.slow

PLACES = st.sampled_from(["a", "b", "c"])
NAMES = st.sampled_from(["kit", "aid"])
VERSIONS = st.tuples(NAMES, st.integers(1, 3))
HOSTS = st.sampled_from([0, 1])


class Model(RuleBasedStateMachine):
    """The second host lists the publisher's key, for the name `kit` alone. Both share one lock."""

    def __init__(self, hosts, keys, root, tally):
        super().__init__()
        self.hosts, self.keys, self.tally = hosts, keys, tally
        self.root = Path(tempfile.mkdtemp(dir=root))
        self.disk, self.signatures = {}, {}
        self.lock = {}  # By name: the place, and its retired versions followed by the approved one
        self.revoked = {}  # By version: the name that was revoked
        self.pins = [{}, {}]  # By name: the place, the version, and whether a signature admitted it

    def teardown(self):
        for host in self.hosts:
            for skill in host.skills:
                host.unload(skill.name)
        Path(host._lock.path).unlink(missing_ok=True)

    def is_banned(self, version):
        name = version[0]
        return version in self.revoked or (name not in self.lock and name in self.revoked.values())

    def history(self, name):
        return self.lock.get(name, (None, []))[1]

    def is_sound(self, place):
        return place in self.disk and self.signatures.get(place, [self.disk[place]])[0] == self.disk[place]

    def admission(self, host, place):
        """The pin that a load of this place would give, or None."""
        if not self.is_sound(place):
            return None
        version = self.disk[place]
        name = version[0]
        if self.history(name)[-1:] == [version]:
            return self.lock[name][0], version, False
        vouched = host == 1 and name == "kit" and self.signatures.get(place) == (version, "listed")
        retired = any(version in versions for _, versions in self.lock.values())
        if (
            vouched
            and not retired
            and not self.is_banned(version)
            and self.lock.get(name, [place])[0] == place
        ):
            return place, version, True
        return None

    def serves(self, pin):
        _, version, signed = pin
        return not self.is_banned(version) and (signed or version in self.history(version[0]))

    @initialize(versions=st.tuples(VERSIONS, VERSIONS))
    def start(self, versions):
        self.edit("a", ("kit", 1))
        self.sign("a", "listed")
        for place, version in zip("bc", versions, strict=True):
            self.edit(place, version)
        self.approve("b", stale=False)

    @rule(place=PLACES, version=VERSIONS, key=st.sampled_from([None, None, "listed"]))
    def edit(self, place, version, key=None):
        (self.root / place).mkdir(exist_ok=True)
        for path, text in returning(list(version), version[0]).items():
            (self.root / place / path).write_text(text)
        self.disk[place] = version
        if key:
            self.sign(place, key)

    @rule(place=PLACES, key=st.sampled_from(["listed", "unlisted", None]))
    def sign(self, place, key):
        path = self.root / place / "skill.oms.sig"
        path.unlink(missing_ok=True)
        self.signatures.pop(place, None)
        if key and place in self.disk:
            hashes = snapshots.take(str(path.parent), linux, None).hashes
            path.write_bytes(signing.bundle(path.parent, hashes, self.keys[key].private, [], str))
            self.signatures[place] = self.disk[place], key

    @rule(releases=st.lists(st.tuples(VERSIONS, st.booleans()), min_size=2, max_size=4))
    def publish(self, releases):
        """Signed releases in one place. Single steps would seldom make a rollback."""
        for version, approve in releases:
            self.edit("a", version, "listed")
            if approve:
                self.approve("a", stale=False)
            self.load(1, "a")

    @rule(old=PLACES, new=PLACES, rename=st.booleans())
    def copy(self, old, new, rename):
        if old != new and old in self.disk:
            shutil.rmtree(self.root / new, ignore_errors=True)
            (shutil.move if rename else shutil.copytree)(self.root / old, self.root / new)
            for table in (self.disk, self.signatures):
                table.pop(new, None)
                if old in table:
                    table[new] = table.pop(old) if rename else table[old]

    @rule(place=PLACES, stale=st.sampled_from([False, False, False, True]))
    def approve(self, place, stale):
        if place not in self.disk:
            return
        version, source = self.disk[place], self.root / place
        name = version[0]
        digest = "sha256:" + "0" * 64 if stale else snapshots.take(str(source), linux, None).digest
        free = self.lock.get(name, [place])[0] == place or self.history(name)[-1] == version
        if stale or not free or not self.is_sound(place):
            with pytest.raises(SkillcellError):
                self.hosts[0].approve(source, digest=digest)
            return
        self.hosts[0].approve(source, digest=digest)
        replaced = [each for each, (at, _) in self.lock.items() if each == name or at == place]
        earlier = [old for each in replaced for old in self.lock.pop(each)[1] if old != version]
        self.lock[name] = place, [*earlier, version]
        self.revoked.pop(version, None)

    @rule(host=HOSTS, name=NAMES)
    def revoke(self, host, name):
        pin = self.pins[host].get(name)
        if name not in self.lock and not pin:
            with pytest.raises(SkillcellError):
                self.hosts[host].revoke(name)
            return
        self.hosts[host].revoke(name)
        place, versions = self.lock.pop(name, (None, []))
        versions += filter(None, [self.disk.get(place), pin and pin[1]])
        self.revoked |= dict.fromkeys(set(versions) - {each[-1] for _, each in self.lock.values()}, name)

    @rule(host=HOSTS, place=PLACES)
    def load(self, host, place):
        self.enter(host, place, None, lambda: self.hosts[host].load(self.root / place))

    @rule(host=HOSTS, name=NAMES)
    def reload(self, host, name):
        if name in self.pins[host]:
            place = Path(self.hosts[host]._table.find(name).source).name
            self.enter(host, place, name, lambda: self.hosts[host].reload(name))

    def enter(self, host, place, old, act):
        pins, pin = self.pins[host], self.admission(host, place)
        if pin is None:
            with pytest.raises(SkillcellError):
                act()
            self.tally.add("refused")
            return
        name = pin[1][0]
        holder = pins.get(name)
        if holder and name != old and self.serves(holder) and holder[0] != pin[0] and holder[1] != pin[1]:
            with pytest.raises(ManifestBindingDriftError):
                act()
            return
        act()
        pins.pop(old, None)
        pins[name] = pin

    @rule(host=HOSTS, name=NAMES)
    def unload(self, host, name):
        if self.pins[host].pop(name, None):
            self.hosts[host].unload(name)

    @invariant()
    def each_call_runs_the_approved_bytes_or_nothing(self):
        for host, pins in zip(self.hosts, self.pins, strict=True):
            live = {f"untrusted__{name}__get": pin for name, pin in pins.items() if self.serves(pin)}
            assert {tool["name"] for tool in host.tools()} == set(live)
            for tool in ("untrusted__kit__get", "untrusted__aid__get"):
                if tool in live:
                    assert host.call(tool) == list(live[tool][1])
                    self.tally.add("signed" if live[tool][2] else "approved")
                else:
                    with pytest.raises(SkillcellError):
                        host.call(tool)
            self.tally.update(["stopped"] * (len(pins) - len(live)))

    @invariant()
    def the_lock_is_the_models(self):
        packages = json.loads(Path(self.hosts[0]._lock.path).read_text())["packages"]
        assert {each["name"]: Path(each["source"]).name for each in packages} == {
            name: place for name, (place, _) in self.lock.items()
        }


def test_unapproved_bytes_never_run_and_approved_ones_always_do(loader, tmp_path):
    keys, tally = {name: Signer(tmp_path, name) for name in ("listed", "unlisted")}, set()
    with Loader(Policy(keys=[TrustedKey(keys["listed"].public, "kit")]), prestart=()) as second:
        run_state_machine_as_test(
            lambda: Model([loader, second], keys, tmp_path, tally),
            settings=settings(max_examples=25, stateful_step_count=40, phases=[Phase.generate]),
        )
    assert tally == {"approved", "signed", "refused", "stopped"}
