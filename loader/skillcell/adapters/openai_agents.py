"""`Agent(name=..., tools=tools(loader))`"""

import json
from functools import partial

from skillcell.adapters import Source, needs, toolbox_of
from skillcell.api.toolbox import Toolbox
from skillcell.live.answers import Answer, Media

with needs("openai-agents"):
    from agents import FunctionTool, Tool, ToolOutputImage, ToolOutputText


def tools(source: Source) -> list[Tool]:
    """The tools that are live now."""
    toolbox = toolbox_of(source)
    return [
        FunctionTool(
            tool["name"],
            tool["description"],
            tool["inputSchema"],
            partial(_invoke, toolbox, tool["name"]),
            # Strict mode would make every parameter required, and refuses open objects.
            strict_json_schema=False,
        )
        for tool in toolbox.tools()
    ]


async def _invoke(
    toolbox: Toolbox, name: str, _: object, text: str
) -> str | list[ToolOutputText | ToolOutputImage]:
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return f"The arguments for {name} are not JSON. Send one JSON object."
    answer = await toolbox.acall(name, arguments)
    return answer.text if answer.is_text else [_output(block) for block in answer.blocks]


def _output(block: str | Media) -> ToolOutputText | ToolOutputImage:
    if isinstance(block, Media) and block.kind == "image":
        return ToolOutputImage(image_url=f"data:{block.mime_type};base64,{block.data}")
    return ToolOutputText(text=Answer([block]).text)
