"""Keeps the retrieved passages that answer a question: python grading_passages.py [MODEL.gguf]

It prints:

    drop ... Descale the kettle monthly with citric acid.
    keep ... Kettles are delivered within two working days.
    drop ... We take cards and gift vouchers.
"""

import sys

import strictcall

QUESTION = "How long does delivery take?"
PASSAGES = [
    "Descale the kettle monthly with citric acid.",
    "Kettles are delivered within two working days.",
    "We take cards and gift vouchers.",
]
# A small model leans towards yes here. Choose it on your own cases, or pass them as examples=.
SURE = 0.95
relevant = {"type": "noul", "instructions": f'Does this text answer the question "{QUESTION}"?'}

with strictcall.Model(sys.argv[1] if len(sys.argv) > 1 else "granite") as model:
    grades = model.decide_batch(PASSAGES, {"relevant": relevant})

for passage, answers in zip(PASSAGES, grades, strict=True):
    chance = answers["relevant"]["noul"]
    print("keep" if chance >= SURE else "drop", f"{chance:.2f}", passage)
