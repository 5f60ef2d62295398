from . import datasets as datasets
from . import metrics as metrics
from . import models as models
from . import stimuli as stimuli
from . import viz as viz
from .estimator.coder import HybridPredictiveCoder as HybridPredictiveCoder
from .estimator.exposure import SeenStimulusWarning as SeenStimulusWarning
from .estimator.ridge import RidgeDecoder as RidgeDecoder
from .evaluation.procedure import evaluate as evaluate
from .evaluation.result import Evaluation as Evaluation
from .model_selection import StimulusKFold as StimulusKFold
from .preprocessing.annotations import epochs_from_raw as epochs_from_raw
from .preprocessing.epocher import WindowEpocher as WindowEpocher
from .stimuli.segmenter import Segmenter as Segmenter
from .stimuli.vgg_segmenter import VGGSegmenter as VGGSegmenter
from .stimuli.video_features import VideoFeatures as VideoFeatures
from .windows import Windows as Windows

__version__: str
