"""The files that a folder's grant leaves out: credentials, and files that other programs obey. No I/O.

A name that ends in `/` covers all below it. `*` stands for part of one name, and `**` for any folders.
"""

import re
from functools import cache
from typing import NamedTuple

from skillcell_protocol.rules.paths import within

CREDENTIALS = """
    .env .env.* *.env .envrc .dev.vars .netrc .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf .git-credentials
    .htpasswd .vault-token .s3cfg .boto .bash_history .zsh_history .claude.json .credentials.json
    id_rsa id_dsa id_ecdsa id_ed25519 server.key tls.key master.key private.key
    key.pem *-key.pem *_key.pem *.key.pem *privkey.pem *privatekey.pem private.pem
    *.p12 *.pfx *.jks *.keystore *.kdbx *.tfstate *.tfstate.backup
    credentials.json client_secret*.json service-account*.json service_account*.json
    secrets.json secrets.toml secrets.yaml secrets.yml
    .ssh/ .gnupg/ .aws/ .azure/ .kube/ .pip/ .password-store/ .mozilla/ .local/share/keyrings/
    .docker/config.json .cargo/credentials* .gem/credentials .m2/settings.xml .terraform.d/credentials*
    .codex/auth.json .gemini/oauth_creds.json .cache/huggingface/token .config/git/credentials
    .config/gh/ .config/gcloud/ .config/op/ .config/pip/ .config/rclone/
    .config/chromium/ .config/google-chrome/
"""
OBEYED = """
    .git .git/hooks/ .git/config .git/config.worktree .git/commondir
    .git/modules/**/hooks/ .git/modules/**/config .git/modules/**/commondir
    .git/worktrees/*/config.worktree .git/worktrees/*/commondir
    .gitconfig .gitmodules .config/git/ .githooks/ .husky/ .pre-commit-config.yaml
    .profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases
    .zshrc .zshenv .zprofile .zlogin .zlogout .cshrc .tcshrc .kshrc .xprofile .xinitrc
    .config/fish/ .config/autostart/ .config/systemd/ .config/environment.d/
    .mcp.json .claude/ .codex/ .gemini/ .agents/ .cursor/ .windsurf/ .continue/ .roo/ .kiro/ .opencode/
    .cursorrules .windsurfrules .clinerules/ .aider.conf.yml opencode.json opencode.jsonc
    CLAUDE.md CLAUDE.local.md AGENTS.md GEMINI.md .github/copilot-instructions.md claude_desktop_config.json
    .config/opencode/ .vscode/ *.code-workspace .idea/ .zed/ .devcontainer/ .devcontainer.json
    .vimrc .exrc .nvim.lua .vim/ .config/nvim/ .emacs .emacs.d/ .dir-locals.el .config/Code/ .config/zed/
"""
_HARMLESS = r"(?![^/]*(?:\.example|\.sample|\.template|\.dist|pub(?:lic)?.key\.pem)\Z)"
# Few paths have any name that could begin a guard, and these tell so ten times faster than the patterns.
_FIRSTS = frozenset(name.partition("/")[0] for name in f"{CREDENTIALS} {OBEYED}".lower().split())
_STARTS = tuple(name.partition("*")[0] for name in _FIRSTS if "*" in name[1:])
_ENDS = tuple(name[1:] for name in _FIRSTS if name[0] == "*")
_WAYS = tuple(
    {
        f"/{name[: slash.start()]}"
        for name in f"{CREDENTIALS} {OBEYED}".lower().split()
        for slash in re.finditer("/.", name.partition("*")[0] + "*")
        if name[slash.start() + 1 :]
    }
)


class Guard(NamedTuple):
    path: str
    secret: bool
    """It cannot be read either."""
    nested: bool = False
    """Its folder gives it its meaning, as with `.git/config`. So to add it is to change that folder."""


@cache
def _pattern(names: str) -> re.Pattern[str]:
    def translated(name: str) -> str:
        text = re.escape(name.rstrip("/")).replace(r"\*\*", ".+?").replace(r"\*", "[^/]*")
        return text + (r"(?=/|\Z)" if name.endswith("/") else r"\Z")

    return re.compile(f"(?s)/{_HARMLESS}(?:{'|'.join(map(translated, names.lower().split()))})")


def guards(path: str) -> list[Guard]:
    """The guarded files and folders that an absolute path is, or lies in. A folder's path ends in `/`."""
    folded = path.lower()  # Some file systems ignore case.
    names = folded.split("/")
    if _FIRSTS.isdisjoint(names) and not (names[-1].startswith(_STARTS) or folded.endswith(_ENDS)):
        return []
    parts = path.split("/")
    return [
        Guard("/".join(parts[: folded.count("/", 0, found.end()) + 1]), secret, found[0].count("/") > 1)
        for table, secret in ((CREDENTIALS, True), (OBEYED, False))
        for found in _pattern(table).finditer(folded)
    ]


def is_on_the_way(path: str) -> bool:
    """Whether a folder of this name, such as `.config`, would have guarded entries though it is none."""
    return path.lower().endswith(_WAYS)


def closing(path: str, write: bool) -> list[Guard]:
    """Those of `guards` that forbid this use."""
    return [guard for guard in guards(path) if write or guard.secret]


def reaches(granted: str, path: str, write: bool) -> bool:
    """Whether a grant holds a path, and names each guard on the way."""
    return within(path, granted) and all(within(granted, guard.path) for guard in closing(path, write))
