"""`Agent(model, toolsets=[Toolset(loader)])`"""

import asyncio
from typing import Any

from skillcell.adapters import Source, needs, toolbox_of
from skillcell.api.aio import drive

with needs("pydantic-ai"):
    from pydantic_ai import BinaryContent, RunContext, ToolDefinition
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
    from pydantic_core import SchemaValidator, core_schema

# The cell checks the arguments against the tool's schema.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class Toolset(AbstractToolset[Any]):
    """The tools that are live at each step of a run."""

    def __init__(self, source: Source, *, id: str | None = None) -> None:
        self._toolbox = toolbox_of(source)
        self._id = id

    @property
    def id(self) -> str | None:
        return self._id

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            tool["name"]: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=tool["name"],
                    description=tool["description"],
                    parameters_json_schema=tool["inputSchema"],
                ),
                max_retries=ctx.max_retries,
                args_validator=_ANY_OBJECT,
            )
            for tool in await asyncio.to_thread(self._toolbox.tools)
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        answer = await self._toolbox.acall(name, tool_args)
        # Not ModelRetry: with that, a package that keeps failing would end the whole run.
        if answer.failed:
            raise ToolFailed(answer.text)
        if answer.is_text:
            return answer.text
        return [
            block
            if isinstance(block, str)
            else BinaryContent(await drive(block.decoding()), media_type=block.mime_type)
            for block in answer.blocks
        ]
