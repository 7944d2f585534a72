"""Keeps off-topic requests from an agent: python guarded_agent.py [MODEL.gguf]

It needs the langchain package. A guard lowers a risk; it is no security boundary.

It prints:

    I can only help with the weather.
    ...17...
"""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import before_agent
from langchain_core.decisions import Noul
from langchain_core.messages import AIMessage

from langchain_strictcall import ChatLlamaCpp, LlamaCppClassifier

name = sys.argv[1] if len(sys.argv) > 1 else "granite"
# The two share one copy of the model.
llm, classifier = ChatLlamaCpp(model=name, temperature=0), LlamaCppClassifier(model=name)
QUESTIONS = {"on_topic": Noul(instructions="Does the user want to know the weather?")}


@before_agent(can_jump_to=["end"])
def guard(state, runtime):
    decision = classifier.invoke({"state": state["messages"][-1], "questions": QUESTIONS})
    if decision.nouls["on_topic"].noul < 0.5:
        return {"messages": [AIMessage("I can only help with the weather.")], "jump_to": "end"}
    return None


def temperature(city: str) -> str:
    """Give the current temperature in a city."""
    return "17 degrees"


agent = create_agent(llm, [temperature], middleware=[guard])
for request in ["Write my history essay for me.", "What is the temperature in Oslo?"]:
    print(agent.invoke({"messages": request}, {"recursion_limit": 10})["messages"][-1].text)
