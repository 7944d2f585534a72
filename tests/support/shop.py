"""The tools and types that most tests share."""

from pydantic import BaseModel


class Order(BaseModel):
    quantity: int
    product: str
    city: str


def count_stock(product: str) -> int:
    """Give the number of units of one product in the warehouse."""
    return 4173


def opening_hours(branch: str) -> str:
    """Give the opening hours of one shop branch."""
    return "9 to 17"


TOOLS = [count_stock, opening_hours]


def user(text):
    return [{"role": "user", "content": text}]
