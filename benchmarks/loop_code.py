"""Loop code that the main benchmark does not have: value and gradient, against the plain function's value alone."""

import sys
from functools import partial
from statistics import geometric_mean

import numpy as np
from timing import best_times, settle_allocator

import stadt


def cholesky(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.sum(np.log(np.diag(a)))


def elimination(a):
    a = a.copy()
    for k in range(len(a) - 1):
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return np.sum(a * a)


def substitution(lower, b):
    x = np.zeros(len(b))
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return np.sum(x * x)


def gram_schmidt(a):
    q = a.copy()
    for k in range(q.shape[1]):
        q[:, k] /= np.sqrt(q[:, k] @ q[:, k])
        for j in range(k + 1, q.shape[1]):
            q[:, j] -= (q[:, k] @ q[:, j]) * q[:, k]
    return np.sum(q[0] * a[1])


def burgers_1d(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.1 * u[1:-1] * (u[2:] - u[:-2])
    return np.sum(u * u)


def average(target, source):
    target[1:-1, 1:-1] = 0.25 * (source[2:, 1:-1] + source[:-2, 1:-1] + source[1:-1, 2:] + source[1:-1, :-2])


def jacobi_2d(u, steps):
    u, v = u.copy(), u.copy()
    for _ in range(steps):
        average(v, u)
        average(u, v)
    return np.sum(u * u)


def wave_2d(speed, steps):
    old, now = np.zeros(speed.shape), np.sin(speed)
    for _ in range(steps):
        curvature = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        old[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - old[1:-1, 1:-1] + 0.2 * speed[1:-1, 1:-1] * curvature
        old, now = now, old
    return np.sum(now * now)


def diffusion_3d(u, steps):
    u = u.copy()
    for _ in range(steps):
        sides = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        u[1:-1, 1:-1, 1:-1] += 0.1 * (sides + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * u[1:-1, 1:-1, 1:-1])
    return np.sum(u * u)


def stir(vorticity, stream, viscosity):
    w, s = vorticity, stream
    carried = (s[2:, 1:-1] - s[:-2, 1:-1]) * (w[1:-1, 2:] - w[1:-1, :-2])
    carried -= (s[1:-1, 2:] - s[1:-1, :-2]) * (w[2:, 1:-1] - w[:-2, 1:-1])
    curvature = w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * w[1:-1, 1:-1]
    w[1:-1, 1:-1] += viscosity * curvature - 0.01 * carried
    w[-1] = -2 * (s[-2] + 1)


def cavity_flow(vorticity, steps):
    vorticity, stream = vorticity.copy(), np.zeros(vorticity.shape)
    for _ in range(steps):
        for _ in range(10):
            average(stream, stream)
            stream[1:-1, 1:-1] += 0.0025 * vorticity[1:-1, 1:-1]
        stir(vorticity, stream, 0.1)
    return np.sum(stream * stream)


def cases():
    draw = np.random.default_rng(0).uniform

    def matrix(size):
        return draw(size=(size, size)) + size * np.eye(size)

    return {
        cholesky: (matrix(150),),
        elimination: (matrix(150),),
        substitution: (matrix(500), draw(size=500)),
        gram_schmidt: (matrix(100),),
        burgers_1d: (draw(size=2000), 500),
        jacobi_2d: (draw(size=(200, 200)), 50),
        wave_2d: (draw(size=(150, 150)), 100),
        diffusion_3d: (draw(size=(40, 40, 40)), 30),
        cavity_flow: (draw(size=(61, 61)), 50),
    }


def main(names):
    settle_allocator()
    ratios = []
    for function, args in cases().items():
        if function.__name__ in names or not names:
            stadt.check_grad(function, *args)
            calls = {"plain": partial(function, *args), "both": partial(stadt.value_and_grad(function), *args)}
            times = best_times(calls, 1.5)
            ratios.append(times["both"] / times["plain"])
            print(f"{function.__name__:16}{1e3 * times['plain']:8.2f} ms{ratios[-1]:8.2f} x", flush=True)
    print(f"{'geometric mean':27}{geometric_mean(ratios):8.2f} x")


if __name__ == "__main__":
    main(sys.argv[1:])
