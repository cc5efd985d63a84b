"""Results of bench.accuracy as a Markdown table and as a plot."""

from statistics import geometric_mean
from typing import NamedTuple


class Summary(NamedTuple):
    ratios: dict[str, float]  # loss ÷ CatBoost's by table, averaged over seeds
    time_ratio: float  # total time ÷ untuned LightGBM's

    @property
    def mean(self):
        return geometric_mean(self.ratios.values())


def summarise(results, catboost_losses, tables, seeds):
    ratios = {
        table: geometric_mean(results[table, seed]["loss"] / catboost_losses[table, seed] for seed in seeds)
        for table in tables
    }
    used = [results[table, seed] for table in tables for seed in seeds]
    return Summary(ratios, sum(it["seconds"] for it in used) / sum(it["lightgbm_seconds"] for it in used))


def _markdown_table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def markdown(summaries, tables):
    by_table = [[table, *(f"{it.ratios[table]:.3f}" for it in summaries.values())] for table in tables]
    by_library = []
    for library, it in summaries.items():
        worst = max(tables, key=it.ratios.get)
        by_library.append([library, f"{it.mean:.4f}", f"{it.ratios[worst]:.3f} ({worst})", f"{it.time_ratio:.1f}"])
    return (
        _markdown_table(["Loss ÷ CatBoost's", *summaries], by_table)
        + "\n\n"
        + _markdown_table(["Library", "Geometric mean", "Worst table", "Total time ÷ LightGBM's"], by_library)
    )


def plot(summaries, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for library, it in summaries.items():
        axes.scatter(it.time_ratio, it.mean, color="tab:red" if library.startswith("hgb") else "tab:blue")
        axes.annotate(library, (it.time_ratio, it.mean), xytext=(0, 6), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Total fit time ÷ untuned LightGBM's", ylabel="Loss ÷ CatBoost's (geometric mean)")
    axes.margins(0.12)
    axes.grid(alpha=0.3)
    figure.savefig(path)
