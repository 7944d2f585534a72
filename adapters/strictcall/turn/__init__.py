"""The caller's side of a request: tokens become validated events. Users' code runs only here."""
