import operator

import pytest

from stadt.ir.nodes import Block, Call, Effect, Function, If, Value, constant
from stadt.ir.printer import format_function
from stadt.ir.pruning import prune
from stadt.ir.types import BOOL, scalar
from stadt.ir.verifier import MalformedIR, verify

x, y, z, flag = Value(scalar(float), "x"), Value(scalar(float), "y"), Value(scalar(float), "z"), Value(BOOL, "flag")
NEGATE = Call((y,), constant(operator.neg), (x,), effect=Effect.PURE)
CHOICE = If((z,), flag, Block((), (NEGATE,), (y,)), Block((), (), (x,)))


def function(operations, *yields):
    return Function("f", Block((x, flag), tuple(operations), yields))


def test_prints_a_well_formed_function():
    assert format_function(verify(function([CHOICE], z))).splitlines() == [
        "function f(%x.0: float, %flag.1: bool):",
        "    %z.2: float = if %flag.1:",
        "        %y.3: float = pure neg(%x.0)",
        "        yield %y.3",
        "    else:",
        "        yield %x.0",
        "    return %z.2",
    ]


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (function([CHOICE], y), "not defined"),
        (function([NEGATE, NEGATE], y), "twice"),
        (function([If((z,), flag, Block((), (), ()), Block((), (), (x,)))], z), "differ in length"),
    ],
)
def test_rejects(broken, complaint):
    with pytest.raises(MalformedIR, match=complaint):
        verify(broken)


def test_pruning_keeps_only_what_is_used_or_observed():
    shown = Call((Value(),), constant(print), (x,), effect=Effect.OBSERVE)
    assert prune(function([CHOICE, shown], x)).body.operations == (shown,)
