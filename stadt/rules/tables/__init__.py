"""Derivatives through pandas and xarray. Their source is never compiled.

The library runs untouched, so values, labels and dtypes are its own. It then runs again on *tags*, numbers that
name the active ones, which shows where each has gone. A few formulas in NumPy give the result's memory its derivative.
"""
