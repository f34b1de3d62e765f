"""The section on convergence: R-hat, ESS and MCSE, traces, running means and acceptance."""

from collections.abc import Mapping

import arviz as az
import numpy as np
from matplotlib.figure import Figure

from eivppl.inference.diagnostics import is_of_population, worst
from eivppl.methods.nuts import R_HAT_LIMIT
from eivppl.numerics.arrays import Array
from eivppl.report.data_plots import shown_rows
from eivppl.report.figures import GREY, HALF, PALETTE, arviz_figure, embed, in_legend, new_axes
from eivppl.report.page import (
    MISSING,
    Block,
    Cell,
    Details,
    Gallery,
    Heading,
    Image,
    Section,
    Table,
    Tone,
    number,
)
from eivppl.results.fit import Fit
from eivppl.sem.record import MOST_R_HAT

MOST_SERIES = 4
MOST_STEPS = 600


def convergence_section(fits: Mapping[str, Fit], colours: Mapping[str, str]) -> Section:
    """Describe the chains of every fit that has some, whether or not it converged."""
    chained = {name: fit for name, fit in fits.items() if fit.chains and fit.diagnostics}
    blocks: list[Block] = []
    if chained:
        blocks += [_summary(chained), Details("Every quantity", [_full_table(chained)])]
    for name, fit in chained.items():
        blocks += _chain_figures(name, fit)
    if accepting := {name: fit for name, fit in fits.items() if fit.acceptance is not None}:
        caption = (
            "The share of proposed true inputs that each row accepted. A row near zero is one "
            "whose y puts it far from where the sampler proposes."
        )
        blocks += [Heading("Acceptance"), Gallery(_acceptance_images(accepting, colours), caption)]
    return Section("Convergence", blocks)


def _is_settled(fit: Fit, r_hat: float) -> bool:
    return r_hat <= (R_HAT_LIMIT if fit.is_posterior else MOST_R_HAT)


def _r_hat(fit: Fit, value: float) -> Cell:
    tone: Tone = "" if _is_settled(fit, value) else "warn"
    return Cell(f"{value:.3f}" if np.isfinite(value) else MISSING, tone)


def _summary(fits: Mapping[str, Fit]) -> Table:
    rows: list[list[str | Cell]] = []
    for name, fit in fits.items():
        assert fit.draws is not None
        shares = [
            row["mcse"] / fit.stderr[key]
            for key, row in fit.diagnostics.items()
            if fit.stderr.get(key, 0) > 0
        ]
        divergences = fit.statistics.get("divergences")
        rows.append(
            [
                name,
                Cell("converged", "good") if fit.converged else Cell("not converged", "bad"),
                f"{len(fit.draws)} × {fit.draws.shape[1] - fit.warmup:,}",
                _r_hat(fit, worst(fit.diagnostics, "r_hat")[1]),
                number(worst(fit.diagnostics, "ess")[1], 2),
                f"{max(shares):.1%}" if shares else MISSING,
                MISSING
                if divergences is None
                else Cell(f"{divergences:,.0f}", "warn" if divergences else ""),
            ]
        )
    header = ("Method", "Status", "Chains × steps", "Largest R-hat", "Smallest ESS")
    caption = (
        f"R-hat says whether the chains agree: posterior draws need {R_HAT_LIMIT} or less. MCSE is "
        "the Monte Carlo error of the estimate, here as a share of its standard error. The "
        "iterates of sem are not posterior draws; only their mean has to settle, which takes an "
        f"R-hat of {MOST_R_HAT} or less and a small MCSE."
    )
    return Table((*header, "Largest MCSE", "Divergences"), rows, caption, prose=(0, 1))


def _full_table(fits: Mapping[str, Fit]) -> Table:
    rows: list[list[str | Cell]] = [
        [name, key, _r_hat(fit, row["r_hat"]), number(row["ess"], 2), number(row["mcse"], 2)]
        for name, fit in fits.items()
        for key, row in fit.diagnostics.items()
    ]
    return Table(("Method", "Quantity", "R-hat", "ESS", "MCSE"), rows, prose=(0, 1))


def _chain_figures(name: str, fit: Fit) -> list[Block]:
    series = _chosen_series(fit)
    size = (HALF[0], 0.7 + 1.05 * len(series))
    length = next(iter(series.values())).shape[1]
    steps = np.arange(0, length, -(-length // MOST_STEPS))
    thinned = {f"v{i}": values[:, steps] for i, values in enumerate(series.values())}
    traces = az.plot_trace(
        az.from_dict({"posterior": thinned}, coords={"draw": steps}),
        backend="matplotlib",
        col_wrap=1,
        visuals={"trace": {"width": 0.6, "alpha": 0.85}, "xlabel": False, "title": False},
    )
    for axes, key in zip(traces.viz["figure"].item().axes, series, strict=True):
        axes.set_title(key)
        axes.axvspan(0, fit.warmup, color=GREY, alpha=0.15, linewidth=0)
    axes.set_xlabel("iteration (shaded: warm-up, not averaged)" if fit.warmup else "draw")
    images = [
        embed(arviz_figure(traces, size), f"Traces of {name}"),
        _running_means(name, series, fit.warmup, size),
    ]
    return [Heading(f"Traces and running means of {name}"), Gallery(images)]


def _chosen_series(fit: Fit) -> dict[str, Array]:
    """Return the first few series other than the population's, with the worst among them."""
    series = fit.chains or {}
    names = [name for name in series if not is_of_population(name)][:MOST_SERIES]
    slowest, r_hat = worst(fit.diagnostics, "r_hat")
    if slowest in series and slowest not in names and not _is_settled(fit, r_hat):
        names = [*names[: MOST_SERIES - 1], slowest]
    return {name: series[name] for name in names}


def _running_means(
    name: str, series: Mapping[str, Array], warmup: int, size: tuple[float, float]
) -> Image:
    figure = Figure(figsize=size)
    column = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for axes, (key, values) in zip(column, series.items(), strict=True):
        counts = np.arange(1, values.shape[1] - warmup + 1)
        means = values[:, warmup:].cumsum(axis=1) / counts
        # The first few means swing so widely that they would hide the rest.
        shown = slice(len(counts) // 50, None, max(len(counts) // MOST_STEPS, 1))
        axes.set_prop_cycle(color=PALETTE)
        axes.plot(warmup + counts[shown], means[:, shown].T, linewidth=1)
        axes.set_title(f"running mean of {key}")
    column[-1].set_xlabel("iteration" if warmup else "draw")
    return embed(figure, f"Running means of {name}")


def _acceptance_images(fits: Mapping[str, Fit], colours: Mapping[str, str]) -> list[Image]:
    problem = next(iter(fits.values())).problem
    x, rows = problem.noisy_inputs[0], shown_rows(problem)
    along = new_axes(xlabel=f"measured {x}", ylabel="acceptance", ylim=(-0.03, 1.03))
    ranked = new_axes(xlabel="share of rows, worst first", ylabel="acceptance", ylim=(-0.03, 1.03))
    shares = np.linspace(0, 1, min(problem.rows, MOST_STEPS))
    for name, fit in fits.items():
        rates = np.asarray(fit.acceptance)
        along.plot(problem.columns[x][rows], rates[rows], "o", color=colours[name], ms=3, mew=0)
        label = f"{name} (worst {number(100 * rates.min(), 2)}%)"
        ranked.plot(shares, np.quantile(rates, shares), color=colours[name], label=in_legend(label))
    ranked.legend(loc="lower right")
    return [embed(along, f"Acceptance against {x}"), embed(ranked, "Acceptance, rows in order")]
