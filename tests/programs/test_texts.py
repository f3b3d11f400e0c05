"""A differentiated number may be written as text, but that text may not be parsed or evaluated."""

import ast
import csv
import decimal
import io
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from checking import CONFIGURATIONS, NATIVE, check, load_module

import stadt

X = np.array([1.0, 0.25])
NAMES = {"sin": math.sin, "np": np}


def evaluated(x):
    return eval(f"sin({x[0]})", NAMES)


def evaluated_list(x):
    return eval("sum(" + str(list(2 * x)) + ")", NAMES)


def by_percent(x):
    return ast.literal_eval("(%r, %r)" % (float(x[0]), float(-x[1])))[1]  # noqa: UP031


def by_template(x, template=("{} * 2",)):
    return eval(template[0].format(1e-7 * x[0]), {})


def copied_as_json(x):
    return json.loads(json.dumps({"rate": float(x[0]) / 3}))["rate"]


def joined(x):
    return np.fromstring(" ".join(map(str, x)), sep=" ").sum()


def behind_a_handler(x):
    try:
        return eval(format(x[0] + 1), {})
    except ValueError:
        return 0.0


def after_constant_text(x):
    total = 0.0
    for text in ["0.125", "0.75", str(x[1])]:
        total += x[0] * eval(text, {})
    return total


@pytest.mark.parametrize(
    "function",
    [evaluated, evaluated_list, by_percent, by_template, copied_as_json, joined, behind_a_handler, after_constant_text],
)
def test_reading_back_is_refused(function):
    message = r"test_texts\.py:\d+: a differentiated number was written as text"
    with pytest.raises(stadt.StadtError, match=message):
        stadt.grad(function)(X)
    with pytest.raises(stadt.StadtError, match=message):
        stadt.jvp(function, (X,), (X,))


def test_a_package_that_is_given_only_the_text(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    formulas = load_module(folder, "def evaluate(text):\n    return eval(text, {})\n", "formulas")
    with pytest.raises(stadt.StadtError, match="written as text"):
        stadt.grad(lambda x: formulas.evaluate(f"2 * {x[0]}"))(X)


def test_the_advice_works():
    gradient = stadt.grad(lambda x: x[1] * eval(f"sin({stadt.stop_gradient(x[0])})", NAMES))(X)
    np.testing.assert_allclose(gradient, [0.0, math.sin(1.0)])


def test_other_text_may_be_parsed():
    def loss(x, settings):
        print(f"{x[0]}")
        history, total = [], json.loads(json.dumps(settings))["scale"] * x[0]
        for k in range(3):
            total = np.sin(total) + x[1]
            history.append(f"{k}: {total}")
        return total * eval(f"1.0 + {len(history)} * {settings['scale']}", {})

    check(loss, X, {"scale": 0.25}, configurations=[CONFIGURATIONS[0], NATIVE])


def test_a_table_may_select_by_text_but_not_compute():
    table = pytest.importorskip("pandas").DataFrame({"a": [0.5, 2.0, 3.0]})
    gradient = stadt.grad(lambda x: x[1] * table.query(f"a > {x[0]}")["a"].sum())(X)
    np.testing.assert_allclose(gradient, [0.0, 5.0])
    with pytest.raises(stadt.StadtError, match="written as text"):
        stadt.grad(lambda x: table.eval(f"a * {x[0]}").sum())(X)


def through_a_file(x, form="%.18e"):
    file = io.StringIO()
    np.savetxt(file, x, fmt=form)
    file.seek(0)
    return np.loadtxt(file) @ x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: float(repr(float(x[0]))) * x[0],
        lambda x: float(f"{x[0]:.17g}") * x[0],
        lambda x: np.float64("%.12f" % x[1]) * x[0],  # noqa: UP031
        lambda x: complex(str(x[0])).real * x[0],
        lambda x: np.array(str(x[0]), float) * x[0],
        lambda x: float(decimal.Decimal(str(x[0]))) * x[0],
        lambda x: sum([float(word) for word in f"{x[0]} {x[1]}".split()]) * x[0],
        lambda x: np.loadtxt(io.StringIO(f"{x[0]} {x[1]}")) @ x,
        through_a_file,
    ],
)
def test_converting_a_number_written_in_full_is_refused(function):
    with pytest.raises(stadt.StadtError, match="written as text"):
        stadt.grad(function)(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.array([float(f"{x[0]:.2f}"), float(f"{x[1]:g}")]) @ x,
        lambda x: np.array([float("%.3e" % x[0]), float("{0:.4f}".format(x[1]))]) @ x,  # noqa: UP030, UP031, UP032
        lambda x: through_a_file(x, "%.3f"),
    ],
)
def test_rounded_text_is_constant(function):
    np.testing.assert_allclose(stadt.grad(function)(X), X)


def test_a_file_is_known_by_its_path(tmp_path):
    def loss(x, written, read):
        np.savetxt(written, x)
        return np.loadtxt(read) @ x

    np.savetxt(data := tmp_path / "data.txt", X)
    os.utime(data, (0, 0))
    np.testing.assert_allclose(stadt.grad(loss)(X, tmp_path / "log.txt", data), X)
    with pytest.raises(stadt.StadtError, match="written as text"):
        stadt.grad(loss)(X, str(data), data)


def by_write(x, file):
    file.write(f"{x[0]} {x[1]}\n")


def by_print(x, file):
    print(x[0], f"{x[1]}", file=file)


def by_print_of_text(x, file):
    print(f"{x[0]} {x[1]}", file=file)


def by_csv(x, file):
    csv.writer(file, delimiter=" ").writerow([x[0], x[1]])


def by_a_loop(x, file):
    for k in range(len(x)):
        print(x[k], file=file)


def saved_and_read(x, save, read, path):
    with open(path, "w") as file:
        save(x, file)
    return read(path) @ x


def words_of(path):
    return np.array(path.read_text().split(), float)


def by_another_program(path):
    script = "import sys; print(*(2 * float(word) for word in open(sys.argv[1]).read().split()))"
    return np.array(subprocess.check_output([sys.executable, "-c", script, path]).split(), float)


@pytest.mark.parametrize("save", [by_write, by_print, by_print_of_text, by_csv, by_a_loop])
def test_a_file_that_may_hold_a_differentiated_number_is_not_read(tmp_path, save):
    gradient = stadt.grad(saved_and_read, backend="numpy")
    for read in np.loadtxt, words_of, by_another_program:
        with pytest.raises(stadt.StadtError, match="written as text"):
            gradient(X, save, read, tmp_path / "input.txt")
    stopped = gradient(X, lambda x, file: save(stadt.stop_gradient(x), file), np.loadtxt, tmp_path / "input.txt")
    np.testing.assert_allclose(stopped, X)
    np.savetxt(data := tmp_path / "data.txt", X)
    os.utime(data, (0, 0))
    np.testing.assert_allclose(gradient(X, save, lambda log: np.loadtxt(data), tmp_path / "log.txt"), X)


def test_a_list_of_texts_is_not_converted():
    for convert in lambda x: np.array([str(x[0]), str(x[1])], float), lambda x: np.array(f"{x[0]} 2".split(), float):
        with pytest.raises(stadt.StadtError, match="written as text"):
            stadt.grad(lambda x, convert: convert(x) @ x)(X, convert)


def test_a_parser_of_a_package_or_of_the_users_is_not_given_the_text(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    text = "def length(text):\n    return [float(word) for word in text.split()[:1]][0]\nshown = []\n"
    units = load_module(folder, f"{text}def show(text):\n    shown.append(text)\n", "spelt_units")
    own = load_module(tmp_path, text, "own_units")
    for module in units, own:
        for options in {}, {"pipeline": "O0"}:
            with pytest.raises(stadt.StadtError, match="written as text"):
                stadt.grad(lambda x, module: module.length(f"{x[0]} m") * x[1], **options)(X, module)

    def loss(x):
        units.show(f"now {x[0]}")
        return units.length(f"{x[0]:.6g} m") * x[1]

    np.testing.assert_allclose(stadt.grad(loss)(X), [0.0, 1.0])


def test_a_program_may_be_run_if_its_output_is_not_taken():
    def loss(x, **options):
        subprocess.run([sys.executable, "-c", "", str(x[0])], check=True, **options)
        return x[0] * x[1]

    np.testing.assert_allclose(stadt.grad(loss)(X), X[::-1])
    with pytest.raises(stadt.StadtError, match="another program's output"):
        stadt.grad(loss)(X, capture_output=True)


def words_in_memory(x, save):
    save(x, file := io.StringIO())
    return np.array([float(word) for word in file.getvalue().split()]) @ x


def words_after_closing(x, save):
    with io.StringIO() as file:
        save(x, file)
        text = file.getvalue()
    return np.array(text.split(), float) @ x


def rows_in_memory(x, save):
    save(x, file := io.StringIO())
    file.seek(0)
    return np.array([float(word) for line in file for word in line.split()]) @ x


@pytest.mark.parametrize("read", [words_in_memory, words_after_closing, rows_in_memory])
@pytest.mark.parametrize("save", [by_write, by_print, by_print_of_text, by_csv, by_a_loop])
def test_text_that_was_saved_in_memory_is_not_converted(save, read):
    gradient = stadt.grad(read, backend="numpy")
    with pytest.raises(stadt.StadtError, match="written as text"):
        gradient(X, save)
    np.testing.assert_allclose(gradient(X, lambda x, file: save(stadt.stop_gradient(x), file)), X)
