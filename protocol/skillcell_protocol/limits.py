"""Every fixed limit. docs/limits.md states them for users."""

from typing import Final

KIB: Final = 1024
MIB: Final = 1024 * KIB

# A package
PACKAGE_BYTES: Final = 64 * MIB
PACKAGE_FILES: Final = 5000
PATH_BYTES: Final = 1024
PATH_DEPTH: Final = 32
FILE_NAME_BYTES: Final = 255
MANIFEST_BYTES: Final = 4 * MIB
PYTHON_FILE_BYTES: Final = 2 * MIB
SCHEMA_PARTS: Final = 200_000
SIGNATURE_BYTES: Final = 4 * MIB
TOOLS: Final = 2000
FINDINGS: Final = 1000
ACTIONS: Final = 500
ARCHIVE_MEMBERS: Final = 20_000
TEXT_FINDINGS: Final = 200
CAPABILITIES_OF_A_KIND: Final = 500
IDENTIFIER_LENGTH: Final = 64
TOOL_NAME_LENGTH: Final = 128

# Any manifest, schema, argument or result
NESTING: Final = 100
CONTAINERS: Final = 500_000

# Frames between the host and a cell
REPLY_BYTES: Final = 16 * MIB
BULK_BYTES: Final = PACKAGE_BYTES + 16 * MIB
DETAIL_LENGTH: Final = 4000
SURROGATES: Final = 100_000

# Replies, across all callers in a process
SMALL_REPLY_BYTES: Final = 64 * KIB
LANES: Final = 4
SLOW_REPLY_BYTES: Final = BULK_BYTES
SLOW_REPLY_MS: Final = 250

# What a model is sent of one result
ANSWER_LENGTH: Final = 32 * MIB

# A cell that parses
PARSE_SECONDS: Final = 20.0
PARSE_MEMORY: Final = 1024 * MIB

# A signature
CERTIFICATES: Final = 8
CERTIFICATE_BYTES: Final = 16 * KIB

# Dependencies
REQUIREMENTS: Final = 1000
REQUIREMENT_LENGTH: Final = 1000
INSTALL_SECONDS: Final = 900.0

# A registry
INDEX_ENTRIES: Final = 10_000
URL_LENGTH: Final = 2048
REDIRECTS: Final = 5
FETCH_SECONDS: Final = 120.0

# A jailed cell
ATTEMPTS: Final = 240
GUARD_DEPTH: Final = 3
GUARD_ENTRIES: Final = 1_000_000
NEW_GUARDED: Final = 1000
CONNECTIONS: Final = 128
THREADS: Final = 2048
DESCRIPTORS: Final = 1024
STDIN_BYTES: Final = 64 * MIB

# An MCP server
SERVER_WORDS: Final = 1000
SERVER_WORD_LENGTH: Final = 32 * KIB
SERVER_TRAFFIC_BYTES: Final = 64 * MIB
SERVER_MESSAGES: Final = 100_000
CONTENT_BLOCKS: Final = 10_000
CLIENT_CONFIG_BYTES: Final = 16 * MIB

# The host's own files
AUDIT_FILE_BYTES: Final = 16 * MIB
AUDIT_PACKAGE_BYTES: Final = 64 * KIB
AUDIT_WINDOW_SECONDS: Final = 60.0
LOCK_BYTES: Final = 64 * MIB

# The gateway. The official TypeScript client ends the connection at a message of 10 MiB.
GATEWAY_BYTES: Final = 8 * MIB
GATEWAY_WAIT_SECONDS: Final = 8.0
