import collections
import dataclasses
import pickle
import sys

import numpy as np
import pytest
from checking import check, normal

import stadt
from stadt import StadtError, tree

NUMPY = {"backend": "numpy"}
Pair = collections.namedtuple("Pair", "first second")


class Layer:
    def __init__(self, w, scale=2.0):
        self.w, self.scale, self.size, self.activation = w, scale, len(w), np.tanh


@dataclasses.dataclass(frozen=True, slots=True)
class Model:
    layers: list
    extra: dict


def model():
    return Model([Layer(normal(3)), Layer(normal(2, 2).astype(np.float32))], {"pair": Pair(1.5, None), "name": "m"})


def test_listing():
    m = model()
    assert tree.children(m) == [m.layers, m.extra]
    assert tree.children(m.layers[0].w) == tree.children(1.0) == []
    assert tree.leaves({"b": [1, (2.0, None)], "a": "text"}) == [1, 2.0, "text"]
    assert [id(array) for array in tree.params(m)] == [id(layer.w) for layer in m.layers]


def test_map_changes_arrays_and_floats_and_carries_settings():
    m = model()
    doubled = tree.map(lambda leaf: 2 * leaf, m)
    np.testing.assert_array_equal(doubled.layers[1].w, 2 * m.layers[1].w)
    assert (doubled.layers[0].scale, doubled.layers[0].size, doubled.layers[0].activation) == (4.0, 3, np.tanh)
    assert doubled.extra == {"pair": Pair(3.0, None), "name": "m"}
    assert m.layers[0].scale == 2.0
    assert tree.map(lambda n: n + 1, {"a": 1, "b": [2, "c"]}) == {"a": 2, "b": [3, "c"]}
    assert tree.map(lambda a: a[:1].tolist(), (np.ones(3), np.arange(3))) == ([1.0], [0])


def test_map_keeps_a_leaf_that_has_no_gradient():
    start = {"w": np.ones(2), "index": np.array([1, 1])}
    gradient = stadt.grad(lambda p: np.sum(p["w"][p["index"]]), **NUMPY)(start)
    moved = tree.map(lambda p, g: p - g, start, gradient)
    assert moved["w"].tolist() == [1.0, -1.0]
    assert moved["index"] is start["index"]


def test_map_names_the_place_where_trees_differ():
    with pytest.raises(StadtError, match=r"tree 2 differs at 'a\[0\]'.*with 'y' where a dict with 'x'"):
        tree.map(np.add, {"a": [{"x": 1.0}]}, {"a": [{"y": 1.0}]})
    with pytest.raises(StadtError, match="a list of 1 where a list of 2"):
        tree.map(np.add, [1.0, 2.0], [1.0])


def test_a_tied_array_counts_once_and_its_parts_are_summed():
    w = np.ones(2)
    tied = {"a": w, "b": [w]}
    assert len(tree.params(tied)) == len(tree.leaves(tied)) == 1
    gradient = stadt.grad(lambda p: np.sum(p["a"] + 2 * p["b"][0]), **NUMPY)(tied)
    total = tree.map(lambda p, g: g, tied, gradient)
    assert total["a"] is total["b"][0]
    assert total["a"].tolist() == [3.0, 3.0]
    assert tree.map(np.add, tied, total)["a"].tolist() == [4.0, 4.0]
    with pytest.raises(StadtError, match=r"'a' and 'b\[0\]' are tied"):
        tree.map(np.multiply, tied, {"a": 0.1, "b": [0.2]})


def test_numbers_are_tied_only_through_a_shared_container():
    zero, layer = (0.0,), Layer(np.ones(1))
    assert tree.ravel([zero, zero])[0].size == 2
    assert tree.ravel([layer, layer])[0].size == 2
    gradient = stadt.grad(lambda both: both[0].scale + both[1].scale, **NUMPY)([layer, layer])
    moved = tree.map(lambda p, g: p + g, [layer, layer], gradient)
    assert moved[0] is moved[1]
    assert moved[0].scale == 4.0


def test_a_dict_that_is_its_own_attributes():
    class Bunch(dict):
        def __init__(self, **items):
            super().__init__(**items)
            self.__dict__ = self

    gradient = stadt.grad(lambda p: p.a * p["b"], **NUMPY)(Bunch(a=2.0, b=3.0))
    assert (gradient["a"], gradient.b) == (3.0, 2.0)
    assert tree.leaves(tree.map(np.negative, gradient)) == [-3.0, -2.0]


def test_cycles_are_kept():
    a, b = Layer(np.ones(1)), Layer(np.zeros(1))
    a.other, b.other = b, a
    copy = tree.map(lambda leaf: leaf + 1, [a, b])
    assert copy[0].other is copy[1] and copy[1].other is copy[0]
    assert [array.item() for array in tree.params(copy)] == [2.0, 1.0]
    ring = ([1.0],)
    ring[0].append(ring)
    assert tree.map(np.negative, ring)[0][1][0][0] == -1.0


def test_ravel_and_its_inverse():
    m = model()
    vector, unravel = tree.ravel(m)
    assert vector.shape == (10,)
    back = pickle.loads(pickle.dumps(unravel))(vector + 1)
    assert back.layers[1].w.dtype == np.float32
    assert type(back.layers[0].scale) is float
    np.testing.assert_allclose(tree.ravel(back)[0], vector + 1, rtol=1e-6)
    assert not np.shares_memory(unravel(vector).layers[0].w, vector)
    with pytest.raises(StadtError, match=r"shape \(10,\), and got one of shape \(9,\)"):
        unravel(vector[1:])
    vector, unravel = tree.ravel((np.float32(1), 2j, np.array(3.0)))
    assert [type(leaf) for leaf in unravel(vector)] == [np.float32, complex, np.ndarray]
    assert tree.ravel({})[1]([]) == {}


def test_precision():
    w = np.ones(2)
    single = tree.f32({"a": w, "b": w, "z": w + 1j, "n": np.arange(2), "s": np.float64(1), "x": 0.1})
    assert single["a"] is single["b"]
    assert [np.asarray(leaf).dtype.char for leaf in tree.leaves(single)] == ["f", "F", np.dtype(int).char, "f", "d"]
    assert tree.f64(single)["z"].dtype == np.complex128


def test_load_params(tmp_path):
    m = model()
    np.savez(tmp_path / "saved.npz", *map(np.ones_like, tree.params(m)))
    with np.load(tmp_path / "saved.npz") as saved:
        assert tree.load_params(m, saved) is m
    assert m.layers[1].w.tolist() == [[1, 1], [1, 1]]
    tree.load_params(m, {"layers[1].w": np.eye(2), "layers[0].w": [1, 2, 3]})
    assert m.layers[0].w.tolist() == [1, 2, 3]
    pair = [np.zeros(1), np.ones(1)]
    assert tree.load_params(pair, pair[::-1]) == [1.0, 0.0]


@pytest.mark.parametrize(
    "second, message",
    [
        ([np.zeros(2)], r"'layers\[1\].w' has shape \(2, 2\), and cannot be loaded from shape \(2,\)"),
        ([np.zeros((2, 2), complex)], r"'layers\[1\].w' is float32, and cannot be loaded from complex128"),
        ([[[1], [2, 3]]], r"'layers\[1\].w' has shape"),
        ([], r"none for 'layers\[1\].w'"),
        ([np.eye(2), 1.0], "has 2 arrays and 3 were given"),
        ([np.eye(2)], r"'layers\[1\].w' is read-only"),
    ],
)
def test_a_failed_load_names_the_leaf_and_writes_nothing(second, message):
    m = model()
    m.layers[1].w.flags.writeable = False
    with pytest.raises(StadtError, match=message):
        tree.load_params(m, [np.zeros(3), *second])
    np.testing.assert_array_equal(m.layers[0].w, normal(3))


def norm_loss(norm):
    return np.sum(norm.w * norm.scale)


def test_register_governs_trees_and_gradients_from_the_next_call():
    class Norm(Layer):
        pass

    norm, gradient = Norm(np.ones(2)), stadt.grad(norm_loss, **NUMPY)
    assert gradient(norm).scale == gradient(norm).scale == 2.0
    tree.register(Norm, ["w"])
    assert gradient(norm).scale is None
    assert gradient(norm).w.tolist() == [2.0, 2.0]
    assert tree.children(norm) == tree.leaves(norm) == [norm.w]
    assert tree.map(np.zeros_like, norm).scale == 2.0
    tree.register(Norm, "scale")
    assert (gradient(norm).w, gradient(norm).scale, tree.params(norm)) == (None, 2.0, [])
    tree.register(Norm, ["weight"])
    with pytest.raises(StadtError, match="'weight', which this instance does not store"):
        gradient(norm)


def test_register_a_namedtuple_and_refusals():
    Point = tree.register(collections.namedtuple("Point", "x y"), ["y"])
    assert stadt.grad(lambda p: p.x * p.y, **NUMPY)(Point(2.0, 3.0)) == (None, 2.0)
    for cls, fields in [(dict, ["a"]), (np.ndarray, []), (Point, ["z"]), (Model, ["z"]), (Layer, 3), (model(), [])]:
        with pytest.raises(StadtError):
            tree.register(cls, fields)


def test_to_gpu_says_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(StadtError, match=r"(?s)needs CuPy.*stadt\[cuda12\].*cupy-cuda13x"):
        tree.to_gpu(model())
    assert tree.to_cpu(model()).layers[0].w.shape == (3,)


def through_map(p):
    squares = tree.map(lambda a, b: np.sin(a) * b * p["s"], p, p)
    return sum(np.sum(leaf**2) for leaf in tree.params(squares)) + tree.children(tree.f64(squares))[1]


def through_ravel(p):
    vector, unravel = tree.ravel(p)
    q = unravel(np.cumsum(vector) ** 2)
    tree.load_params(q, [q["w"] * p["s"]])
    return np.sum(q["w"] * p["w"]) * q["s"]


def through_ties_made_inside(p):
    h = p["w"] * p["s"]
    distinct = [h, h, h * 1.0, h.copy(), p["w"] * p["s"]]
    return np.sum(np.cos(tree.ravel(tree.map(np.sin, distinct))[0]))


@pytest.mark.parametrize("function", [through_map, through_ravel, through_ties_made_inside])
def test_inside_a_differentiated_function(function):
    check(function, {"w": normal(3), "s": 0.7, "n": 2}, configurations=[NUMPY], second_order=False)


def decay(model):
    return sum(np.sum(w**3) for w in tree.params(model)) + np.sum(tree.ravel(model)[0] ** 3)


@pytest.mark.parametrize("shared", ["array", "layer"])
def test_ties_in_a_differentiated_argument_still_count_once(shared):
    w = normal(3)
    model = [w, w] if shared == "array" else [Layer(w)] * 2
    value, gradient = stadt.value_and_grad(decay, **NUMPY)(model)
    assert value == pytest.approx(decay(model))
    np.testing.assert_allclose(tree.params(tree.map(lambda p, g: g, model, gradient))[0], 6 * w**2)
    _, curvature = stadt.jvp(stadt.grad(decay, **NUMPY), (model,), (tree.map(np.ones_like, model),), **NUMPY)
    np.testing.assert_allclose(tree.params(tree.map(lambda p, c: c, model, curvature))[0], 12 * w)


def test_two_arguments_that_are_one_array_keep_their_partials():
    x = normal(2)
    both = stadt.grad(lambda a, b: np.sum(tree.map(np.square, [a, b])), (0, 1), **NUMPY)(x, x)
    np.testing.assert_allclose(both, [2 * x, 2 * x])


def test_a_second_name_of_an_argument_is_not_tied_to_it():
    x = normal(2)
    np.testing.assert_allclose(stadt.grad(lambda a: np.sum(tree.map(np.square, [a, x])), **NUMPY)(x), 2 * x)


def test_a_stored_bound_method_follows_the_new_tree():
    class Scaled(Layer):
        def apply(self):
            return self.scale

    layer = Scaled(np.ones(1))
    layer.forward = layer.apply
    assert (tree.map(np.negative, layer).forward(), layer.forward()) == (-2.0, 2.0)
