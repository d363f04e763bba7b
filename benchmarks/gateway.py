"""`skillcell serve` beside plain servers on the same SDK, through the official client; and the async API."""

import asyncio
import os
import re
import sys
import time
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from harness import TEXT, approve_all, expect, interleave, plain, report, run, write_package
from skillcell import AsyncLoader, Loader

TOOL = "untrusted__kit0__word_count"
NAME = re.compile(r"untrusted__[a-z]+\d+")
ECHO = "def word_count(text: str) -> str:\n    return text\n"
PLAIN = "a plain MCPServer, unsandboxed"

# Without structured output, so that like the gateway it sends the text once.
HIGH_LEVEL = f"""
from mcp.server import MCPServer

server = MCPServer("plain", log_level="ERROR")

@server.tool({TOOL!r}, structured_output=False)
async def echo(text: str) -> str:
    return text

server.run()
"""

LOW_LEVEL = f"""
import asyncio
from mcp import stdio_server, types
from mcp.server import Server

async def tools(*_):
    return types.ListToolsResult(tools=[types.Tool(name={TOOL!r}, input_schema={{"type": "object"}})])

async def call(_, params):
    return types.CallToolResult(content=[types.TextContent(text=params.arguments["text"])])

async def main():
    server = Server("plain", on_list_tools=tools, on_call_tool=call)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

asyncio.run(main())
"""

SERVERS = {
    "skillcell serve": ["-m", "skillcell", "serve"],
    PLAIN: ["-c", HIGH_LEVEL],
    "a low-level Server, unsandboxed": ["-c", LOW_LEVEL],
}


def client(server):
    return Client(StdioServerParameters(command=sys.executable, args=SERVERS[server], env=dict(os.environ)))


def call(folder, args):
    approve_all([write_package(folder, 0, ECHO)])
    loop = asyncio.new_event_loop()
    done = asyncio.Event()

    async def hold(server, connected):
        """A client must be entered and left in one task."""
        async with client(server) as each:
            await each.list_tools()
            connected.set_result(each)
            await done.wait()

    futures = {server: loop.create_future() for server in SERVERS}
    holders = [loop.create_task(hold(*each)) for each in futures.items()]
    clients = {server: loop.run_until_complete(future) for server, future in futures.items()}
    sizes = {"small": (TEXT, args.rounds * 3), "1 MB": (TEXT * (2**20 // len(TEXT)), args.rounds // 3)}
    for size, (text, rounds) in sizes.items():

        def echo(each, text=text):
            return loop.run_until_complete(each.call_tool(TOOL, {"text": text}))

        for each in clients.values():
            expect(text in echo(each).content[0].text, True)
        trials = {server: plain(lambda _, each=each: echo(each)) for server, each in clients.items()}
        report(f"An MCP call, {size} in and out", interleave(trials, rounds), PLAIN)
    done.set()
    loop.run_until_complete(asyncio.gather(*holders))


def start(folder, args):
    sources = [write_package(folder, number, ECHO) for number in range(100)]
    for number in range(1000):
        sources.append(f"{folder}/guide{number}")
        os.mkdir(sources[-1])
        with open(f"{sources[-1]}/SKILL.md", "w") as file:
            file.write(f"---\nname: guide{number}\ndescription: {TEXT}\n---\n{TEXT * 100}\n")
    locks = {"1 package of functions": sources[:1], "100 of them": sources[:100]}
    locks |= {"100 Agent Skills": sources[100:200], "1,000 Agent Skills": sources[100:]}
    for number, (title, approved) in enumerate(locks.items()):
        lock = f"{os.environ['SKILLCELL_HOME']}/{number}.lock"
        approve_all(approved, lock=lock)
        SERVERS[title] = [*SERVERS["skillcell serve"], "--lock", lock]

    with start_blocking_portal() as portal:

        @contextmanager
        def listed(server):
            with portal.wrap_async_context_manager(client(server)) as each:
                # The gateway does not wait for a slow load, so its first list may not be whole.
                for _ in range(100):
                    count = len(set(NAME.findall(portal.call(each.list_tools).model_dump_json())))
                    if count == len(locks.get(server, [TOOL])):
                        break
                    time.sleep(0.2)
                expect(count, len(locks.get(server, [TOOL])))
                yield

        trials = {server: lambda _, server=server: listed(server) for server in (*locks, PLAIN)}
        report(
            "From starting the server to its whole list of tools",
            interleave(trials, max(1, args.rounds // 40)),
            PLAIN,
        )


def awaited(folder, args):
    approve_all([write_package(folder, 0)])
    with Loader() as loader, asyncio.Runner() as runner:
        loader.load_all()
        face = AsyncLoader.sharing(loader)

        async def hundred():
            for _ in range(100):
                await face.call(TOOL, {"text": TEXT})

        trials = {
            "AsyncLoader": plain(lambda _: runner.run(hundred())),
            "Loader": plain(lambda _: [loader.call(TOOL, {"text": TEXT}) for _ in range(100)]),
        }
        report("100 calls, one after another", interleave(trials, args.rounds // 3), "Loader")


if __name__ == "__main__":
    run(__doc__, {each.__name__: each for each in (call, start, awaited)})
