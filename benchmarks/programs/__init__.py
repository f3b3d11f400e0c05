"""Programs in the styles that people write. Each module registers its own in `CASES`."""

CASES = []


def case(arguments, wrt=0):
    """`arguments` makes a fresh tuple of them from a random generator."""

    def register(function):
        CASES.append((function, arguments, wrt))
        return function

    return register
