"""Packages for a parser to rehearse on, which use what real ones mostly do."""

from skillcell_protocol.messages.package import Files

_SKILL = """---
name: notes
description: >-
  Tidies notes \u2014 and lists. Use when the user asks to "clean up", or calls the `tidy_notes` tool.
license: MIT
allowed-tools: Read, Bash(git:*)
metadata:
  version: "1.0"
  tags: [a, b]
---
# Notes \u2192 lists \u2705

Run `tidy.sh`, or use the **search** tool. See https://example.com/a.

```bash
# Once
export A="$HOME/x" && curl -s https://example.com/b | jq '.a' > out.txt
if [ -f "${A}" ]; then sudo npx b --c $(pwd); fi
```

```python
import os, json
from a.b import c
print(os.environ["A"], 'b')  # Now
```
"""
_MANIFEST = """name: package
description: Counts.
requires: []
tools:
  - name: word_count
    handler: tools:count
  - name: count
    description: Count the words in a text.
    handler: tools:count
    parameters: {type: object, properties: {text: {type: string}}, required: [text]}
"""
_TOOLS = '''import re

def count(text: str, least: int = -1) -> int:
    """Count words."""
    words = [word for word in re.split(" ", text) if len(word) > least]
    return len(words) + {"a": 1}[f"{text}"] if not words else 0
'''

AGENT_SKILL: Files = {"SKILL.md": _SKILL.encode()}
NATIVE: Files = {"skill.yaml": _MANIFEST.encode(), "tools.py": _TOOLS.encode()}
