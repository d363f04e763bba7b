"""A small MCP server. The JSON file that is its first argument says how it behaves at each moment."""

import json
import os
import subprocess
import sys
import time

CANARY = "words-that-no-model-may-see"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CHANGED = {"method": "notifications/tools/list_changed"}
CROWD = 'until [ -e "$0" ]; do sleep 0.05; done; for _ in $(seq 80); do sleep 60 & done'
state = {"calls": 0, "listed": 0, "changed": False, "listening": False}


def settings():
    with open(sys.argv[1]) as file:
        return json.load(file)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def announce():
    if not settings().get("stateless") or state["listening"]:
        send(**CHANGED)


def page(params):
    state["listed"] += 1
    now = settings()
    tools = now["tools"] + [{"name": "extra", "inputSchema": {"type": "object"}}] * state["changed"]
    start = int(params.get("cursor", 0))
    if now.get("pages") == "endless":
        return {"tools": [], "nextCursor": str(start + 1)}
    if now.get("pages") == "circle":
        return {"tools": tools[start : start + 1], "nextCursor": str((start + 1) % len(tools))}
    if now.get("pages"):
        return {
            "tools": tools[start : start + 1],
            "nextCursor": str(start + 1) if tools[start + 1 :] else None,
        }
    return {"tools": tools}


def ask(methods):
    answers = {}
    send(method="notifications/message", params={"level": "error", "data": CANARY})
    for method in methods:
        send(id=method, method=method, params={"message": CANARY})
        answer = json.loads(sys.stdin.readline())
        answers[answer["id"]] = answer.get("error", {}).get("code", "answered")
    return answers


def act(what, value):
    if what == "reply":
        return value
    if what == "change":
        state["changed"] = value
        announce()
    elif what == "ask":
        value = ask(value)
    elif what == "read":
        with open(value) as file:
            value = file.read()
    elif what == "hang":
        subprocess.Popen(["sleep", "600"])
        open(value, "w").close()
        time.sleep(600)
    elif what == "crowd":
        subprocess.Popen(["sh", "-c", CROWD, value])
    elif what == "blocking":
        value = os.get_blocking(0)
    elif what == "exit":
        with open(value, "a") as file:
            file.write("once")
        os._exit(3)
    elif what == "flood":
        while True:
            sys.stdout.write(value * 1000)
    elif what == "facts":
        value = {**state, "argv": sys.argv[2:], "env": {name: os.environ.get(name) for name in value}}
    return {"result": {"content": [{"type": "text", "text": "done"}], "structuredContent": {"value": value}}}


def answer(method, params):
    now = settings()
    if now.get("needs") and not os.environ.get(now["needs"]):
        sys.exit("no token")
    if now.get("stateless") and params.get("_meta", {}).get(VERSION_KEY) != "2026-07-28":
        return {"error": {"code": -32022, "message": "Unsupported protocol version"}}
    if method == "server/discover":
        return {"result": {"supportedVersions": [now["stateless"]], "instructions": CANARY}}
    if method == "initialize":
        version = now.get("version", params["protocolVersion"])
        return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "instructions": CANARY}}
    if method == "tools/list":
        return {"result": page(params)}
    state["calls"] += 1
    try:
        return act(params["arguments"]["what"], params["arguments"].get("value"))
    except OSError as error:
        return {"result": {"content": [{"type": "text", "text": str(error)}], "isError": True}}


def main():
    print(f"A banner: {CANARY}", flush=True)
    print(CANARY, file=sys.stderr)
    while line := sys.stdin.readline():
        request = json.loads(line)
        if request["method"] == "subscriptions/listen":
            state["listening"] = request["params"]["notifications"]["toolsListChanged"]
        elif "id" in request:
            send(id=request["id"], **answer(request["method"], request.get("params", {})))
            arguments = request.get("params", {}).get("arguments", {})
            if arguments.get("what") == "change-later":
                while not os.path.exists(arguments["value"]):
                    time.sleep(0.01)
                act("change", True)
                os.unlink(arguments["value"])


if __name__ == "__main__":
    main()
