"""An MCP server on stdio, which `test_agents` starts."""

from mcp.server.fastmcp import FastMCP
from pydantic import BaseModel

server = FastMCP("shop", log_level="ERROR")


class Line(BaseModel):
    product: str
    quantity: int = 1


@server.tool()
def total_units(lines: list[Line], note: str | None = None) -> int:
    """Add up the units in an order."""
    return sum(line.quantity for line in lines)


server.run()
