"""Rules for SciPy's iterative solvers, minimisers, integrals and ODEs, which call the transforms.

The names here are what those rules ask of the derivatives being taken. They are imported at once, since they set
custom rules, which a module that is loaded during a compilation must not do.
"""

from stadt.transforms.probing import enclosing_ledgers, keeping_stopped, probe_ledger
from stadt.transforms.solutions import order_of, undefine, undefined

__all__ = ["MODULES", "enclosing_ledgers", "keeping_stopped", "order_of", "probe_ledger", "undefine", "undefined"]

# For each part of SciPy, the modules that are loaded once the user has imported it.
MODULES = {
    "scipy.integrate": ("boundary", "by_hand", "evolution", "ranges", "integrals"),
    "scipy.optimize": ("minimisers", "root_finders"),
    "scipy.optimize.elementwise": ("elementwise",),
    "scipy.sparse.linalg": ("eigenpairs", "exponential_action", "krylov"),
}
