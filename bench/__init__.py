"""Races the engine against other runtimes. Start with `python -m bench --help`."""
