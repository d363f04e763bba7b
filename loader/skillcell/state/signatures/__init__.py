"""Who signed a snapshot, by its OpenSSF Model Signing bundle. Offline.

The order of the checks:
1. A cell unwraps the bundle.
2. Each of the operator's keys is tried. A bundle that claims one of them and fails it is refused.
3. Only a payload that a key has verified is read here, and its file list must equal the snapshot's.
4. With no such key, the cell's reading of the list stands in. It can refuse, and never admit.
"""

from collections.abc import Callable, Sequence

from skillcell.base.errors import SignatureError
from skillcell.base.terminal import one_line
from skillcell.trust.policy import TrustedKey
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol.messages.signatures import SIGNATURE, Envelope, Fault, Some, compare
from skillcell_protocol.rules.text import inert

_CAUSES = {
    "bundle": "is not a Sigstore bundle with a signer and a DSSE envelope",
    "statement": "holds no readable list of files",
    "version": "is not an OpenSSF Model Signing v1.0 signature",
    "serialization": "lists shards or another hash, where whole files and sha256 are needed",
}


def signers(
    snapshot: Snapshot, keys: Sequence[TrustedKey], unwrap: Callable[[], Envelope]
) -> tuple[TrustedKey, ...]:
    """The keys that signed exactly these files: none, for a sound bundle from an unknown signer.

    Raises SignatureError for any other bundle.
    """
    envelope = unwrap()
    found: tuple[TrustedKey, ...] = ()
    if keys and envelope.signatures:
        from skillcell.state.signatures import trust

        try:
            found = trust.verifying(keys, envelope)
        except trust.BadSignature as bad:
            raise _refusal(snapshot, str(bad)) from None
    fault = compare(envelope.payload, snapshot.hashes) if found else envelope.fault
    if fault is not None:
        raise _refusal(snapshot, _CAUSES.get(fault.code) or _differences(fault))
    return found


def _refusal(snapshot: Snapshot, cause: str) -> SignatureError:
    return SignatureError(
        f"{one_line(snapshot.source)}: {SIGNATURE} {cause}. Get the package again from its publisher, "
        f"sign it with `skillcell sign`, or delete {SIGNATURE} and review it as unsigned."
    )


def _differences(fault: Fault) -> str:
    kinds = {"not signed": fault.added, "changed": fault.changed, "missing": fault.missing}
    listed = "; ".join(f"{kind}: {_names(some)}" for kind, some in kinds.items() if some.first)
    return f"does not match the files ({listed})"


def _names(some: Some) -> str:
    rest = some.count - len(some.first)
    return ", ".join(map(inert, some.first)) + (f" and {rest} more" if rest > 0 else "")
