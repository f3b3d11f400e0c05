"""Rules for SciPy. A module is loaded once the user has imported the part of SciPy that it is named after."""
