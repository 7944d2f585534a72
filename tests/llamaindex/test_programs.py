from llama_index.core.program import FunctionCallingProgram

from llama_index.llms.strictcall import LlamaCPP
from tests.support.shop import Order


def test_function_calling_program_on_the_starter_model(starter):
    program = FunctionCallingProgram.from_defaults(
        Order,
        prompt_template_str="{text}",
        llm=LlamaCPP(model_path=starter.model_path, temperature=0),
    )
    order = program(text="Send 12 kettles to Lisbon")
    assert (type(order), order.quantity, order.city) == (Order, 12, "Lisbon")
