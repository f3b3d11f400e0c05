"""Each refusal in the manual's table for kinds of array: its line, its cause, and that its advice works."""

import numpy as np
import pytest
import scipy.special
from advice_checking import X, check_gradient, check_users_line, refusal_of

import stadt

MASK = [False, True, False, False]


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", "m")


def assigning_shape(w):
    w.shape = (2, 2)
    return np.sum(w @ w)


def reshaping(w):
    w = w.reshape(2, 2)
    return np.sum(w @ w)


def object_in_field(w):
    records = np.zeros(1, [("item", object), ("weight", float)])
    records[0] = (w[0], 2.0)
    return records["item"][0] ** records["weight"][0]


def objects_apart(w):
    items, records = np.zeros(1, object), np.zeros(1, [("weight", float)])
    items[0], records[0] = w[0], (2.0,)
    return items[0] ** records["weight"][0]


def viewing_fields(w):
    return np.prod((2 * w).view([("count", np.int64), ("size", float)])["size"])


def copying_fields(w):
    records = np.zeros(2, [("count", np.int64), ("size", float)])
    records["size"] = (2 * w)[1::2]
    return np.prod(records["size"])


# What is refused, the program that follows the advice, and parts of the line, the cause and the advice.
ROWS = {
    "vectorize": (
        lambda w: np.vectorize(lambda a: a * a)(w.view(Tagged)).sum(),
        lambda w: np.vectorize(lambda a: a * a)(np.asarray(w.view(Tagged))).sum(),
        ("np.vectorize", "no derivative rule for vectorize.__call__(Tagged)", "np.asarray"),
    ),
    "apply_along_axis": (
        lambda w: np.apply_along_axis(np.prod, 0, np.ma.array(w, mask=MASK)).sum(),
        lambda w: np.apply_along_axis(np.prod, 0, np.ma.array(w, mask=MASK).filled(1.0)).sum(),
        ("np.apply_along_axis", "MaskedArray", ".filled"),
    ),
    "overrides": (
        lambda w: scipy.special.logsumexp(np.ma.array(w, mask=False)),
        lambda w: scipy.special.logsumexp(np.ma.array(w, mask=False).filled(-np.inf)),
        ("logsumexp", "which its rule would skip", ".filled"),
    ),
    "shape": (assigning_shape, reshaping, ("w.shape =", "the shape of an array is assigned", "a = a.reshape(...)")),
    "full": (
        lambda w: np.full(3, w[0], dtype=object).prod(),
        lambda w: np.full(3, w[0]).astype(object).prod(),
        ("np.full", "numpy.full(int, float64, dtype=object)", "astype(object)"),
    ),
    "reduction": (
        lambda w: np.sum(w * w, dtype=object),
        lambda w: np.sum((w * w).astype(object)),
        ("np.sum", "numpy.sum(float64 array, dtype=object)", "astype(object)"),
    ),
    "object in a field": (
        object_in_field,
        objects_apart,
        ("records[0] =", "a field of objects", "an array of their own"),
    ),
    "view": (viewing_fields, copying_fields, (".view(", "viewed as other fields", "Copy one field at a time")),
}


@pytest.mark.parametrize(("refused", "advised", "words"), ROWS.values(), ids=ROWS)
def test_the_advice_works(refused, advised, words):
    line, cause, advice = words
    message = refusal_of(refused)
    check_users_line(message, refused, line)
    assert cause in message.splitlines()[0]
    assert advice in message.splitlines()[-1]
    check_gradient(advised, like=refused)


def test_a_subclass_as_an_argument_or_a_result():
    def squares(w):
        return (w * w).view(Tagged)

    expected = r"test_array_advice.py:\d+: a Tagged .* an argument or a result(?s:.*)Pass or return np.asarray"
    with pytest.raises(stadt.StadtError, match=expected):
        stadt.jacobian(squares, backend="numpy")(X)
    with pytest.raises(stadt.StadtError, match=expected):
        stadt.grad(reshaping, backend="numpy")(X.view(Tagged))
    jacobian = stadt.jacobian(lambda w: np.asarray(squares(w)), backend="numpy")(np.asarray(X.view(Tagged)))
    np.testing.assert_allclose(jacobian, np.diag(2 * X))


def test_a_native_loop_over_an_unaligned_field():
    def total(w, align=False):
        records = np.zeros(4, np.dtype([("kind", np.int8), ("size", float)], align=align))
        records["size"] = w
        sizes, result = records["size"], 0.0
        for k in range(4):
            result += sizes[k] ** 2
        return result

    message = refusal_of(total, backend="native")
    check_users_line(message, total, "for k in")
    assert "an unaligned array" in message
    assert 'backend="numpy"' in message
    check_gradient(total, like=total)
    check_gradient(lambda w: total(w, align=True), like=total, backend="native")
