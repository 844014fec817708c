"""The nonlinear methods: the cascaded tanks, time against the amount of data, and certificates."""

import numpy as np
from scipy.integrate import solve_ivp

from benchmarks.report import data_folder, table, timed
from tests.nonlinear.plants import bent_circle, duffing, fit


def simulate_linear(model, u, y):
    """From the initial state that suits the whole run best, which flatters the model."""
    x, power = np.zeros(len(model.A)), np.eye(len(model.A))
    forced, free = [], []
    for row in u[:, None]:
        forced.append((model.C @ x + model.D @ row + model.y_offset)[0])
        free.append((model.C @ power)[0])
        x, power = model.A @ x + model.B @ row + model.x_offset, model.A @ power
    return forced + np.array(free) @ np.linalg.lstsq(np.array(free), y - forced)[0]


def tanks():
    folder = data_folder()
    if folder is None:
        print("EXCITE_BENCH_DATA is not set: skipping the cascaded tanks.")
        return
    path = folder / "records" / "dataBenchmark.csv"
    u, u_check, y, y_check = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4), unpack=True)
    rows = []
    for method, params in [("auto", {}), ("edmd", {"dictionary": "linear"}), ("edmd", {})]:
        seconds, result = timed(lambda method=method, params=params: fit(method, u, y, 4.0, **params), 2)
        if method == "auto":
            simulated, kind = simulate_linear(result.model, u_check, y_check), f"order {result.model.order}"
        else:
            simulated = result.predict(u_check, y_check[: result.history])[:, 0]
            kind = f"{result.dictionary}, {result.delays} delays"
        error = np.sqrt(np.mean((simulated - y_check) ** 2))
        rows.append(
            [method, str(params or "defaults"), kind, error, 100 * (1 - error / y_check.std()), seconds]
        )
    header = ["Method", "Parameters", "Model", "Error, V rms", "Fit, %", "Time, s"]
    table("Cascaded tanks: simulating the validation run", header, rows)


def scaling():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-2, 2, 10_000), 3)
    y = duffing(u) + 0.01 * rng.standard_normal(len(u))
    calls = {
        "edmd": lambda samples: fit("edmd", u[:samples], y[:samples]),
        "koopman_convex": lambda samples: fit("koopman_convex", None, bent_circle(samples)),
    }
    rows = []
    for method, call in calls.items():
        call(30)
        times = [
            timed(lambda call=call, samples=samples: call(samples), 1)[0] for samples in (300, 3000, 30_000)
        ]
        rows.append([method, *times, times[1] / times[0], times[2] / times[1]])
    header = ["Method", "300 samples, s", "3,000", "30,000", "First ratio", "Second ratio"]
    table("Ten times the data (target: at most 15 times as long)", header, rows)


def certificates(plants=20):
    """Random cubic plants of two states, some with a highest term that no input can tame."""
    certified = converged = 0
    for seed in range(plants):
        rng = np.random.default_rng(seed)
        A, square, cube = rng.uniform(-1, 1, (2, 2)), rng.uniform(-1, 1, 2), rng.uniform(-1.5, 0.3)

        def rates(x, u, A=A, square=square, cube=cube):
            return x @ A.T + x[:, :1] ** 2 * square + np.hstack([cube * x[:, :1] ** 3, u])

        x, u = rng.uniform(-2, 2, (80, 2)), rng.uniform(-2, 2, (80, 1))
        y = np.hstack([x, rates(x, u) + rng.uniform(-0.05, 0.05, x.shape)])
        result = fit("density_control", u, y, derivative="measured", noise_bound=0.05)
        if result.certified:

            def loop(_, flat, rates=rates, law=result.control):
                return rates(flat.reshape(-1, 2), law(flat.reshape(-1, 2))).ravel()

            run = solve_ivp(loop, (0, 1000), rng.uniform(-5, 5, 16), "LSODA", rtol=1e-7, atol=1e-10)
            certified += 1
            converged += bool(run.success and np.abs(run.y[:, -1]).max() < 1e-4)
    header = ["Plants", "Certified", "Of those, converged from all 8 starts"]
    table("density_control on random cubic plants", header, [[plants, certified, converged]])


if __name__ == "__main__":
    tanks()
    scaling()
    certificates()
