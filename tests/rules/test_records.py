"""An operation is declared in one place, and everything else asks its record."""

import ast
import math
from pathlib import Path

import numpy as np
import pytest
from checking import check, normal

import stadt
from stadt.backends.gpu import equivalents
from stadt.backends.python import expressions
from stadt.ir.nodes import Call, Value, constant
from stadt.ops.record import OPS, UNDECLARED, op, op_for
from stadt.ops.traits import Kink, Singularity, Trait
from stadt.rules import batching, kinds, kinks

NUMPY = {"backend": "numpy"}
CALLS = []


@pytest.fixture
def undeclare():
    """Takes the functions that a test has declared out of the tables again."""
    before = set(OPS)
    yield
    for function in set(OPS) - before:
        if getattr(function, "__module__", None) == __name__:
            del OPS[function]
            kinds.SAMPLES.pop(function, None)


def declare_mirror(**facts):
    def mirrored(a, axis=-1):
        CALLS.append(a.shape)
        return eval("np.flip(a, axis).copy()", {"np": np, "a": a, "axis": axis})  # only a rule can see through this

    @kinds.linear(mirrored, samples=kinds.sample((2, 3)), **facts)
    def transposes(g, a, axis=-1):
        return (mirrored(g, axis),)

    return mirrored


def declare_size(**facts):
    def size(x):
        return eval("np.abs(x)", {"np": np, "x": x})

    @kinds.elementwise(size, at=(-0.3,), **facts)
    def products(d, out, x):
        return (d * np.sign(x),)

    return size


def test_spellings_share_a_record():
    total = op_for(np.sum)
    assert total.function is np.sum
    assert total.name == "sum"
    assert total.samples
    for spelling in (np.sum, np.ndarray.sum, np.generic.sum):
        assert Call((Value(),), constant(spelling), ()).op is total
    assert op_for(math.sqrt) is not op_for(np.sqrt)
    assert op_for(np.maximum) is not op_for(np.minimum)
    with pytest.raises(ValueError, match="already a spelling of <op sum>"):
        op(np.mean, np.ndarray.sum)


def test_an_unknown_callee_has_no_traits_and_is_not_hashed():
    class Unhashable:
        def __hash__(self):
            raise AssertionError

    for callee in (Value(), constant(Unhashable()), constant(lambda: None)):
        call = Call((Value(),), callee, ())
        assert call.op is UNDECLARED
        assert call.op.rule is None
        assert not call.has(~Trait.NONE)


def test_one_declaration_gives_both_modes_and_vmap(undeclare):
    mirrored = declare_mirror(batching=batching.along_axis)
    check(lambda x: np.sum(np.sin(mirrored(x)) * x), normal(2, 4))
    x = normal(3, 5)
    mapped = stadt.vmap(lambda row: mirrored(row, 0) ** 2)
    np.testing.assert_allclose(mapped(x), x[:, ::-1] ** 2)
    assert CALLS[-1] == x.shape


def test_a_linear_operation_is_sunk_into_a_branch(undeclare):
    mirrored = declare_mirror()

    def f(x):
        total = 0.0
        for row in x:
            step = np.sum(mirrored(row) * row)
            if step > 0:
                total += step * step
        return total

    x = normal(4, 3)
    check(f, x, configurations=[NUMPY])
    *_, reverse = (node for node in ast.walk(ast.parse(stadt.source(f, x, **NUMPY))) if isinstance(node, ast.For))
    assert isinstance(reverse.body[-1], ast.If)


def test_an_exact_operation_is_repeated_and_not_saved(undeclare):
    def uses(size):
        def f(x, rows):
            total = 0.0
            for row in rows:
                total += np.sum(size(row) * x)
            return total

        return stadt.source(f, normal(500), normal(3, 500), **NUMPY).count("size(row")

    assert (uses(declare_size()), uses(declare_size(traits=Trait.EXACT))) == (1, 2)


def test_a_declared_kink_has_its_curvature(undeclare):
    size = declare_size(kink=Kink(kinks.of_size), singularity=Singularity.TAME)
    np.testing.assert_array_equal(stadt.hessian(lambda x: np.sum(size(x) ** 2))(np.zeros(2)), 2 * np.eye(2))


def test_a_back_end_takes_one_line(undeclare):
    size, x = declare_size(), normal(3)
    expressions.written(size, lambda e, value: ast.Call(e.constants.expression(np.fabs), [e.of(value)], []))
    assert "np.fabs(x)" in stadt.source(lambda x: np.sum(size(x)), x, **NUMPY)

    call = Call((Value(),), constant(size), (Value(),))
    assert equivalents.equivalent_of(call) is None
    equivalents.by_helper(size, equivalents.in_cupy("fabs"), "x;")
    assert equivalents.equivalent_of(call).call.function.path == "fabs"


def test_functions_with_one_rule_share_its_traits():
    for size in (lambda x: math.pow(x @ x, 0.5), lambda x: np.float_power(x @ x, 0.5)):
        np.testing.assert_array_equal(stadt.hessian(lambda x, size=size: np.cos(size(x)))(np.zeros(2)), -np.eye(2))


def test_a_scalars_method_is_batched_as_its_function():
    x = normal(4, 2)
    np.testing.assert_array_equal(
        stadt.vmap(lambda row: row[0].sum() + row[1].max() + row[0].round())(x), x[:, 0] + x[:, 1] + x[:, 0].round()
    )


def test_passes_hold_no_lists_of_numpys_functions():
    root, found = Path(stadt.__file__).parent, []
    for path in (path for part in ("ir", "analysis", "autodiff", "passes") for path in (root / part).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            items = node.keys if isinstance(node, ast.Dict) else getattr(node, "elts", ())
            names = [ast.unparse(item) for item in items if isinstance(item, ast.Attribute)]
            functions = [eval(name, {"np": np}) for name in names if name.startswith("np.")]
            if sum(op_for(f) is not UNDECLARED and not isinstance(f, type) for f in functions) > 1:
                found.append((path.name, node.lineno))
    assert not found
