"""Asks a person about the calls that the model is unsure of: python review_unsure_calls.py [MODEL]

It needs the langchain package. Choose the threshold on requests of your own.

It prints:

    Order 3 kettles. -> ran
    Order 3 or 4 kettles. -> waits for review
"""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from langchain_strictcall import ChatLlamaCpp

THRESHOLD = 0.95


def order(product: str, quantity: int) -> str:
    """Order a product from the supplier."""
    return "Ordered."


def is_unsure(request) -> bool:
    message = request.state["messages"][-1]
    index = [call["id"] for call in message.tool_calls].index(request.tool_call["id"])
    confidence = message.response_metadata["confidences"][index]
    return min([confidence["tool"], *confidence["arguments"].values()]) < THRESHOLD


review = {"allowed_decisions": ["approve", "edit", "reject"], "when": is_unsure}
agent = create_agent(
    ChatLlamaCpp(model=sys.argv[1] if len(sys.argv) > 1 else "granite", temperature=0),
    [order],
    middleware=[HumanInTheLoopMiddleware({"order": review})],
    checkpointer=InMemorySaver(),
)

for text in ("Order 3 kettles.", "Order 3 or 4 kettles."):
    state = agent.invoke({"messages": text}, {"configurable": {"thread_id": text}})
    # To go on, invoke the same thread with Command(resume={"decisions": [{"type": "approve"}]}).
    print(text, "->", "waits for review" if "__interrupt__" in state else "ran")
