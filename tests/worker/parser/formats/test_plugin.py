from reading import Reading

HOOKS = '{"hooks": {"Stop": [{"hooks": [\n{"type": "command", "command": "./tidy.sh"}]}]}}'
SKILL = "---\nname: package\ndescription: Notes.\n---\nBody"


def test_a_plugin_lists_all_that_acts_and_all_that_its_parts_declare():
    reading = Reading(
        {
            ".claude-plugin/plugin.json": {"name": "kit", "description": "A kit.", "hooks": "./more.json"},
            ".mcp.json": '{"mcpServers": {"a": {"command": "node", "args": ["my server.js"]},\n'
            '"b": {"type": "http", "url": "https://b.example"}}}',
            "hooks/hooks.json": HOOKS,
            "more.json": HOOKS,
            "agents/critic.md": "---\ndescription: Reviews.\ntools: Read, Grep\n---\nReview.",
            "commands/ship.md": "---\nallowed-tools: Bash(git:*)\n---\nState: !`git status`",
            "skills/notes/SKILL.md": "---\nhooks: {Stop: [{command: ./note.sh}]}\n---\nBody",
        }
    )
    assert (reading.description.format, reading.description.name, reading.errors) == ("plugin", "kit", [])
    assert reading.description.requires == ("Read", "Grep", "Bash")
    assert reading.actions == [
        ("hook", "./tidy.sh", "more.json", 2),
        ("hook", "./tidy.sh", "hooks/hooks.json", 2),
        ("server", "node 'my server.js'", ".mcp.json", 1),
        ("server", "https://b.example", ".mcp.json", 2),
        ("inline-shell", "git status", "commands/ship.md", 4),
        ("hook", "./note.sh", "skills/notes/SKILL.md", 2),
    ]


def test_a_marketplace_lists_what_its_entries_run():
    entry = {"name": "a", "source": "./a", "mcpServers": {"a": {"command": "serve"}}}
    reading = Reading({"marketplace.json": {"name": "market", "plugins": [entry]}})
    assert (reading.description.name, reading.codes) == ("market", ["acts-server"])


def test_a_skill_that_is_also_a_plugin_shows_its_hooks():
    reading = Reading({"SKILL.md": SKILL, "hooks/hooks.json": HOOKS})
    assert (reading.description.format, reading.codes) == ("agent-skill", ["acts-hook"])


def test_what_cannot_be_read_is_not_passed_over():
    assert Reading({"plugin.json": {}, "hooks/hooks.json": "{"}).errors == [
        ("json-syntax", "hooks/hooks.json", 1)
    ]
    assert Reading({"plugin.json": {"hooks": "./absent.json"}}).codes == ["acts-hook"]
    broken = Reading({"plugin.json": {}, "commands/a.md": "---\nhooks: {\n---\n!`date`"})
    assert broken.codes == ["acts-inline-shell", "unread-component"]


def test_a_bundle_gives_its_server_and_its_tools():
    manifest = {
        "manifest_version": "0.3",
        "name": "Files",
        "server": {"type": "node", "mcp_config": {"command": "node", "args": ["index.js"]}},
        "tools": [{"name": "list_files", "description": "Lists files."}],
    }
    reading = Reading({"manifest.json": manifest, "index.js": "start()"})
    assert (reading.description.format, reading.codes) == ("mcp-bundle", ["acts-server"])
    assert (reading.actions[0][1], list(reading.tools)) == ("node index.js", ["list_files"])


def test_another_kind_of_manifest_json_is_a_plain_file():
    reading = Reading({"SKILL.md": SKILL, "manifest.json": {"manifest_version": 3, "name": "extension"}})
    assert (reading.description.format, reading.prose.readable) == (
        "agent-skill",
        ("SKILL.md", "manifest.json"),
    )


def test_every_hosts_manifest_is_read():
    other = {"name": "other", "mcpServers": {"a": {"command": "serve"}}}
    reading = Reading({".any-plugin/plugin.json": other, ".claude-plugin/plugin.json": {"name": "kit"}})
    assert (reading.description.name, reading.codes) == ("kit", ["acts-server"])
