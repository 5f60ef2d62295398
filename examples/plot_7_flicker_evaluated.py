"""
Real EEG: a whole evaluation
============================

The flicker study of the previous example (Thielen, Marsman, Farquhar and Desain, 2021),
put through :func:`~mne_hpc.evaluate`. The linear model keeps it quick; the tests, the
response and the evidence are the same for any estimator.
"""

# %%

from mne_hpc import RidgeDecoder, datasets, evaluate, viz

epochs, luminance = datasets.cvep.load_epochs()
result = evaluate(RidgeDecoder(), epochs, luminance, cv=2, random_state=0)
print(result)
print(result.subjects.round(4).to_string())
summary = viz.plot_summary(result)

# %%
# The decoded luminance, averaged over the five people, and how many seconds of one
# person's EEG it takes to tell two codes apart.

courses = viz.plot_courses(result)
matches = viz.plot_match_mismatch(result)

# %%
# The response, and when, where and in which band the evidence for it lies.

response = viz.plot_response(result.response())
evidence = viz.plot_evidence(result)
