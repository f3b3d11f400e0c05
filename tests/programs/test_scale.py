"""Programs that are large in one way each."""

import numpy as np
import pytest
from checking import load_module

import stadt


def gradient_of(lines, tmp_path, at=0.5):
    text = "import numpy as np\ndef f(x):\n" + "".join(f"    {line}\n" for line in lines)
    function = load_module(tmp_path, text).f
    value, gradient = stadt.value_and_grad(function, backend="numpy")(at)
    np.testing.assert_allclose(value, function(at), rtol=1e-10)
    return gradient


def test_two_thousand_statements(tmp_path):
    assert gradient_of(["y = x", *["y = y * 1.001 + 0.0001"] * 2000, "return y"], tmp_path) == pytest.approx(
        1.001**2000
    )


def test_two_hundred_elifs(tmp_path):
    chain = [line for k in range(1, 200) for line in (f"elif x < {k}:", f"    y = x * {k}")]
    assert gradient_of(["if x < 0:", "    y = x", *chain, "else:", "    y = 0.0", "return y"], tmp_path, 150.5) == 151


def test_two_hundred_early_returns(tmp_path):
    returns = [line for k in range(200) for line in (f"if x < {k}:", f"    return x * {k}")]
    assert gradient_of([*returns, "return x"], tmp_path, 150.5) == 151


def test_five_hundred_terms(tmp_path):
    assert gradient_of(["return " + " + ".join(f"{k} * x" for k in range(500))], tmp_path) == sum(range(500))


def test_fifteen_nested_loops(tmp_path):
    heads = ["    " * k + f"for i{k} in range({1 + (k % 7 == 0)}):" for k in range(15)]
    assert gradient_of(["y = 0.0", *heads, "    " * 15 + "y = y + x * x", "return y"], tmp_path) == pytest.approx(8.0)


def test_thirty_branches_that_change_a_type(tmp_path):
    steps = [line for k in range(30) for line in (f"if x > {k % 2}:", "    y = np.sum(y) * np.ones(2) / 2")]
    assert gradient_of(["y = x", *steps, "return np.sum(y)"], tmp_path) == pytest.approx(1.0)


def test_recursion_five_hundred_deep():
    def descend(x, depth):
        return x if depth == 0 else x + descend(x, depth - 1)

    assert stadt.grad(descend)(0.5, 500) == 501


def test_a_hundred_thousand_appends():
    def total(x):
        terms = []
        for k in range(100_000):
            terms.append(x * k)
        return sum(terms)

    assert stadt.grad(total)(0.5) == sum(range(100_000))


def test_ten_thousand_leaves():
    values = {f"k{k}": float(k) for k in range(10_000)}
    gradient = stadt.grad(lambda p: sum(v * v for v in p.values()))(values)
    assert gradient == {key: 2 * value for key, value in values.items()}
