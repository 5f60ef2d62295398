"""An evaluation as one HTML page."""

from html import escape
from importlib.metadata import version

import matplotlib.pyplot as plt
import mne
import pandas as pd
from matplotlib.figure import Figure

from .. import __version__
from ..estimator.coder import HybridPredictiveCoder
from ..viz.masks import plot_predictions
from ..viz.model import plot_history, plot_prediction_error, plot_reconstruction
from ..viz.scores import plot_contributions, plot_scores
from .readouts import READOUTS, preprocess, read_out
from .result import Evaluation
from .scoring import average

_PACKAGES = ("mne", "braindecode", "skorch", "torch", "scikit-learn", "numpy", "av")


def make_report(result: Evaluation, title: str) -> mne.Report:
    """Build the report of :meth:`mne_hpc.Evaluation.report`."""
    report = mne.Report(title=title, verbose="warning")

    def add(heading: str, *parts: str | pd.DataFrame) -> None:
        report.add_html("".join(map(_html, parts)), title=heading)

    def draw(heading: str, figure: Figure) -> None:
        report.add_figure(figure, heading, image_format="png")
        plt.close(figure)

    add(
        "Verdict",
        result.verdict,
        f"Protocol: {result.settings['protocol']}. Brier score on hidden steps, with "
        "its 95% interval; lower is better.",
        result.brier_table(),
        "The signals help if the permutation test is significant and the gain over a "
        "model without signals has an interval (low, high) above zero.",
        result.verdicts,
    )
    draw("Scores by step", plot_scores(result, show=False))
    for scenes, totals in result.totals.groupby("scenes"):
        means = average(totals, ["readout", "model", "metric"])
        table = means.pivot_table("value", ["readout", "metric"], "model", sort=False)
        add(f"Metrics in {scenes} scenes", table.loc[list(READOUTS)])
    briers = result.totals.query(
        "metric == 'brier' and scenes == 'all' and readout == 'predict'"
    )
    means = average(briers, ["subject", "model"])
    add(
        "Subjects",
        "Brier score of predict.",
        means.pivot_table("value", "subject", "model", sort=False),
    )
    if not result.omitted.empty:
        draw("Brain, eyes or muscles", plot_contributions(result, show=False))
        add(
            "Contributions",
            "alone: gain over mismatched signals of a model fitted on these channels "
            "only, with a corrected p-value. unique: what the full model loses without "
            "them, with its interval.",
            result.contributions,
        )

    pipeline, examples = result.models[0], result.examples
    for readout in READOUTS:
        predicted = read_out(pipeline, readout, examples)
        figure = plot_predictions(
            examples, predicted, n_steps=pipeline[-1].n_steps, show=False
        )
        draw(f"Examples of {readout}", figure)
    if isinstance(model := pipeline[-1], HybridPredictiveCoder):
        windows = preprocess(pipeline, examples)
        draw("Loss terms", plot_history(model, show=False))
        draw("Reconstructed signals", plot_reconstruction(model, windows, show=False))
        draw("Prediction error", plot_prediction_error(model, windows, show=False))
        add(
            "Correlation of the views' latents",
            result.latent_correlation.set_index(["fold", "subject"]),
        )

    versions = {"mne_hpc": __version__} | {name: version(name) for name in _PACKAGES}
    add(
        "Settings and versions",
        pd.Series(result.settings | {"alpha": result.alpha} | versions)
        .astype(str)
        .to_frame(""),
        "The figures of examples and of the model show the first split, with these "
        "epochs:",
        examples.metadata.filter(["subject", "run", "stimulus", "stimulus_onset"]),
    )
    return report


def _html(part: str | pd.DataFrame) -> str:
    if isinstance(part, str):
        return f"<p>{escape(part)}</p>"
    return part.to_html(
        escape=True,
        classes="table table-sm table-hover w-auto",
        border=0,
        justify="left",
        float_format="{:.4f}".format,
    )
