"""Keeps lists, dicts and objects in columns of numbers, so that loops over them are typed."""
