import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
from checking import run_python

import stadt

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs an example's command line in this process. Gives what it printed, and its globals."""

    def run(name, *arguments):
        monkeypatch.setenv("MPLBACKEND", "Agg")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        names = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out, names

    return run


def table_in(output):
    """The columns of fitted values, standard errors and true values."""
    return np.array(re.findall(r"([\d.]+) \+- *([\d.]+) +([\d.]+)", output), float).T


def test_heat_inverse_recovers_the_map():
    output = run_python(ROOT / "examples" / "heat_inverse.py", "--size", 16, "--iterations", 40)
    found, uniform = map(float, re.search(r"map error: ([\d.]+)% \(a uniform plate is ([\d.]+)%", output).groups())
    assert found < uniform / 3


def test_ode_fit_agrees_with_finite_differences(example, tmp_path):
    output, names = example("ode_fit.py", "--years", 10, "--backend", "numpy", "--plot", tmp_path / "fit.png")
    fitted, errors, truth = table_in(output)
    unravel = stadt.tree.ravel(names["TRUTH"])[1]

    def log_counts(_, *values):
        return np.log(names["simulate"](unravel(values), 10)[::10]).ravel()

    noisy = log_counts(None, *truth) + np.random.default_rng(1).normal(0, 0.1, 22)
    expected, cov = scipy.optimize.curve_fit(log_counts, None, noisy, truth)
    np.testing.assert_allclose([fitted, errors], [expected, np.sqrt(np.diag(cov))], rtol=1e-4, atol=1e-4)
    assert (tmp_path / "fit.png").stat().st_size


def test_kalman_recovers_the_truth_within_its_errors(example, tmp_path):
    output, _ = example("kalman.py", "--length", 100, "--backend", "numpy", "--plot", tmp_path / "fit.png")
    fitted, errors, truth = table_in(output)
    assert len(truth) == 3
    assert np.all(abs(fitted - truth) < 3 * errors) and np.all(errors < 0.1)


def test_water_main_recovers_the_truth_within_its_errors(example, tmp_path):
    output, _ = example("water_main.py", "--readings", 200, "--plot", tmp_path / "fit.png")
    fitted, errors, truth = table_in(output)
    assert len(truth) == 3
    assert np.all(abs(fitted - truth) < 3 * errors) and np.all(errors < 0.1 * truth)
    assert "finite differences take" in output and (tmp_path / "fit.png").stat().st_size


def test_digits_reaches_97_percent(example, tmp_path):
    output, _ = example("digits.py", "--plot", tmp_path / "loss.png")
    assert float(re.search(r"([\d.]+)%", output)[1]) >= 97


def test_gpt2_learns_characters(example):
    output, _ = example("gpt2.py", "--steps", 30, "--context", 16)
    before, after = map(float, re.findall(r"held-out loss.*: ([\d.]+)", output))
    assert after < before - 1


def torch_gpt2_loss(weights, ids):
    import torch.nn.functional as F

    def norm(x, name):
        return F.layer_norm(x, (768,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    def linear(x, name):
        return F.linear(x, weights[f"{name}.weight"].T, weights[f"{name}.bias"])

    x = F.embedding(ids[:, :-1], weights["wte.weight"]) + weights["wpe.weight"][: ids.shape[1] - 1]
    for k in range(6):
        parts = linear(norm(x, f"h.{k}.ln_1"), f"h.{k}.attn.c_attn").split(768, dim=-1)
        heads = [part.unflatten(-1, (12, 64)).transpose(1, 2) for part in parts]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        x = x + linear(mixed, f"h.{k}.attn.c_proj")
        wide = F.gelu(linear(norm(x, f"h.{k}.ln_2"), f"h.{k}.mlp.c_fc"), approximate="tanh")
        x = x + linear(wide, f"h.{k}.mlp.c_proj")
    return F.cross_entropy(F.linear(norm(x, "ln_f"), weights["wte.weight"]).flatten(0, 1), ids[:, 1:].flatten())


@pytest.mark.against_torch
def test_distilgpt2_has_pytorchs_loss_and_gradient():
    """PyTorch works in float64 here: its own float32 gradient is further from that than ours is."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    gpt2 = runpy.run_path(str(ROOT / "examples" / "gpt2.py"))
    text = "A function definition defines a user-defined function object. It is an executable statement. " * 3
    ids = gpt2["pretrained_tokens"](text)[0][:48].reshape(2, 24)
    value, gradient = stadt.value_and_grad(gpt2["loss"])(gpt2["pretrained_model"](), ids)

    saved = load_file(hf_hub_download(gpt2["PRETRAINED"], "model.safetensors"))
    weights = {name.removeprefix("transformer."): tensor.double().requires_grad_() for name, tensor in saved.items()}
    expected = torch_gpt2_loss(weights, torch.from_numpy(ids))
    expected.backward()

    parts = "ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"
    layers = [*(f"h.{k}.{part}" for k in range(6) for part in parts), "ln_f"]
    names = ["wte.weight", "wpe.weight", *(f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias"))]
    pairs = zip(stadt.tree.params(gradient), (weights[name].grad.numpy() for name in names), strict=True)
    worst = max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)
    print(f"loss {value:.7f} and {expected.item():.7f}; the worst array differs by {worst:.1e} of its largest element")
    assert value.dtype == gradient.tokens.dtype == np.float32
    assert value == pytest.approx(expected.item(), rel=1e-5)
    assert worst < 1e-4
