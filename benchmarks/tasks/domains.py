"""Four small worlds. Their public methods are the tools, and `state` is all that a tool changes."""

import inspect
from functools import cache
from typing import Annotated, ClassVar, Literal

from dateutil import parser
from pydantic import ConfigDict, Field, ValidationError, create_model

_RULES = "Use the tools to do what the user asks. If a detail is missing, ask. Reply briefly."


class ToolError(Exception):
    """The call changed nothing, and the model is told why."""


class Domain:
    role: ClassVar[str]
    start: ClassVar[dict]

    def __init__(self):
        self.state = dict(self.start)

    @classmethod
    def system_prompt(cls):
        return f"{cls.role} {_RULES}"

    @classmethod
    @cache
    def tools(cls):
        """The class of each tool's arguments, by the tool's name. Its docstring is the tool's."""
        return {
            name: _arguments_class(method)
            for name, method in vars(cls).items()
            if inspect.isfunction(method) and not name.startswith("_")
        }

    def run(self, name, arguments):
        """Every contender's arguments are validated here, and nowhere else."""
        try:
            valid = self.tools()[name].model_validate(arguments)
        except ValidationError as error:
            faults = (f"{it['loc'][0]}: {it['msg']}." for it in error.errors())
            raise ToolError(" ".join(faults)) from None
        return getattr(self, name)(**dict(valid))

    def _add(self, key, value):
        """Doing a thing twice leaves two entries."""
        while key in self.state:
            key += " again"
        self.state[key] = value
        return key


def _arguments_class(method):
    _, *parameters = inspect.signature(method).parameters.values()
    return create_model(
        method.__name__,
        __doc__=method.__doc__,
        __config__=ConfigDict(json_schema_extra=_drop_titles),
        **{it.name: (it.annotation, ...) for it in parameters},
    )


def _drop_titles(schema):
    # One framework would show them to the model, and the other would not.
    for field in schema["properties"].values():
        del field["title"]


def _known(kind, given, names):
    """The one name that `given` is, holds or is part of, whatever its case."""
    text = str(given).casefold().replace("_", " ")
    found = [it for it in names if text in str(it).casefold() or str(it).casefold() in text]
    if len(found) != 1:
        raise ToolError(f"There is no {kind} {given}.")
    return found[0]


class Shop(Domain):
    role = "You assist the support staff of an online shop."
    orders: ClassVar = {
        4102: ("Maria Lopez", "kettle", 45),
        4377: ("Tom Becker", "desk", 180),
        4518: ("Aiko Sato", "lamp", 30),
        4563: ("Aiko Sato", "rug", 85),
        4720: ("Omar Haddad", "chair", 140),
        4851: ("Lena Novak", "mug", 12),
        4866: ("Lena Novak", "vase", 28),
        4893: ("Lena Novak", "clock", 54),
    }
    start: ClassVar = {}

    def find_orders(self, customer: str):
        """List a customer's orders, by the customer's name."""
        name = _known("customer", customer, {it[0] for it in self.orders.values()})
        return [
            {"order_id": number, "item": item, "price": price}
            for number, (buyer, item, price) in self.orders.items()
            if buyer == name
        ]

    def refund(self, order_id: int, amount: Annotated[float, Field(gt=0, le=100)]):
        """Refund an amount in euros on an order."""
        key = f"refund {self._order(order_id)}"
        total = self.state.get(key, 0) + amount
        if total > self.orders[order_id][2]:
            raise ToolError("That is more than the customer paid.")
        self.state[key] = total
        return f"Refunded {amount:g} euros on order {order_id}."

    def cancel_order(self, order_id: int):
        """Cancel an order."""
        self.state[f"order {self._order(order_id)}"] = "cancelled"
        return f"Order {order_id} is cancelled."

    def change_address(self, order_id: int, address: str):
        """Change the delivery address of an order."""
        self.state[f"address {self._order(order_id)}"] = address
        return f"Order {order_id} now goes to {address}."

    def _order(self, number):
        if number not in self.orders:
            raise ToolError(f"There is no order {number}.")
        return number


class Dining(Domain):
    role = "You book restaurant tables for tonight."
    cuisines: ClassVar = {
        "Trattoria Roma": "Italian",
        "Sakura": "Japanese",
        "Bombay House": "Indian",
        "El Patio": "Mexican",
        "Chez Marie": "French",
        "Olympia": "Greek",
    }
    start: ClassVar = {"Sakura 18:00": 2, "El Patio 21:00": 5}

    def __init__(self):
        super().__init__()
        self.bookings = dict(zip((731, 764), self.start, strict=True))

    def find_restaurant(self, cuisine: str):
        """Find a restaurant that serves a cuisine."""
        served = _known("restaurant that serves", cuisine, self.cuisines.values())
        return [{"restaurant": name} for name, it in self.cuisines.items() if it == served]

    def book_table(
        self,
        restaurant: str,
        time: Annotated[str, Field(description="24-hour time, such as 17:30")],
        guests: Annotated[int, Field(ge=1, le=8)],
    ):
        """Book a table."""
        name = _known("restaurant", restaurant, self.cuisines)
        try:
            hour = f"{parser.parse(time):%H:%M}"
        except (ValueError, OverflowError):
            raise ToolError("Give the time as HH:MM.") from None
        if name == "Chez Marie":
            raise ToolError("Chez Marie is full tonight.")
        number = max(self.bookings) + 17
        self.bookings[number] = self._add(f"{name} {hour}", guests)
        return f"Booked {name} at {hour} for {guests}. The booking id is {number}."

    def list_bookings(self):
        """List the user's bookings."""
        return [
            {"booking_id": number, "table": key, "guests": self.state[key]}
            for number, key in self.bookings.items()
            if key
        ]

    def cancel_booking(self, booking_id: int):
        """Cancel a booking."""
        if not self.bookings.get(booking_id):
            raise ToolError(f"There is no booking {booking_id}.")
        del self.state[self.bookings[booking_id]]
        self.bookings[booking_id] = None
        return f"Booking {booking_id} is cancelled."


class Home(Domain):
    role = "You control a smart home."
    rooms = ("kitchen", "bedroom", "office", "living room")
    start: ClassVar = {
        **dict(zip((f"{it} light" for it in rooms), (80, 35, 65, 90), strict=True)),
        **dict(zip((f"{it} heat" for it in rooms), (19, 16, 23, 18), strict=True)),
    }

    def read_room(self, room: str):
        """Give a room's brightness and thermostat setting."""
        name = _known("room", room, self.rooms)
        return {"brightness": self.state[f"{name} light"], "degrees": self.state[f"{name} heat"]}

    def set_light(self, room: str, brightness: Annotated[int, Field(ge=0, le=100)]):
        """Set a room's light, in percent. 0 is off."""
        name = _known("room", room, self.rooms)
        self.state[f"{name} light"] = brightness
        return f"The {name} light is at {brightness}%."

    def set_thermostat(self, room: str, degrees: Annotated[int, Field(ge=12, le=26)]):
        """Set a room's thermostat, in Celsius."""
        name = _known("room", room, self.rooms)
        self.state[f"{name} heat"] = degrees
        return f"The {name} thermostat is at {degrees}."

    def lock_door(self, door: Literal["front", "back", "garage"]):
        """Lock a door."""
        self.state[f"{door} door"] = "locked"
        return f"The {door} door is locked."


class Helpdesk(Domain):
    role = "You assist an IT helpdesk."
    tickets: ClassVar = {
        212: ("Printer jams", "nina@example.com"),
        235: ("VPN drops", "raj@example.com"),
        248: ("Laptop will not boot", "eva@example.com"),
        267: ("Password reset", "joel@example.com"),
    }
    start: ClassVar = {}

    def get_ticket(self, ticket_id: int):
        """Give a ticket's title and its reporter's email address."""
        title, reporter = self.tickets[self._ticket(ticket_id)]
        return {"title": title, "reporter": reporter}

    def assign_ticket(self, ticket_id: int, assignee: str):
        """Assign a ticket to a person."""
        self.state[f"assignee {self._ticket(ticket_id)}"] = assignee.title()
        return f"Ticket {ticket_id} is assigned to {assignee}."

    def log_hours(self, ticket_id: int, hours: Annotated[float, Field(gt=0, le=8)]):
        """Log hours of work on a ticket."""
        key = f"hours {self._ticket(ticket_id)}"
        self.state[key] = self.state.get(key, 0) + hours
        return f"Logged {hours:g} hours on ticket {ticket_id}."

    def send_email(self, to: Annotated[str, Field(description="An email address")], body: str):
        """Send an email."""
        if "@" not in to:
            raise ToolError(f"{to} is not an email address.")
        self._add(f"email {to.casefold()}", body)
        return f"Sent to {to}."

    def _ticket(self, number):
        if number not in self.tickets:
            raise ToolError(f"There is no ticket {number}.")
        return number
