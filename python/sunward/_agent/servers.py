"""Tools that MCP servers supply."""

import asyncio
from typing import Any

from sunward._agent.site import Site
from sunward._errors import InputError
from sunward._serve import need

PATIENCE_SECONDS = 60


class ToolError(Exception):
    """The server says that the call failed."""


def _address(mcp: Any, entry: dict[str, Any], site: Site) -> Any:
    if isinstance(entry.get("url"), str):
        return entry["url"]
    if not isinstance(entry.get("command"), str):
        raise InputError("it needs a command or a url")
    return mcp.StdioServerParameters(
        command=entry["command"],
        args=entry.get("args", []),
        cwd=site.folder,
        env=site.secrets.environment(),
    )


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Servers:
    def __init__(self) -> None:
        self.clients: dict[str, Any] = {}  # For each tool.
        self._is_closing = asyncio.Event()
        self._holders: list[asyncio.Task[None]] = []

    async def connect(self, site: Site) -> None:
        """Adds their tools to the site."""
        for number, entry in enumerate(site.servers, 1):
            mcp = need("mcp", "agent")
            ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            holder = asyncio.create_task(self._hold(mcp, entry, site, ready))
            await asyncio.wait(
                [ready, holder], timeout=PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if not ready.done():
                why = (
                    _cause(holder.exception() or EOFError())
                    if holder.done()
                    else "it does not answer"
                )
                holder.cancel()
                raise InputError(
                    site.secrets.masked(
                        f"server {number} of {str(site.file)!r} cannot be used: {why}"
                    )
                )
            self._holders.append(holder)

    async def _hold(
        self, mcp: Any, entry: dict[str, Any], site: Site, ready: asyncio.Future[None]
    ) -> None:
        """A client has to be closed by the task that opened it."""
        async with mcp.Client(_address(mcp, entry, site)) as client:
            listed = await client.list_tools()
            tools = list(listed.tools)
            while listed.next_cursor:
                listed = await client.list_tools(cursor=listed.next_cursor)
                tools += listed.tools
            for tool in tools:
                if self.clients.setdefault(tool.name, client) is not client:
                    raise InputError(f"another server has a tool {tool.name!r} too")
                site.add_served(
                    site.secrets.masked(
                        tool.model_dump(mode="json", by_alias=True, exclude_none=True)
                    )
                )
            ready.set_result(None)
            await self._is_closing.wait()

    async def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        """Its structured content, or else its text."""
        result = await self.clients[tool].call_tool(tool, arguments)
        text = "\n".join(part.text for part in result.content if part.type == "text")
        if result.is_error:
            raise ToolError(text)
        return text if result.structured_content is None else result.structured_content

    async def close(self) -> None:
        self._is_closing.set()
        await asyncio.gather(*self._holders, return_exceptions=True)
