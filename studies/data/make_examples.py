"""Write the simulated data sets of the manual's four worked examples, beside this file."""

from pathlib import Path

import numpy as np
import pandas as pd


def calibration(rng):
    """Eight gas standards on a detector that bends: amount = 0.2 + 24 r + 0.8 r²."""
    response = np.linspace(0.25, 2.0, 8)
    amount = 0.2 + 24 * response + 0.8 * response**2
    u_response, u_amount = 0.001 + 0.002 * response, 0.003 * amount
    return {
        "response": rng.normal(response, u_response),
        "u_response": u_response,
        "amount": rng.normal(amount, u_amount),
        "u_amount": u_amount,
    }


def assays(rng, rows=60):
    """Samples in duplicate on two assays with CVs of 6% and 4%: new = 0.3 + 1.05 × old."""
    true = rng.lognormal(np.log(6), 0.5, rows)
    old, new = true * rng.lognormal(0, 0.06, (2, rows)), rng.lognormal(0, 0.04, (2, rows))
    new *= 0.3 + 1.05 * true
    return {"old1": old[0], "old2": old[1], "new1": new[0], "new2": new[1]}


def galaxies(rng, rows=120):
    """logM = 8.2 + 4.5 (logv − 2.3), with scatter 0.3, and no detection below 7.2."""
    true = rng.normal(2.25, 0.17, rows)
    e_logv, e_logm = rng.uniform(0.03, 0.08, rows), rng.uniform(0.1, 0.25, rows)
    mass = rng.normal(8.2 + 4.5 * (true - 2.3), np.hypot(0.3, e_logm))
    return {
        "logv": rng.normal(true, e_logv),
        "e_logv": e_logv,
        "logM": np.maximum(mass, 7.2),
        "e_logM": e_logm,
        "limit": np.where(mass < 7.2, "upper", ""),
    }


def cohort(rng, rows=1000):
    """logit = −1.5 + 0.5 (sbp − 130)/10 + 0.3 (age − 55)/10, with sbp read to 10 mmHg."""
    age = rng.integers(40, 71, rows)
    true = rng.normal(130 + 0.5 * (age - 55), 13)
    logit = -1.5 + 0.05 * (true - 130) + 0.03 * (age - 55)
    first, second = rng.normal(true, 10, (2, rows)).round()
    return {
        "age": age,
        "sbp1": first,
        "sbp2": np.where(rng.random(rows) < 0.5, second, np.nan),
        "event": 1 * (rng.logistic(size=rows) < logit),
    }


if __name__ == "__main__":
    for make in (calibration, assays, galaxies, cohort):
        table = pd.DataFrame(make(np.random.default_rng(0)))
        table.to_csv(
            Path(__file__).with_name(f"{make.__name__}.csv"), index=False, float_format="%.5g"
        )
