"""Routes messages to teams, and unsure ones to a person: python routing.py [MODEL.gguf]

It prints:

    billing: I was charged twice for one invoice.
    shipping: My parcel has not been delivered.
"""

import sys

import strictcall

TEAM = {
    "type": "choice",
    "instructions": "Which team should handle this?",
    "criteria": {
        "billing": "Payments, charges and invoices",
        "shipping": "Parcels and deliveries",
        "technical": "Bugs, crashes and outages",
    },
}
MESSAGES = ["I was charged twice for one invoice.", "My parcel has not been delivered."]
# Choose it on your own cases, with strictcall.evaluate(...).threshold().
SURE = 0.5

with strictcall.Model(sys.argv[1] if len(sys.argv) > 1 else "granite") as model:
    decisions = model.decide_batch(MESSAGES, {"team": TEAM})

for message, answers in zip(MESSAGES, decisions, strict=True):
    team = answers["team"]
    print(f"{team['choice'] if team['confidence'] >= SURE else 'a person'}: {message}")
