"""Reading `policy.toml`."""

import os

import msgspec
from msgspec.structs import replace

from skillcell.base.errors import StateError
from skillcell.base.places import StrPath, place, real_path
from skillcell.trust.grants import strings
from skillcell.trust.policy import Policy
from skillcell_protocol.rules.text import decode


def load_policy(given: Policy | StrPath | None = None) -> Policy:
    """With real paths. With nothing given, the operator's own. A file's paths start from its folder."""
    if isinstance(given, Policy):
        return _resolved(given, ".")
    if given is None:
        return load_policy(place("policy")) if os.path.lexists(place("policy")) else Policy()
    import tomllib

    try:
        with open(given, "rb") as file:
            policy = msgspec.convert(tomllib.loads(decode(file.read())), Policy)
        path = os.path.abspath(given)
        return _resolved(replace(policy, file=path), os.path.dirname(path))
    except OSError as error:
        raise StateError(f"The policy {given} cannot be read: {error.strerror}. Check its path.") from None
    except UnicodeDecodeError:
        raise StateError(f"The policy {given} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise StateError(f"The policy {given} is not valid: {error}. Correct it.") from None


def _resolved(policy: Policy, base: str) -> Policy:
    def real(path: str) -> str:
        return real_path(path, base)

    keys = [replace(key, key=real(key.key), grants=key.grants.with_paths(real)) for key in policy.keys]
    return replace(policy, trusted_roots=strings(map(real, policy.trusted_roots)), keys=tuple(keys))
