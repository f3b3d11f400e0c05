"""Programs that combine the values and vectors of a factorisation, and are smooth at a tie though the vectors are not.

`roles` follows each factorisation's own axis through the program. Where a product sums that axis away, the result does
not depend on the basis of a tied subspace, and `lifting` gives it the derivative of an expansion that needs no such
basis. Whatever else reads the vectors is left to their rules, which refuse at ties; `columns` tells those what is read.
"""

from __future__ import annotations

from dataclasses import replace

from stadt.analysis.aliases import Aliases
from stadt.autodiff.spectral.columns import with_columns_probed
from stadt.autodiff.spectral.lifting import with_expansions
from stadt.autodiff.spectral.roles import Roles, is_basis
from stadt.autodiff.spectral.summing import with_loops_summed
from stadt.autodiff.spectral.writes import with_clips_selected, with_signs_apart
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Value, constant
from stadt.ir.traverse import calls_in, is_one_of
from stadt.ir.verifier import verify
from stadt.rules.linalg.probes import probing
from stadt.rules.linalg.spectrum import rates
from stadt.rules.linalg.ties import result_of_spectrum


def _with_result_checked(function: Function) -> Function:
    """Forward mode learns only at the end whether an undetermined tangent is used."""
    body, aliases = function.body, Aliases(function)
    source = next((call for call in calls_in(body.operations) if is_one_of(call, (probing, rates))), None)
    if source is None or not body.yields or body.yields[0].is_constant or not types.is_inexact(body.yields[0].type):
        return function
    result, *others = body.yields
    is_shared = aliases.group(result) in aliases.shared or any(aliases.may_overlap(result, other) for other in others)
    if isinstance(result.type, types.Array) and is_shared:
        return function
    check = Call(
        (Value(result.type, result.name),), constant(result_of_spectrum), (result,), (), Effect.PURE, source.location
    )
    return replace(function, body=replace(body, operations=(*body.operations, check), yields=(check.result, *others)))


def through_ties(function: Function, is_nested: bool) -> Function:
    """`function`, with the same values, and with the right derivatives where eigenvalues or singular values tie.

    One that `is_nested` may be differentiated twice.
    """
    calls = list(calls_in(function.body.operations))
    if not any(is_one_of(call, (probing, rates)) for call in calls):
        return function
    if any(map(is_basis, calls)):
        for rewritten in (with_signs_apart, with_clips_selected, with_loops_summed):
            function = rewritten(function, Roles(function))
        function = with_expansions(function, Roles(function), is_nested)
        function = with_columns_probed(function, Roles(function))
    return verify(_with_result_checked(function))
