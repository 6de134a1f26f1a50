"""Finding the cheapest formats that train as well as float."""

from bitkiln.studies.searching.results import Search, load_search
from bitkiln.studies.searching.session import search

__all__ = ["Search", "load_search", "search"]
