"""Decodes one request, on the caller's side: tokens become checked events, and then a reply."""
