"""
Quick start on a simulated viewer
=================================

From video files to predicted masks. The videos and the viewer are simulated, so the
scores show that the method works, and say nothing about real brains.
"""

# %%
# Film twenty short videos, and simulate a viewer who watches them.

from pathlib import Path

import numpy as np
from sklearn.pipeline import make_pipeline

from mne_hpc import (
    HybridPredictiveCoder,
    VGGSegmenter,
    WindowEpocher,
    datasets,
    evaluate,
    viz,
)

output = Path("output")
videos = datasets.simulate_videos(output / "videos", 20, duration=24, random_state=0)
epochs, masks = datasets.simulate_viewer(videos, random_state=0)

# %%
# Fit on sixteen videos, and predict the other four.

pipe = make_pipeline(
    WindowEpocher(window=1.0), VGGSegmenter(), HybridPredictiveCoder(random_state=0)
)
test, truth = epochs[16:], masks[16:]
predicted = pipe.fit(epochs[:16]).predict(test)

# %%
# A score means something only beside its controls. One copies each sequence's first
# mask. The other gives the model the signals recorded during another video.

shuffled = test.copy().apply_function(
    lambda data: np.roll(data, 1, axis=0), picks="all", channel_wise=False
)
results = {
    "predict": predicted,
    "forecast": pipe[-1].forecast(pipe[:-1].transform(test)),
    "copy the cue": truth[:, ::4].repeat(4, axis=1),
    "predict, shuffled EEG": pipe.predict(shuffled),
}
hidden = np.arange(truth.shape[1]) % 4 > 0
print("Brier score on hidden steps of unseen videos (simulated; lower is better)")
for name, result in results.items():
    print(f"  {name:24}{np.mean((result - truth)[:, hidden] ** 2):.4f}")

figure = viz.plot_predictions(truth, predicted, title="Simulated viewer, unseen videos")
figure.savefig(output / "figure1.png", dpi=150)
print(f"Saved {output / 'figure1.png'}")

# %%
# Do the signals really help? ``evaluate`` holds out every video in turn, fits the
# controls, and runs a permutation test.

result = evaluate(pipe, epochs, cv=2, n_jobs=2, random_state=0)
print(result)
result.report().save(output / "report.html", overwrite=True, open_browser=False)
