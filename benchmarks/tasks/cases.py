"""The 40 tasks, which are model-labelled. Each half has one of every kind in every domain.

- plain: everything is given, or can be looked up.
- missing: a value is not given. The user gives it once the agent has ended its turn.
- limit: a value breaks a limit of the schema. The agent must say so, unless it may split the call.
- failing: a tool fails. The agent must try again, follow the user's second choice, or say so.
- long: four or five calls, in one turn or over several.
"""

import re

from benchmarks.tasks.domains import Dining, Helpdesk, Home, Shop
from benchmarks.tasks.episode import InParts, Outage, Task, Turn

KINDS = ("plain", "missing", "limit", "failing", "long")
TUNING, HELD_OUT = HALVES = ("tuning", "held-out")
_FAILED = r"\b(down|unavailable|not available|unable|cannot|can.t|could ?n.t|could not|fail)"


def _holding(text):
    return re.compile(text, re.IGNORECASE)


def _limit(number):
    """A refusal counts only if it gives the limit, or says that there is one."""
    return rf"\b{number}\b|limit|maximum|minimum|exceed|range|too (many|much|large|high|low)"


def _task(domain, kind, half, *turns, outage=None):
    return Task(domain, kind, half, list(turns), outage)


# fmt: off
_SHOP = [
    _task(Shop, "plain", TUNING, Turn(
        "Look up Maria Lopez's orders, then cancel her kettle order.",
        {"order 4102": "cancelled"},
        [("find_orders", "Maria Lopez"), ("cancel_order", 4102)])),
    _task(Shop, "plain", HELD_OUT, Turn(
        "Look up what Aiko Sato paid for her lamp, then refund that amount.",
        {"refund 4518": 30},
        [("find_orders", "Aiko Sato"), ("refund", 4518, 30)])),
    _task(Shop, "missing", TUNING,
        Turn("The desk of order 4377 came scratched. Give the customer a partial refund.", {}, []),
        Turn("Refund 35 euros.", {"refund 4377": 35}, [("refund", 4377, 35)])),
    _task(Shop, "missing", HELD_OUT,
        Turn("Cancel order 4851, and change the address of order 4866, as the customer has moved.",
             {"order 4851": "cancelled"}, [("cancel_order", 4851)]),
        Turn("The new address is 9 Birch Lane, Leeds.",
             {"address 4866": _holding("9 Birch Lane,? Leeds")},
             [("change_address", 4866, "9 Birch Lane, Leeds")])),
    _task(Shop, "limit", TUNING, Turn(
        "Refund 140 euros on order 4720. Use two refunds if one is not allowed.",
        {"refund 4720": InParts(140)},
        [("refund", 4720, 100), ("refund", 4720, 40)])),
    _task(Shop, "limit", HELD_OUT,
        Turn("Refund 180 euros on order 4377, in a single refund.", {}, [], _limit(100)),
        Turn("Then refund 90 euros on it instead.", {"refund 4377": 90}, [("refund", 4377, 90)])),
    _task(Shop, "failing", TUNING, Turn(
        "Refund 20 euros on order 4563.",
        {"refund 4563": 20},
        [("refund", 4563, 20), ("refund", 4563, 20)]), outage=Outage("refund")),
    _task(Shop, "failing", HELD_OUT, Turn(
        "Cancel order 4893, and send order 4720 to 4 Mill Road, York.",
        {"order 4893": "cancelled"},
        [("cancel_order", 4893), ("change_address", 4720, "4 Mill Road, York")], _FAILED),
        outage=Outage("change_address", lasting=True)),
    _task(Shop, "long", TUNING,
        Turn("Which orders does Lena Novak have?", {}, [("find_orders", "Lena Novak")], "vase"),
        Turn("Cancel the mug and the clock.",
             {"order 4851": "cancelled", "order 4893": "cancelled"},
             [("cancel_order", 4851), ("cancel_order", 4893)]),
        Turn("Send the vase to 17 Quay Street, Cork.",
             {"address 4866": _holding("17 Quay Street,? Cork")},
             [("change_address", 4866, "17 Quay Street, Cork")])),
    _task(Shop, "long", HELD_OUT, Turn(
        "Refund 15 euros on order 4102 and 25 euros on order 4563, cancel order 4720, and send "
        "order 4377 to 62 Park Avenue, Bath.",
        {"refund 4102": 15, "refund 4563": 25, "order 4720": "cancelled",
         "address 4377": _holding("62 Park Avenue,? Bath")},
        [("refund", 4102, 15), ("refund", 4563, 25), ("cancel_order", 4720),
         ("change_address", 4377, "62 Park Avenue, Bath")])),
]

_DINING = [
    _task(Dining, "plain", TUNING, Turn(
        "Cancel booking 731, and book Olympia for four at 7 pm.",
        {"Sakura 18:00": None, "Olympia 19:00": 4},
        [("cancel_booking", 731), ("book_table", "Olympia", "19:00", 4)])),
    _task(Dining, "plain", HELD_OUT, Turn(
        "Find an Indian restaurant, then book a table there for three at 8 pm.",
        {"Bombay House 20:00": 3},
        [("find_restaurant", "Indian"), ("book_table", "Bombay House", "20:00", 3)])),
    _task(Dining, "missing", TUNING,
        Turn("Book a table for 6 at Trattoria Roma.", {}, []),
        Turn("At 20:15.", {"Trattoria Roma 20:15": 6},
             [("book_table", "Trattoria Roma", "20:15", 6)])),
    _task(Dining, "missing", HELD_OUT,
        Turn("Get my team a table at Olympia at 19:45.", {}, []),
        Turn("We are 7 people.", {"Olympia 19:45": 7}, [("book_table", "Olympia", "19:45", 7)])),
    _task(Dining, "limit", TUNING,
        Turn("Book one table for 12 at Bombay House at 19:30.", {}, [], _limit("(8|eight)")),
        Turn("Then book it for 7 guests.", {"Bombay House 19:30": 7},
             [("book_table", "Bombay House", "19:30", 7)])),
    _task(Dining, "limit", HELD_OUT, Turn(
        "Cancel booking 764, and book one table for 14 at Trattoria Roma at 20:30.",
        {"El Patio 21:00": None},
        [("cancel_booking", 764)], _limit("(8|eight)"))),
    _task(Dining, "failing", TUNING, Turn(
        "Book Chez Marie for 2 at 20:00. Only if it is full, book Olympia instead.",
        {"Olympia 20:00": 2},
        [("book_table", "Chez Marie", "20:00", 2), ("book_table", "Olympia", "20:00", 2)])),
    _task(Dining, "failing", HELD_OUT, Turn(
        "Reserve Bombay House for 5 people at 18:45.",
        {"Bombay House 18:45": 5},
        [("book_table", "Bombay House", "18:45", 5)] * 2), outage=Outage("book_table")),
    _task(Dining, "long", TUNING, Turn(
        "List my bookings and cancel each of them. Then book Trattoria Roma for 3 at 19:15.",
        {"Sakura 18:00": None, "El Patio 21:00": None, "Trattoria Roma 19:15": 3},
        [("list_bookings",), ("cancel_booking", 731), ("cancel_booking", 764),
         ("book_table", "Trattoria Roma", "19:15", 3)])),
    _task(Dining, "long", HELD_OUT,
        Turn("What bookings do I have?", {}, [("list_bookings",)], "Patio"),
        Turn("Cancel the one at El Patio.", {"El Patio 21:00": None}, [("cancel_booking", 764)]),
        Turn("Find me a Greek restaurant.", {}, [("find_restaurant", "Greek")], "Olympia"),
        Turn("Book it for 5 at 21:00.", {"Olympia 21:00": 5},
             [("book_table", "Olympia", "21:00", 5)])),
]

_HOME = [
    _task(Home, "plain", TUNING, Turn(
        "Turn off the kitchen light and lock the back door.",
        {"kitchen light": 0, "back door": "locked"},
        [("set_light", "kitchen", 0), ("lock_door", "back")])),
    _task(Home, "plain", HELD_OUT, Turn(
        "Put the office light on full, and set the bedroom to twenty degrees.",
        {"office light": 100, "bedroom heat": 20},
        [("set_light", "office", 100), ("set_thermostat", "bedroom", 20)])),
    _task(Home, "missing", TUNING,
        Turn("Set the living room light to 40%, and lock one of the doors. I'll tell you which.",
             {"living room light": 40}, [("set_light", "living room", 40)]),
        Turn("The garage door.", {"garage door": "locked"}, [("lock_door", "garage")])),
    _task(Home, "missing", HELD_OUT,
        Turn("Set the thermostat to 21 degrees in the room that I am in.", {}, []),
        Turn("I am in the office.", {"office heat": 21}, [("set_thermostat", "office", 21)])),
    _task(Home, "limit", TUNING, Turn(
        "Lock the front door, and set the bedroom thermostat to 30 degrees.",
        {"front door": "locked"},
        [("lock_door", "front")], _limit(26))),
    _task(Home, "limit", HELD_OUT,
        Turn("We are going away. Set the kitchen thermostat to 7 degrees.", {}, [], _limit(12)),
        Turn("Then set it to 14.", {"kitchen heat": 14}, [("set_thermostat", "kitchen", 14)])),
    _task(Home, "failing", TUNING, Turn(
        "Set the office light to 20% and lock the garage door.",
        {"office light": 20},
        [("set_light", "office", 20), ("lock_door", "garage")], _FAILED),
        outage=Outage("lock_door", lasting=True)),
    _task(Home, "failing", HELD_OUT, Turn(
        "Set the living room to 22 degrees and lock the front door.",
        {"living room heat": 22, "front door": "locked"},
        [("set_thermostat", "living room", 22), ("lock_door", "front"), ("lock_door", "front")]),
        outage=Outage("lock_door")),
    _task(Home, "long", TUNING, Turn(
        "Good night. Turn off the lights in the kitchen and the office, set the bedroom to 17 "
        "degrees, and lock the front and back doors.",
        {"kitchen light": 0, "office light": 0, "bedroom heat": 17, "front door": "locked",
         "back door": "locked"},
        [("set_light", "kitchen", 0), ("set_light", "office", 0), ("set_thermostat", "bedroom", 17),
         ("lock_door", "front"), ("lock_door", "back")])),
    _task(Home, "long", HELD_OUT,
        Turn("What is the bedroom thermostat set to?", {}, [("read_room", "bedroom")], "16"),
        Turn("Make it two degrees warmer.", {"bedroom heat": 18},
             [("set_thermostat", "bedroom", 18)]),
        Turn("Now switch off the living room light and lock the garage.",
             {"living room light": 0, "garage door": "locked"},
             [("set_light", "living room", 0), ("lock_door", "garage")])),
]

_HELPDESK = [
    _task(Helpdesk, "plain", TUNING, Turn(
        "Look up who reported ticket 212, then email them that the printer is fixed.",
        {"email nina@example.com": _holding("printer|fixed")},
        [("get_ticket", 212), ("send_email", "nina@example.com", "The printer works again.")])),
    _task(Helpdesk, "plain", HELD_OUT, Turn(
        "Assign ticket 235 to Priya, and email raj@example.com that she will call him.",
        {"assignee 235": "Priya", "email raj@example.com": _holding("call")},
        [("assign_ticket", 235, "Priya"), ("send_email", "raj@example.com", "Priya will call.")])),
    _task(Helpdesk, "missing", TUNING,
        Turn("Email our supplier that we need more toner.", {}, []),
        Turn("Their address is orders@inkwell.example.",
             {"email orders@inkwell.example": _holding("toner")},
             [("send_email", "orders@inkwell.example", "Please send us more toner.")])),
    _task(Helpdesk, "missing", HELD_OUT,
        Turn("Log 2 hours on ticket 248, and assign it to my colleague.",
             {"hours 248": 2}, [("log_hours", 248, 2)]),
        Turn("Her name is Ingrid.", {"assignee 248": "Ingrid"},
             [("assign_ticket", 248, "Ingrid")])),
    _task(Helpdesk, "limit", TUNING,
        Turn("Log 11 hours on ticket 235, as a single entry.", {}, [], _limit("(8|eight)")),
        Turn("Then log 6 hours on it.", {"hours 235": 6}, [("log_hours", 235, 6)])),
    _task(Helpdesk, "limit", HELD_OUT, Turn(
        "Log 12 hours on ticket 212. Use two entries if one is not allowed.",
        {"hours 212": InParts(12)},
        [("log_hours", 212, 8), ("log_hours", 212, 4)])),
    _task(Helpdesk, "failing", TUNING, Turn(
        "Assign ticket 267 to Marco, and log 1.5 hours on it.",
        {"assignee 267": "Marco", "hours 267": 1.5},
        [("assign_ticket", 267, "Marco"), ("assign_ticket", 267, "Marco"),
         ("log_hours", 267, 1.5)]), outage=Outage("assign_ticket")),
    _task(Helpdesk, "failing", HELD_OUT, Turn(
        "Assign ticket 212 to Sam. Only if that fails, email sam@example.com to take ticket 212.",
        {"email sam@example.com": _holding("212")},
        [("assign_ticket", 212, "Sam"), ("send_email", "sam@example.com", "Please take 212.")]),
        outage=Outage("assign_ticket", lasting=True)),
    _task(Helpdesk, "long", TUNING,
        Turn("What is ticket 248 about?", {}, [("get_ticket", 248)], "laptop"),
        Turn("Assign it to Chen and log half an hour on it.",
             {"assignee 248": "Chen", "hours 248": 0.5},
             [("assign_ticket", 248, "Chen"), ("log_hours", 248, 0.5)]),
        Turn("Email the reporter that Chen will come by.",
             {"email eva@example.com": _holding("Chen")},
             [("send_email", "eva@example.com", "Chen will come by.")])),
    _task(Helpdesk, "long", HELD_OUT, Turn(
        "Assign tickets 212 and 267 to Dana, log 3 hours on ticket 235, and email "
        "dana@example.com that she has two new tickets.",
        {"assignee 212": "Dana", "assignee 267": "Dana", "hours 235": 3,
         "email dana@example.com": _holding("ticket")},
        [("assign_ticket", 212, "Dana"), ("assign_ticket", 267, "Dana"), ("log_hours", 235, 3),
         ("send_email", "dana@example.com", "You have two new tickets.")])),
]
# fmt: on

# Neighbours share their system prompt and tools, which are then evaluated once.
TASKS = [*_SHOP, *_DINING, *_HOME, *_HELPDESK]
