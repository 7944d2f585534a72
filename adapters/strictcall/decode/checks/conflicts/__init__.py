"""Keeps a reply what the model meant, or says where it is not.

The engine reports each token at which the grammar masked the model's first choice. Unless that is
a matter of layout, the model goes on from there with no grammar (`probe`). What it writes is read
leniently, and coerced into the schema's form (`reconcile`). That is written in place of the bent
text (`rewrite`), and what has no such form is a conflict (`refusals`). `detector` runs these steps.
"""
