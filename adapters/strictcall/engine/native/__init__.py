"""The only code that calls llama.cpp. Arguments that would abort the process stop here."""
