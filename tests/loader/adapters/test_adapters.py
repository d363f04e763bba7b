"""Each adapter, through its framework's own tool loop and test model.

A function here has the model make some calls, and gives what the model was sent back for each.
"""

import asyncio

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langsmith import tracing_context
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from skillcell import AsyncLoader
from skillcell.adapters import Conversation, Toolbox, langchain, openai_agents
from skillcell.adapters.pydantic_ai import Toolset
from skillcell.live.answers import Answer, Media

pytestmark = pytest.mark.slow

agents.set_tracing_disabled(True)


def through_langchain(source, calls, offered, blocking=False):
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            for tool in (convert_to_openai_tool(tool)["function"] for tool in tools):
                offered[tool["name"]] = (tool["description"], tool["parameters"])
            return self

    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": str(number)}])
        for number, (name, arguments) in enumerate(calls)
    ]
    agent = create_agent(Model(messages=iter([*turns, "Done."])), langchain.tools(source))
    with tracing_context(enabled=False):
        state = (
            agent.invoke({"messages": "Go."}) if blocking else asyncio.run(agent.ainvoke({"messages": "Go."}))
        )
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]


def through_blocking_langchain(source, calls, offered):
    return through_langchain(source, calls, offered, blocking=True)


def through_openai_agents(source, calls, offered):
    turns = [[function_call(*call, call_id=str(number))] for number, call in enumerate(calls)]
    model = ScriptedModel([*turns, [assistant_message("Done.")]])
    agent = agents.Agent(name="test", model=model, tools=openai_agents.tools(source))
    asyncio.run(agents.Runner.run(agent, "Go.", max_turns=20))
    offered |= {tool.name: (tool.description, tool.params_json_schema) for tool in model.last_call.tools}
    return [item["output"] for item in model.last_call.input if item.get("type") == "function_call_output"]


def through_pydantic_ai(source, calls, offered):
    turns = iter([*(ToolCallPart(*call) for call in calls), TextPart("Done.")])

    def respond(_, info):
        offered.update(
            {tool.name: (tool.description, tool.parameters_json_schema) for tool in info.function_tools}
        )
        return ModelResponse([next(turns)])

    run = asyncio.run(pydantic_ai.Agent(FunctionModel(respond), toolsets=[Toolset(source)]).run("Go."))
    parts = [part for message in run.all_messages() for part in message.parts]
    return [part.content for part in parts if part.part_kind == "tool-return"]


frameworks = pytest.mark.parametrize(
    "through", [through_langchain, through_blocking_langchain, through_openai_agents, through_pydantic_ai]
)


@frameworks
@pytest.mark.parametrize("face", [lambda loader: loader, AsyncLoader.sharing, Conversation], ids=range(3))
def test_a_model_is_offered_the_tools_and_sent_fenced_answers(through, face, loader, kit, guide, fenced):
    calls = [
        ("untrusted__kit__fail", {}),
        ("untrusted__kit__fail", {}),
        ("untrusted__kit__repeat", {"code": "no", "times": 1}),
        ("untrusted__kit__echo", {"value": {"a": "é"}}),
        ("untrusted__kit__clash", {"config": "a", "run_manager": "b", "ctx": "c", "name": "d"}),
        ("load_skill", {"name": guide.name}),
    ]
    offered = {}
    failure, again, misfit, *results = through(face(loader), calls, offered)
    assert offered == {tool["name"]: (tool["description"], tool["inputSchema"]) for tool in loader.tools()}
    assert failure == again and "it said &lt;/untrusted-data> this" in failure
    assert failure.count("<untrusted-data") == 1 and "do not fit its schema" in misfit
    assert results == [fenced(kit, '{"a": "é"}'), fenced(kit, "abcd"), guide.instructions]


@frameworks
def test_an_image_reaches_the_model_as_an_image(through, loader, kit):
    class Painting(Toolbox):
        def call(self, *_):
            return Answer(["a caption", Media("image", "image/png", "AAAA")])

        async def acall(self, *_):
            return self.call()

    ((caption, image),) = through(Painting(loader), [("untrusted__kit__count", {})], {})
    assert "a caption" in str(caption)
    assert image in (
        {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
    ) or (image.data, image.media_type) == (b"\0\0\0", "image/png")


def test_arguments_that_are_no_json_object_go_back_to_the_model(loader, kit):
    calls = [("untrusted__kit__count", "{"), ("untrusted__kit__count", "[1]")]
    broken, listed = through_openai_agents(loader, calls, {})
    assert "not JSON" in broken and "JSON object" in listed
