"""The README's picture: a Bimodal run before and after it chose rows, and the study's `kl`."""

from publish import RESULTS, ROOT

from nf_uncertainty import plots
from nf_uncertainty.cli import benchmark_fit
from nf_uncertainty.study import paper, paper_figures
from nf_uncertainty.study.runs import Run

TASK = "bimodal"
TITLES = {
    0: "With 100 rows, it is least sure on the right",
    25: "It measures there: 250 more rows",
}

if __name__ == "__main__":
    suite, rows = paper.Suite(), RESULTS.rows()
    (name,) = paper.chosen(suite, rows, TASK)
    figure, (*fits, curves) = plots.new_figure(3, (5.4, 4.4))
    twins = []
    for axes, (rounds, title) in zip(fits, TITLES.items(), strict=True):
        model, data, _ = benchmark_fit.train(Run(TASK, name, settings=f"active.rounds={rounds}"))
        twins.append(plots.draw_fit(axes, model, data.labelled, data.test_range, 10 * rounds))
        axes.set(title=title, ylim=(-13, 36))
    twins[1].set_ylim(twins[0].get_ylim())
    figure.subplots_adjust(wspace=0.42)
    handles = [*fits[1].get_legend_handles_labels()[0], *twins[1].get_lines()]
    fits[1].legend(handles=handles, loc="upper right", frameon=False, markerscale=2)

    for label, color in ("epistemic", plots.BLUE), ("random", "gray"):
        own = paper.select(rows, suite.criteria(name)[label])
        line = paper_figures.band(curves, own, "n_train", "kl", color)
        line.set_label(f"{label} choice, {paper_figures.seed_count(own)} seeds")
    paper_figures.papers_best(curves, own, "kl")
    curves.set(title="The error falls below the paper's", xlabel="rows", ylabel="KL divergence")
    paper_figures.logarithmic(curves)
    curves.set_ylim(0.03, 3.5)
    curves.legend(loc="upper right", frameon=False)
    plots.save(figure, ROOT / "docs/images/front.png")
