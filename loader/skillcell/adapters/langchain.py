"""`create_agent(model, tools(loader))`"""

from typing import Any

from skillcell.adapters import Source, needs, toolbox_of
from skillcell.api.toolbox import Toolbox
from skillcell.live.answers import Answer

with needs("langchain"):
    from langchain_core.tools import BaseTool, ToolException


def tools(source: Source) -> list[BaseTool]:
    """The tools that are live now."""
    toolbox = toolbox_of(source)
    return [
        _Tool(
            name=tool["name"],
            description=tool["description"],
            args_schema=tool["inputSchema"],
            handle_tool_error=True,
            toolbox=toolbox,
        )
        for tool in toolbox.tools()
    ]


class _Tool(BaseTool):
    """StructuredTool would take a parameter named `config`, `run_manager` or `self` for its own."""

    toolbox: Toolbox

    def _run(self, /, **arguments: Any) -> Any:
        return _content(self.toolbox.call(self.name, arguments))

    async def _arun(self, /, **arguments: Any) -> Any:
        return _content(await self.toolbox.acall(self.name, arguments))


def _content(answer: Answer) -> str | list[dict[str, str]]:
    if answer.failed:
        raise ToolException(answer.text)
    if answer.is_text:
        return answer.text
    return [
        {"type": "text", "text": block}
        if isinstance(block, str)
        else {"type": block.kind, "base64": block.data, "mime_type": block.mime_type}
        for block in answer.blocks
    ]
