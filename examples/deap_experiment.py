"""
The paper's experiment on DEAP
==============================

Participants 1-22 of the original release, 1-s windows, 4 steps, boxes around the
people, split by video, with a model for each subject and one for all. It needs your
copy of DEAP and of the videos, so the gallery does not run it::

    python deap_experiment.py ~/deap ~/deap_videos            # this package's defaults
    python deap_experiment.py ~/deap ~/deap_videos --paper    # its objective and passes

A run that is stopped goes on from its checkpoints.
"""

import argparse
from pathlib import Path

from sklearn.pipeline import make_pipeline

from mne_hpc import HybridPredictiveCoder, VGGSegmenter, WindowEpocher, evaluate
from mne_hpc.datasets import deap

parser = argparse.ArgumentParser(description="The paper's experiment on DEAP.")
parser.add_argument("deap", help="your copy of DEAP")
parser.add_argument("videos", help="a folder with video-01.mp4 and so on")
parser.add_argument("--paper", action="store_true", help="its objective, 2000 passes")
parser.add_argument("--subjects", type=int, nargs="+", default=range(1, 23))
parser.add_argument("--passes", type=int, help="instead of the objective's number")
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--output", type=Path, default=Path("output/deap"))
args = parser.parse_args()

model = HybridPredictiveCoder(n_steps=4, checkpoint_dir=args.output / "checkpoints")
if args.paper:
    model.set_params(objective="paper", max_epochs=2000, patience=None)
if args.passes:
    model.set_params(max_epochs=args.passes)
pipe = make_pipeline(WindowEpocher(window=1.0), VGGSegmenter(output="boxes"), model)

epochs = deap.load_epochs(args.subjects, args.deap, "original", args.videos)
for protocol in ("within", "pooled"):
    result = evaluate(
        pipe,
        epochs,
        protocol=protocol,
        contributions=protocol == "pooled",
        checkpoint_dir=args.output / "splits",
        n_jobs=args.jobs,
        random_state=0,
    )
    print(result)
    result.scores.to_csv(args.output / f"{protocol}.csv", index=False)
    report = result.report(f"DEAP, {protocol}")
    report.save(args.output / f"{protocol}.html", overwrite=True, open_browser=False)
